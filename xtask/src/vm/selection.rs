//! Which tests run in an x86-64 guest.
//!
//! A guest has only busybox, Perl and the workloads, and each recording takes seconds to start on an emulated
//! CPU. So the lists hold the tests that need nothing else, and in which the kernel has a part.

use crate::artifacts::Built;
use crate::suite::{function_of, test_names};
use anyhow::{Context, Result, ensure};

/// CI's. Most lean on a hook or a struct that differs between kernels. Guests take them in turn, so
/// neighbours should be of about the same length.
const SHORT: &[&str] = &[
    "stacks::samples_are_shared_out_as_the_time_was",
    "cgroups::throttling_is_told_from_a_busy_cpu_and_that_is_blamed_on_its_holder",
    "waits::a_lock_is_blamed_on_its_holder_and_the_holder_on_another_process",
    "timers::calls_are_exact_through_recursion_tail_calls_and_longjmp",
    "the_whole_host_has_kernel_threads_interrupts_and_newcomers_but_no_idleness",
    "perf_gets_its_own_records_beside_an_agent",
];

/// The long list adds these, and the rest of tests/guest_only.rs.
const LONG: &[&str] = &[
    "agent::budgets::waits_come_back_after_a_storm_with_the_same_probes",
    "allocations::operator_new_counts_once_and_may_throw",
    "causes::handovers::loopback_names_its_sender",
    "causes::locks::a_cycle_of_file_locks_is_a_deadlock",
    "causes::locks::a_lock_that_is_never_released_leads_to_its_owner_and_is_no_deadlock",
    "cgroups::a_cgroup_holds_what_moves_in_or_starts_there_until_it_leaves",
    "cgroups::a_name_holds_processes_while_they_bear_it",
    "debuggers::a_tracer_of_any_thread_keeps_the_probes_out",
    "runtimes::perl::subs_are_named_while_they_run_wait_and_stay_stuck",
    "servers::peers::of_a_program_in_c",
    "stacks::a_thousand_frames_deep_and_marked_beyond",
    "stacks::frame_pointers_alone_say_where_they_end",
    "stacks::into_the_kernel",
    "stacks::through_plt_stubs",
    "stacks::through_signal_handlers_on_either_stack",
    "stacks::through_the_vdso",
    "targets::a_command_counts_from_its_exec",
    "targets::a_duration_or_a_signal_ends_it_cleanly",
    "targets::a_process_comes_with_its_threads_and_descendants",
    "targets::no_children_keeps_the_threads",
    "targets::the_doctor_sees_samples_arrive",
    "targets::the_whole_of_a_pid_namespace_and_no_more",
    "waits::a_deadlock_shows_where_each_thread_is_stuck",
    "waits::a_sleeper_that_changes_cpu_has_the_times_that_it_measured",
    "waits::a_thread_that_execs_is_not_counted_twice",
    "waits::a_timer_is_not_blamed_on_the_thread_that_it_interrupts",
    "waits::a_waker_outside_the_target_gives_its_name_and_no_user_frames",
    "waits::two_spinners_on_one_cpu_are_runnable_and_never_blocked",
];

pub enum Selection {
    Short,
    Long,
    /// Every test whose name contains this.
    Matching(String),
}

#[derive(Clone)]
pub struct Test {
    pub program: &'static str,
    pub name: String,
}

impl Selection {
    /// At least one. Fails if a name on either list is gone, whichever is selected.
    pub fn tests(&self, built: &Built) -> Result<Vec<Test>> {
        let mut all = Vec::new();
        for (program, path) in
            [("end_to_end", &built.end_to_end), ("guest_only", &built.guest_only)]
        {
            all.extend(test_names(path)?.into_iter().map(|name| Test { program, name }));
        }
        let find = |name: &&str| {
            let test = all.iter().find(|it| function_of(&it.name) == *name);
            test.cloned().with_context(|| format!("there is no test {name}: correct {}", file!()))
        };
        let short = SHORT.iter().map(find).collect::<Result<Vec<_>>>()?;
        let long = LONG.iter().map(find).collect::<Result<Vec<_>>>()?;
        Ok(match self {
            Self::Short => short,
            Self::Long => {
                all.retain(|it| it.program == "guest_only" && !SHORT.contains(&it.name.as_str()));
                [short, long, all].concat()
            }
            Self::Matching(filter) => {
                all.retain(|it| it.name.contains(filter));
                ensure!(!all.is_empty(), "no test's name contains {filter}");
                all
            }
        })
    }
}
