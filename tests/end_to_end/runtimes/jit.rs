//! Perf maps and jitdumps, from a JIT that knows what it ran.

use super::{lab, with_own_tmp};
use hotwait_test_macros::{parallel_test, pinned_test};
use hotwait_tests::{Lab, Recorded};

fn record<'a>(lab: &'a Lab, arguments: &str) -> Recorded<'a> {
    lab.recorded(with_own_tmp(lab, &format!("hotwait record {arguments}")))
}

#[pinned_test]
fn an_address_has_the_name_of_its_time_and_half_a_line_none() {
    let lab = lab();
    for unwind in ["auto", "user"] {
        let cpu = record(&lab, &format!("--unwind {unwind} -- jit perf_map 400")).folded("cpu");
        cpu.only("first_work")
            .assert_share(97, "^ jit _start .. perf_map first,~method_[j] first_work");
        cpu.only("second_work").assert_share(97, "^ jit _start .. perf_map second_[j] second_work");
    }
}

#[parallel_test]
fn a_jitdump_is_found_by_its_mapping_and_exact_in_time() {
    let lab = lab();
    let cpu = record(&lab, "-- jit jitdump 800").folded("cpu");
    cpu.only("first_work").assert_share(99, "jitdump first_[j] first_work");
    cpu.only("second_work").assert_share(99, "jitdump second_[j] second_work");
}

#[pinned_test]
fn a_map_that_is_written_at_exit_in_a_container_is_found_by_the_inner_pid() {
    let lab = lab();
    let contained =
        "unshare -pfm --mount-proc sh -c 'mount -t tmpfs none /tmp; exec jit late 1200'";
    let cpu = record(&lab, &format!("-- {contained}")).folded("cpu");
    cpu.only("first_work").assert_share(100, "late late_[j] first_work");
}

#[parallel_test]
fn a_function_on_its_way_in_or_out_keeps_its_caller() {
    let lab = lab();
    for unwind in ["auto", "user"] {
        let cpu = record(&lab, &format!("--unwind {unwind} -- jit prologues 400")).folded("cpu");
        cpu.only("empty_[j]").assert_share(100, "main prologues loop_[j] empty_[j]");
    }
}

#[parallel_test]
fn a_map_that_is_stale_or_another_users_is_not_believed() {
    let lab = lab();
    for (spoil, said) in [("touch -d -1hour", ""), ("chown nobody", "another user's")] {
        let done = with_own_tmp(
            &lab,
            &format!(
                "rm -f go out; mkfifo go; jit silent 300 <go >out & exec 3>go
            map=/tmp/perf-$!.map; await grep -q code out
            printf '%x 8 forged\\n' $(cut -d= -f2 out) >$map; {spoil} $map
            record -p $!; echo >&3; wait $recorder; cat log >&2"
            ),
        );
        done.assert(0, &[said]);
        let cpu = lab.recorded(done).folded("cpu");
        cpu.only("first_work").assert_share(100, "silent [anonymous~code]_[j] first_work");
    }
}
