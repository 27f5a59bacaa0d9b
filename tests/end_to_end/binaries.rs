//! Every kind of binary, broken and numerous ones too.

use hotwait_test_macros::{parallel_test, pinned_test};
use hotwait_tests::{Lab, list, number, row, runtime, source, workload};
use object::read::elf::{ElfFile64, FileHeader, SectionHeader};
use object::{LittleEndian as LE, Object};
use std::os::unix::fs::{FileExt, PermissionsExt};

#[parallel_test]
fn each_linker_and_each_way_of_placing_the_code() {
    let lab = Lab::default();
    for name in ["busy-lld", "busy-mold", "busy-no-pie", "busy-static-pie"] {
        let cpu = lab
            .recorded(lab.shell(&format!(
                "hotwait record -- sh -c '{name} in_stubs 500; {name} in_vdso 200'"
            )))
            .folded("cpu");
        cpu.assert_share(95, "^ busy-* _start __libc_start_main* .. main");
        cpu.assert_share(10, "in_vdso .. *clock_gettime");
        if name != "busy-static-pie" {
            cpu.only("*@plt").assert_share(50, "main in_stubs toascii@plt $");
        }
    }
}

#[pinned_test]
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

#[parallel_test]
fn assembly_without_unwind_data_has_the_callers_that_can_be_proved_and_no_others() {
    let lab = Lab::default();
    for unwind in ["auto", "user"] {
        let cpu = lab.record(&format!("-F 2000 --unwind {unwind} -- assembly")).folded("cpu");
        let main = "^ assembly _start __libc_start_main .. main";
        for name in [
            "on_rax",
            "on_r13",
            "on_rbx",
            "in_slot",
            "behind_rbp",
            "through_table",
            "clears_rbp",
            "finds_itself",
            "in_two_passes",
        ] {
            cpu.only(name).assert_share(100, &format!("{main} calls_{name} {name}"));
        }
        cpu.only("helper").assert_share(100, &format!("{main} calls_on_r* on_r* helper"));
        cpu.only("compiled").assert_share(100, &format!("{main} calls_* * compiled"));
        cpu.only("clearing").assert_share(100, "main calls_clears_rbp clears_rbp clearing");
        cpu.only("second_pass").assert_share(100, "main calls_in_two_passes second_pass");
        cpu.only("borrower").assert_share(100, "[incomplete:* lends_rax borrower");
        cpu.only("shared").assert_share(100, "[incomplete:* shared");
    }
}

/// A script that leaves the file with program headers alone.
fn without_sections(file: &str) -> String {
    let zero = |at, bytes| {
        format!("dd if=/dev/zero of={file} bs=1 seek={at} count={bytes} conv=notrunc status=none")
    };
    format!("{}; {}", zero(0x28, 8), zero(0x3c, 4))
}

fn compile(workload: &str, flags: &str) -> String {
    let path = source(&format!("tests/workloads/{workload}.c"));
    format!("gcc -O2 -fno-optimize-sibling-calls -rdynamic {flags} '{}' -o app", path.display())
}

#[parallel_test]
fn a_file_without_section_headers_has_its_exports_and_stubs() {
    let lab = Lab::default();
    for flags in [
        "-Wl,--hash-style=gnu",
        "-Wl,--hash-style=sysv,-z,noseparate-code -no-pie -fno-asynchronous-unwind-tables",
        "-fcf-protection -Wl,-z,ibtplt",
        "-fuse-ld=lld",
        "-fuse-ld=mold",
    ] {
        let prepare = format!("{}; {}", compile("busy", flags), without_sections("app"));
        let recorded =
            lab.recorded(lab.shell(&format!("{prepare}; hotwait record -- ./app in_stubs 300")));
        assert_eq!(recorded.run.warnings(), 0, "{:#?}", recorded.run);
        let cpu = recorded.folded("cpu");
        cpu.assert_share(95, "^ app _start __libc_start_main .. main in_stubs");
        cpu.only("*@plt").assert_share(50, "main in_stubs toascii@plt $");
    }
}

#[parallel_test]
fn a_function_that_is_not_exported_never_has_its_neighbours_name() {
    let lab = Lab::default();
    // The assembly's exports have no size. Each of the others follows one.
    let assembly = source("tests/workloads/assembly.s");
    let prepare = compile("assembly", &format!("'{}'", assembly.display()));
    let script = format!("{prepare}; {}; hotwait record -- ./app", without_sections("app"));
    let cpu = lab.recorded(lab.shell(&script)).folded("cpu");
    cpu.only("calls_on_rax").assert_share(20, "calls_on_rax on_rax app+0x*");
    cpu.only("clears_rbp").assert_share(90, "calls_clears_rbp clears_rbp app+0x*");
    cpu.only("calls_in_two_passes").assert_share(20, "calls_in_two_passes app+0x*");
    cpu.only("[incomplete:*").assert_share(90, "app+0x* $");
}

#[parallel_test]
fn without_section_headers_calls_are_timed_and_runtimes_known() {
    let lab = Lab::default();
    let record = |prepare: String, arguments| {
        let strip = without_sections("app");
        lab.recorded(lab.shell(&format!("{prepare}; {strip}; hotwait record {arguments}")))
    };
    let timers = record(compile("measured", ""), "--time-calls step -- ./app calls 10");
    assert_eq!(row(&timers.json("timers")["functions"], "name", "step")["calls"], 40);

    std::fs::write(lab.path("app.py"), "def work(): sum(i for i in range(5000000))\nwork()")
        .unwrap();
    let python = record("cp /usr/bin/python3 app".into(), "-- ./app app.py");
    python.folded("cpu").assert_share(50, "work*");

    let cache = runtime("").join("go-cache");
    let go = format!("unset GOROOT; GOCACHE={} GOFLAGS= /usr/bin/go", cache.display());
    std::fs::write(
        lab.path("app.go"),
        "package main\nvar sum int\nfunc main() { for i := 0; i < 500000000; i++ { sum += i } }",
    )
    .unwrap();
    let go = record(format!("rm app; {go} build -o app app.go"), "-- ./app");
    go.folded("cpu").assert_share(80, "^ app runtime.goexit runtime.main main.main");
}

#[parallel_test]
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
fn offsets_of(section: &str) -> (u64, u64) {
    let bytes = std::fs::read(workload("busy")).unwrap();
    let elf = ElfFile64::<LE>::parse(&bytes[..]).unwrap();
    let (index, header) = elf.elf_section_table().section_by_name(LE, section.as_bytes()).unwrap();
    (elf.elf_header().e_shoff(LE) + index.0 as u64 * 64, header.sh_offset(LE))
}

#[parallel_test]
fn a_broken_or_huge_file_costs_only_its_own_names_and_one_warning() {
    const SECTIONS_AT: u64 = 0x28;
    const SIZE_AT: u64 = 32;
    let lab = Lab::default();
    let huge = (48u64 << 30).to_le_bytes().to_vec();
    let cases = [
        (SECTIONS_AT, vec![0x77; 8], "section headers are broken", "app+0x* app+0x* app+0x*"),
        (offsets_of(".symtab").0 + SIZE_AT, huge.clone(), "past the limit", "main plain leaf"),
        (offsets_of(".debug_info").0 + SIZE_AT, huge, "past the limit", "main plain leaf $"),
        (offsets_of(".debug_abbrev").1, vec![0xff; 200], "DWARF is broken", "main plain leaf $"),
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
        "look() {
            echo files$1=$(ls /proc/$PPID/fd | wc -l); kb=0
            for it in $PPID $(cat /proc/$PPID/task/*/children); do
                test /proc/$it/exe -ef /proc/$PPID/exe && kb=$((kb + $(grep RssAnon /proc/$it/status | tr -dc 0-9) + 0))
            done
            echo kb$1=$kb
        }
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
