//! Every kind of binary, broken and numerous ones too.

use hotwait_tests::{Lab, list, number, workload};
use object::read::elf::{ElfFile64, FileHeader, SectionHeader};
use object::{LittleEndian as LE, Object};
use std::os::unix::fs::{FileExt, PermissionsExt};

#[test]
fn each_linker_and_each_way_of_placing_the_code() {
    let lab = Lab::default();
    for name in ["busy-lld", "busy-mold", "busy-no-pie", "busy-static-pie"] {
        let cpu = lab
            .recorded(lab.shell(&format!(
                "hotwait record -- sh -c '{name} in_stubs 300; {name} in_vdso 100'"
            )))
            .folded("cpu");
        cpu.assert_share(95, "^ busy-* _start __libc_start_main* .. main");
        cpu.assert_share(10, "in_vdso .. *clock_gettime");
        if name != "busy-static-pie" {
            cpu.only("*@plt").assert_share(50, "main in_stubs toascii@plt $");
        }
    }
}

#[test]
fn openssls_assembly() {
    let lab = Lab::default();
    // The mask hides the instruction sets that would spare it the oldest code.
    for (mask, work) in [
        ("", "-bytes 8192 -evp aes-256-gcm"),
        ("", "-bytes 8192 sha512"),
        ("OPENSSL_ia32cap=:0", "ecdhp384"),
    ] {
        let recorded = lab.recorded(
            lab.shell(&format!("{mask} hotwait record -- openssl speed -seconds 1 {work}")),
        );
        // The dynamic linker's samples have another root.
        let cpu = recorded.folded("cpu");
        cpu.only("libcrypto*").assert_share(99, "^ openssl * __libc_start_main");
        assert!(cpu.weight("[incomplete:*") * 100 <= cpu.total(), "{}", cpu.only("[incomplete:*"));
        assert!(
            recorded.json("modules")["modules"][0]["path"].as_str().unwrap().contains("libcrypto")
        );
    }
}

#[test]
fn a_32_bit_process_says_so() {
    let lab = Lab::default();
    let recorded = lab.record("-- bits32");
    let cpu = recorded.folded("cpu");
    cpu.assert_share(97, "^ bits32 [incomplete:~32-bit~process]");
    assert!(
        cpu.stacks()
            .all(|(stack, _)| stack.split(';').skip(2).all(|frame| frame.ends_with("_[k]"))),
        "{cpu}"
    );
    assert_eq!(recorded.run.warnings(), 0, "{:#?}", recorded.run);
}

/// The offsets in `busy` of a section's header and of its content.
fn places_of(section: &str) -> (u64, u64) {
    let bytes = std::fs::read(workload("busy")).unwrap();
    let elf = ElfFile64::<LE>::parse(&bytes[..]).unwrap();
    let (index, header) = elf.elf_section_table().section_by_name(LE, section.as_bytes()).unwrap();
    (elf.elf_header().e_shoff(LE) + index.0 as u64 * 64, header.sh_offset(LE))
}

#[test]
fn a_broken_or_huge_file_costs_only_its_own_names_and_one_warning() {
    const SECTIONS_AT: u64 = 0x28;
    const SIZE_AT: u64 = 32;
    let lab = Lab::default();
    let huge = (48u64 << 30).to_le_bytes().to_vec();
    let cases = [
        (SECTIONS_AT, vec![0x77; 8], "section headers are broken", "app+0x* app+0x* app+0x*"),
        (places_of(".symtab").0 + SIZE_AT, huge.clone(), "past the limit", "main plain leaf"),
        (places_of(".debug_info").0 + SIZE_AT, huge, "past the limit", "main plain leaf $"),
        (places_of(".debug_abbrev").1, vec![0xff; 200], "DWARF is broken", "main plain leaf $"),
    ];
    for (offset, damage, said, path) in cases {
        lab.shell("rm -f app; cp $(command -v busy) app; truncate -s 64G app").ok();
        std::fs::File::options()
            .write(true)
            .open(lab.path("app"))
            .unwrap()
            .write_all_at(&damage, offset)
            .unwrap();
        let recorded =
            lab.recorded(lab.shell("hotwait record -- sh -c './app plain 200; brief 100'"));
        recorded.run.assert(0, &["/app may lack names", said]);
        assert_eq!(recorded.run.warnings(), 1, "{:#?}", recorded.run);
        let cpu = recorded.folded("cpu");
        cpu.only("^ app").assert_share(90, &format!("__libc_start_main .. {path}"));
        cpu.only("^ brief").assert_share(90, "main brief_work");
    }
}

#[test]
fn three_thousand_binaries_under_a_thousand_descriptors_keep_their_names() {
    let lab = Lab::default();
    let mut bytes = std::fs::read(workload("brief")).unwrap();
    let build_id =
        ElfFile64::<LE>::parse(&bytes[..]).unwrap().build_id().unwrap().unwrap().to_vec();
    let at = bytes.windows(build_id.len()).position(|it| it == build_id).unwrap();
    for number in 0..3000u32 {
        bytes[at..at + 4].copy_from_slice(&number.to_le_bytes());
        std::fs::write(lab.path(format!("app{number}")), &bytes).unwrap();
        std::fs::set_permissions(
            lab.path(format!("app{number}")),
            PermissionsExt::from_mode(0o755),
        )
        .unwrap();
    }
    std::fs::write(
        lab.path("script"),
        "look() { echo files$1=$(ls /proc/$PPID/fd | wc -l); echo kb$1=$(grep RssAnon /proc/$PPID/status | tr -dc 0-9); }
        for i in $(seq 0 2999); do ./app$i 1; case $i in 1499|2999) look $i; esac; done; rm app*",
    )
    .unwrap();
    let recorded = lab.recorded(lab.shell("ulimit -n 1024; hotwait record -F 1999 -- sh script"));
    assert!(!recorded.run.stderr.contains("names"), "{:#?}", recorded.run);
    assert!(
        recorded.measured("files2999") < 600
            && recorded.measured("kb2999") < recorded.measured("kb1499") + 20_000,
        "{:#?}",
        recorded.run
    );
    let modules = recorded.json("modules");
    let apps: Vec<_> = list(&modules["modules"])
        .iter()
        .filter(|it| it["path"].as_str().unwrap().contains("/app"))
        .collect();
    assert!(
        apps.len() > 2900 && apps.iter().all(|it| number(&it["unnamed_samples"]) == 0),
        "{}",
        apps.len()
    );
    assert!(recorded.folded("cpu").weight("_start .. main brief_work") > 5000);
}
