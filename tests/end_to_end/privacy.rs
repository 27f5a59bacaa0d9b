//! A root tool among other people's processes keeps their secrets, and stays inside their roots.

use hotwait_test_macros::parallel_test;
use hotwait_tests::{Lab, list};

/// Every chunk of the capture, unpacked.
fn content(lab: &Lab) -> Vec<u8> {
    let file = std::fs::read(lab.path("profile.hotwait")).unwrap();
    let (mut rest, mut content) = (&file[12..], Vec::new());
    while let Some((frame, tail)) = rest.split_first_chunk::<12>() {
        let (packed, later) =
            tail.split_at(u32::from_le_bytes(frame[..4].try_into().unwrap()) as usize);
        content.extend(zstd::decode_all(packed).unwrap());
        rest = later;
    }
    content
}

fn holds(content: &[u8], secret: &[u8]) -> bool {
    content.windows(secret.len()).any(|it| it == secret)
}

#[parallel_test]
fn stacks_environments_and_arguments_stay_out_of_the_capture() {
    let lab = Lab::default();
    // The environment and the arguments lie on the stack, and every sample is a copy of that.
    let record = |flags| {
        lab.shell(&format!("TOKEN=in-environment hotwait record --unwind user {flags} -- sh -c 'busy plain 200' in-arguments")).ok()
    };
    for (flags, has_arguments) in [("", false), ("--command-lines", true)] {
        record(flags);
        let content = content(&lab);
        assert!(holds(&content, b"plain") && !holds(&content, b"in-environment"));
        assert_eq!(holds(&content, b"in-arguments"), has_arguments);
    }
}

#[parallel_test]
fn a_word_that_is_taken_for_a_return_address_stays_out_too() {
    let lab = Lab::default();
    // Its unwind data is wrong, and leads to the secret.
    let source = ".globl main; main: .cfi_startproc; movabs $0x5ec2e75ec2e7, %rax; push %rax; mov $500000000, %eax
        1: dec %eax; jnz 1b; pop %rdx; ret; .cfi_endproc; .section .note.GNU-stack\n";
    std::fs::write(lab.path("wrong.s"), source).unwrap();
    for unwind in ["auto", "user"] {
        let recorded =
            lab.recorded(lab.shell(&format!(
                "gcc wrong.s -o wrong; hotwait record --unwind {unwind} -- ./wrong"
            )));
        recorded.folded("cpu").assert_share(90, "^ wrong [incomplete:~unmapped~code] main $");
        // As a protocol buffer would write its upper bits.
        let upper: Vec<u8> =
            (1..6).map(|nth| (0x5ec2_e75e_c2e7_u64 >> (7 * nth)) as u8 | 0x80).collect();
        assert!(!holds(&content(&lab), &upper));
    }
}

#[parallel_test]
fn a_link_in_a_targets_root_does_not_lead_out_of_it() {
    let lab = Lab::default();
    let recorded = lab.recorded(lab.shell(
        "mkdir root; objcopy --only-keep-debug $(command -v busy-static) app.debug
        objcopy -S --add-gnu-debuglink=app.debug $(command -v busy-static) root/app
        ln -s $PWD/app.debug root/app.debug; mkdir root/.debug; ln -s ../../app.debug root/.debug/app.debug
        hotwait record -- chroot root /app plain 200",
    ));
    recorded.folded("cpu").assert_none("leaf");
    let modules = recorded.json("modules --comm app");
    let inside: Vec<_> = list(&modules["modules"][0]["candidates"])
        .iter()
        .filter(|it| it["origin"] == "container")
        .collect();
    assert!(inside.len() > 2 && inside.iter().all(|it| it["verdict"] == "missing"), "{modules}");
}
