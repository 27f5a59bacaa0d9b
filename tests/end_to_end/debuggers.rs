//! Uprobes and gdb, which write the same breakpoint.

use hotwait_test_macros::pinned_test;
use hotwait_tests::{Lab, Running, row, workload};
use std::fs::File;
use std::os::unix::fs::FileExt;

const INT3: u8 = 0xcc;
const TRACED: &str = "had no probes while being debugged";

/// Another test's uprobes in the same file would make the kernel swallow gdb's breakpoints.
fn lab_with_own_workload() -> Lab {
    let lab = Lab::default();
    lab.copy_program(&workload("measured"), "measured");
    lab
}

/// A process of the workload `watch`, which calls `tiny` for each line.
struct Watcher {
    running: Running,
    pid: u32,
    tiny_at: u64,
    lines: u32,
}

impl Watcher {
    fn of(mut running: Running) -> Self {
        let pid = running.await_line("ready=").parse().unwrap();
        let tiny_at = running.await_line("tiny_at=").parse().unwrap();
        Self { running, pid, tiny_at, lines: 0 }
    }

    fn call(&mut self) {
        self.running.send_line();
        self.running.await_line(&format!("changed_{}", self.lines));
        self.lines += 1;
    }

    /// In that process, which is this one or its parent.
    fn await_breakpoint(&mut self, pid: u32, is_there: bool) {
        let (memory, mut byte) = (File::open(format!("/proc/{pid}/mem")).unwrap(), [0]);
        self.running.poll(|_| {
            memory.read_exact_at(&mut byte, self.tiny_at).unwrap();
            ((byte == [INT3]) == is_there).then_some(())
        });
    }

    /// gdb waits for a line once it is attached, and for another at its breakpoint.
    fn attach_gdb(&self, lab: &Lab) -> Running {
        let script =
            "echo attached\\n\nshell read line\nbreak tiny\ncontinue\nshell read line\ndetach\n";
        std::fs::write(lab.path("script"), script).unwrap();
        let mut gdb = lab.start(&format!("gdb -nx -batch -p {} -x script", self.pid));
        gdb.await_line("attached");
        gdb
    }

    fn run_to_breakpoint(&mut self, gdb: &mut Running) {
        gdb.send_line();
        self.running.send_line();
        self.lines += 1;
        gdb.await_line("Breakpoint 1, tiny");
    }
}

#[pinned_test]
fn a_process_under_gdb_gets_no_probes_and_its_neighbour_does() {
    let lab = lab_with_own_workload();
    let [mut debugged, mut other] = [(); 2].map(|()| Watcher::of(lab.start("./measured watch 7")));
    let mut gdb = debugged.attach_gdb(&lab);
    let recorder =
        lab.start_recording(&format!("--time-calls tiny -p {} -p {}", debugged.pid, other.pid));
    debugged.run_to_breakpoint(&mut gdb);
    other.call();
    let recorded = lab.recorded(recorder.interrupt());
    gdb.finish().ok();
    debugged.running.finish().ok();
    recorded.run.assert(0, &[&format!("1 process (pid {}) {TRACED}", debugged.pid)]);
    let timers = recorded.json("timers");
    assert_eq!(timers["functions"][0]["calls"], 7);
    assert_eq!(timers["partial"]["causes"], serde_json::json!(["traced"]));
    assert!(recorded.json(&format!("timers --pid {}", other.pid))["partial"].is_null());
}

#[pinned_test]
fn gdb_can_attach_during_a_recording_and_outlast_it() {
    let lab = lab_with_own_workload();
    let mut debugged = Watcher::of(lab.start("./measured watch 7"));
    let recorder = lab.start_recording(&format!("--time-calls tiny -p {}", debugged.pid));
    debugged.call();
    let mut gdb = debugged.attach_gdb(&lab);
    debugged.await_breakpoint(debugged.pid, false);
    debugged.run_to_breakpoint(&mut gdb);
    let recorded = lab.recorded(recorder.interrupt());
    gdb.finish().ok();
    debugged.call();
    debugged.running.finish().ok();
    recorded.run.assert(0, &[TRACED]);
    assert_eq!(recorded.json("timers")["functions"][0]["calls"], 7);
}

#[pinned_test]
fn gdb_on_a_fork_pauses_its_parents_probes_too_and_nothing_is_invented() {
    let lab = lab_with_own_workload();
    let mut parent = lab.start("./measured watch_in_fork 7");
    let parent_pid = parent.await_line("parent_ready=").parse().unwrap();
    let recorder = lab.start_recording(&format!("--alloc=1 --time-calls tiny -p {parent_pid}"));
    parent.send_line();
    let mut fork = Watcher::of(parent);
    let mut gdb = fork.attach_gdb(&lab);
    [parent_pid, fork.pid].into_iter().for_each(|pid| fork.await_breakpoint(pid, false));
    fork.run_to_breakpoint(&mut gdb);
    gdb.finish().ok();
    fork.await_breakpoint(fork.pid, true);
    fork.call();
    let recorded = lab.recorded(recorder.interrupt());
    fork.running.finish().ok();
    recorded.run.assert(0, &[TRACED, "while another process was being debugged"]);
    assert_eq!(recorded.json("timers")["functions"][0]["calls"], 7);
    let lifetimes = recorded.json("lifetimes");
    let lent = row(&lifetimes["sites"], "place", "lending");
    assert_eq!([&lent["unfreed_bytes"], &lent["unknown_bytes"]], [0, 1 << 20]);
}

#[pinned_test]
fn a_tracer_of_any_thread_keeps_the_probes_out() {
    let lab = lab_with_own_workload();
    let mut watcher = Watcher::of(lab.start("./measured watch_in_thread 7"));
    let seize = format!("./measured seize {}", watcher.running.await_line("tid="));
    let mut tracer = lab.start(&seize);
    tracer.await_line("ready");
    let recorder = lab.start_recording(&format!("--time-calls tiny -p {}", watcher.pid));
    watcher.call();
    tracer.finish().ok();
    watcher.await_breakpoint(watcher.pid, true);
    watcher.call();
    let tracer = lab.start(&seize);
    watcher.await_breakpoint(watcher.pid, false);
    watcher.call();
    tracer.finish().ok();
    let recorded = lab.recorded(recorder.interrupt());
    recorded.run.assert(0, &[TRACED]);
    assert_eq!(recorded.json("timers")["functions"][0]["calls"], 7);
}

#[pinned_test]
fn a_program_that_gdb_launches_and_its_forks_get_no_probes() {
    let lab = lab_with_own_workload();
    std::fs::write(lab.path("script"), "break tiny\nrun\ncontinue\n").unwrap();
    let recorded =
        lab.record("--time-calls tiny -- gdb -nx -batch -x script --args ./measured serve 21");
    let said = &recorded.run.stdout;
    assert!(said.contains("Breakpoint 1, tiny") && said.contains("exited normally"), "{said}");
    recorded.run.assert(0, &[TRACED]);
    assert_eq!(recorded.json("timers")["functions"][0]["calls"], 0);
}
