//! Real programs as the distribution ships them, unwound in the kernel and in user space.

use hotwait_test_macros::{parallel_test, pinned_test};
use hotwait_tests::{Folded, Lab, number};
use std::collections::BTreeMap;

const WORK: [(&str, &str); 3] = [
    ("xz", "xz -c -9 numbers >/dev/null"),
    (
        "sqlite3",
        "sqlite3 :memory: 'with recursive n(i) as (select 1 union all select i + 1 from n where i < 500000)
            select count(distinct printf(\"%x\", i * 7919 % 1000003)) from n'",
    ),
    ("perl", "perl -e 'for (1 .. 1_500_000) { $seen{join \"\", sort split //} .= \"x\" if /\\d\\d/ }'"),
];

fn record(lab: &Lab, flags: &str, command: &str) -> (Folded, serde_json::Value) {
    let recorded = lab.recorded(
        lab.shell(&format!("seq 1 400000 >numbers; hotwait record {flags} -- {command}")),
    );
    recorded.run.assert(0, &["in the kernel", "from stack copies"]);
    (recorded.folded("cpu"), recorded.json("summary")["samples"].clone())
}

/// The callers that each function was seen under.
fn callers(cpu: &Folded) -> BTreeMap<(&str, &str), u64> {
    let mut edges = BTreeMap::new();
    for (stack, weight) in cpu.stacks() {
        let frames: Vec<&str> = stack.split(';').filter(|frame| !frame.ends_with("_[k]")).collect();
        frames.windows(2).for_each(|pair| *edges.entry((pair[0], pair[1])).or_default() += weight);
    }
    edges
}

#[parallel_test]
fn both_unwinders_give_complete_stacks_and_the_same_calls() {
    let lab = Lab::default();
    for (name, command) in WORK {
        let (in_kernel, samples) = record(&lab, "", command);
        assert!(
            number(&samples["unwound_in_kernel"]) * 100 > in_kernel.total() * 99,
            "{name}: {samples}"
        );
        let (in_user_space, samples) = record(&lab, "--unwind user", command);
        assert_eq!(
            samples["unwound_in_kernel"].as_u64().map(|count| count < 20),
            Some(true),
            "{name}: {samples}"
        );
        for (cpu, other) in [(&in_kernel, &in_user_space), (&in_user_space, &in_kernel)] {
            cpu.assert_share(99, &format!("^ {name} * __libc_start_main"));
            // A call that is under one sample in fifty can't be missing from a thousand by chance.
            let seen = callers(other);
            for (call, weight) in callers(cpu) {
                assert!(
                    weight * 50 < cpu.total() || seen.contains_key(&call),
                    "{name}: only one unwinder saw {call:?}"
                );
            }
        }
    }
}

/// Its assembly has no unwind data, and realigns the stack.
#[pinned_test]
fn x264s_stacks_are_complete() {
    let lab = Lab::default();
    let encode = "x264 --quiet --threads 1 --preset slow --input-res 320x240 -o /dev/null in.yuv";
    lab.shell("seq 1 700000 >in.yuv").ok();
    let cpu = lab.record(&format!("-- {encode}")).folded("cpu").only("libx264*");
    cpu.assert_share(99, "^ x264 * __libc_start_main");
}

/// A thread that stands still has one true stack, so here the two must agree to the frame.
#[parallel_test]
fn both_unwinders_give_the_very_same_stack_of_a_waiting_program() {
    let lab = Lab::default();
    std::fs::write(
        lab.path("nested.pl"),
        "sub r { $depth++ < 20 or <STDIN>; my @s = sort { r() } 1, 2 } r()",
    )
    .unwrap();
    for command in ["xz -c", "sqlite3 -batch", "perl nested.pl"] {
        let mut waiting = lab.start(command);
        // Only the wait for its input puts it to sleep.
        let status = format!("/proc/{}/status", waiting.pid());
        waiting.poll(|_| {
            std::fs::read_to_string(&status).unwrap().contains("State:\tS").then_some(())
        });
        let [in_kernel, in_user_space] = ["auto", "user"].map(|unwind| {
            let off = lab
                .record(&format!("-p {} -d 100ms --unwind {unwind}", waiting.pid()))
                .folded("off-cpu");
            off.assert_share(100, "^ * * __libc_start_main");
            off.stacks().map(|(stack, _)| stack.to_owned()).collect::<Vec<_>>()
        });
        assert_eq!(in_kernel, in_user_space);
    }
}

#[pinned_test]
fn stacks_are_complete_from_a_processs_first_instruction_to_its_last() {
    let lab = Lab::default();
    let (cpu, samples) = record(&lab, "-F 4000", "sh -c 'for i in $(seq 300); do /bin/true; done'");
    cpu.assert_share(3, "_dl_start");
    assert!(number(&samples["incomplete"]) * 100 < cpu.total(), "{}", cpu.only("[incomplete:*"));
    let (cpu, samples) = record(&lab, "", "busy spawning 500");
    assert!(number(&samples["incomplete"]) * 100 < cpu.total(), "{}", cpu.only("[incomplete:*"));
    cpu.assert_share(3, "main spawning vfork");
    cpu.assert_share(3, "main spawning .. pthread_create .. *clone3*_[k]");
}

#[parallel_test]
fn names_are_demangled() {
    let lab = Lab::default();
    lab.record("-- names")
        .folded("cpu")
        .assert_share(90, "main shapes::Grid<long>::operator<<(int)~const");
    let off = lab.record("-- sync").folded("off-cpu");
    off.only("*::hold").assert_share(100, "sync::main sync::Pair<[u8,~2]>::hold");
}

#[pinned_test]
fn a_program_keeps_its_names_when_it_is_deleted_and_loses_them_when_it_is_overwritten() {
    let lab = Lab::default();
    let script = |afterwards| {
        format!(
            "cp $(command -v busy) copy; hotwait record -- sh -c './copy plain 300; {afterwards}'"
        )
    };
    lab.recorded(lab.shell(&script("rm copy"))).folded("cpu").assert_share(90, "main plain leaf");
    let overwritten = lab.recorded(lab.shell(&script("cat $(command -v idle) >copy")));
    overwritten.run.assert(0, &["copy was overwritten"]);
    overwritten.folded("cpu").assert_share(90, "copy+0x* copy+0x* copy+0x*");
}
