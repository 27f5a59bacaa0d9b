//! A launched command gets each signal just as it would without hotwait.

use crate::commands::{MAY_SUDO, sudo_script, with_sudo};
use hotwait_test_macros::{parallel_test, pinned_test};
use hotwait_tests::{Lab, Running, workload};
use std::fs;

/// All that can be caught, but for those that end a recording or stop a process, the C library's own
/// and the listener's.
fn signals() -> impl Iterator<Item = u32> {
    (1..64).filter(|it| ![2, 9, 15, 17, 19, 20, 21, 22, 32, 33].contains(it))
}

struct Listener<'a> {
    lab: &'a Lab,
    hotwait: Running,
    pid: String,
    round: u32,
}

impl<'a> Listener<'a> {
    fn of(lab: &'a Lab, mut hotwait: Running) -> Self {
        Self { lab, pid: hotwait.await_line("ready="), hotwait, round: 0 }
    }

    /// What the command gets from a script, in which `$hotwait` is that process and its group.
    fn gets(&mut self, script: &str) -> Vec<String> {
        let hotwait = self.hotwait.pid();
        self.lab.shell(&format!("hotwait={hotwait}; {script}; kill -64 $hotwait")).ok();
        let got = self.hotwait.await_line(&format!("round {}:", self.round));
        self.round += 1;
        let mut got: Vec<String> = got.split_whitespace().map(str::to_owned).collect();
        got.sort_by_key(|it| it.parse::<u32>().ok());
        got
    }

    #[track_caller]
    fn assert_each_once(&mut self, signals: impl Iterator<Item = u32>, receiver: &str) {
        let signals: Vec<String> = signals.map(|it| it.to_string()).collect();
        // The pause keeps a second copy from merging with the first.
        let script =
            format!("for it in {}; do kill -$it {receiver}; sleep 0.01; done", signals.join(" "));
        assert_eq!(self.gets(&script), signals, "to {receiver}");
    }
}

#[pinned_test]
fn each_arrives_once_and_the_recording_goes_on() {
    let lab = Lab::default();
    let mut listener = Listener::of(&lab, lab.start("hotwait record -- signals listen_for 5"));
    listener.assert_each_once(signals(), "$hotwait");
    listener.assert_each_once(signals(), "-$hotwait");
    let burst = "for i in $(seq 50); do kill -40 $hotwait; kill -40 -$hotwait; done";
    assert_eq!(listener.gets(burst).len(), 100);
    assert_eq!(listener.gets("signals queue_to $hotwait"), ["40/77"]);
    // As `pidof` and `pkill -f` would choose, among this hotwait's processes alone.
    let by_name = "for it in $(cat /proc/$hotwait/task/*/children) $hotwait; do
        if test /proc/$it/exe -ef /proc/$hotwait/exe || grep -qa hotwait /proc/$it/cmdline /proc/$it/comm
        then kill -10 $it; fi; done";
    assert_eq!(listener.gets(by_name), ["10"]);
    assert!(lab.recorded(listener.hotwait.finish()).folded("cpu").weight("listen_for") > 0);
}

#[pinned_test]
fn those_that_end_a_recording_arrive_once_too() {
    let lab = Lab::default();
    for launcher in ["record", "agent --dir history"] {
        let hotwait = lab.start(&format!("hotwait {launcher} -- signals listen_for 3"));
        let mut listener = Listener::of(&lab, hotwait);
        listener.assert_each_once([15].into_iter(), "-$hotwait");
        listener.assert_each_once([2].into_iter(), "-$hotwait");
        listener.assert_each_once([2, 15].into_iter(), "$hotwait");
        listener.hotwait.finish().assert(0, &["Next: "]);
    }
}

#[pinned_test]
fn a_command_that_makes_its_own_group_still_gets_the_jobs_signals() {
    let lab = Lab::default();
    let hotwait = lab.start("hotwait record -- signals listen_in_own_group 1");
    let mut listener = Listener::of(&lab, hotwait);
    listener.assert_each_once([2, 10].into_iter(), "-$hotwait");
    listener.hotwait.finish().ok();
    lab.record("-- signals tell_parent 200");
}

#[parallel_test]
fn job_control_stops_and_continues_both() {
    let lab = Lab::default();
    let mut listener = Listener::of(&lab, lab.start("hotwait record -- signals listen_for 2"));
    for receiver in ["$hotwait", "-$hotwait"] {
        let script = format!(
            "kill -TSTP {receiver}
            for it in {} $hotwait; do until grep -q '^State:.T' /proc/$it/status; do sleep 0.01; done; done
            kill -CONT {receiver}",
            listener.pid
        );
        assert_eq!(listener.gets(&script), ["18"]);
    }
    listener.hotwait.finish().ok();
}

#[pinned_test]
fn under_the_sudo_flag_each_arrives_once() {
    let lab = Lab::default();
    lab.copy_program(&workload("signals"), "signals");
    let script = sudo_script(&lab, MAY_SUDO, "./hotwait record --sudo -- ./signals listen_for 2");
    let hotwait = Running::start(lab.command("unshare").args(["-m", "sh", "-ec", &script]));
    let mut listener = Listener::of(&lab, hotwait);
    listener.assert_each_once(signals(), "$hotwait");
    // sudo takes SIGALRM for its own time limit.
    listener.assert_each_once(signals().filter(|it| *it != 14), "-$hotwait");
    assert!(lab.recorded(listener.hotwait.finish()).folded("cpu").weight("listen_for") > 0);
}

#[pinned_test]
fn it_has_the_terminal_again_after_ctrl_z_and_fg() {
    let lab = Lab::default();
    fs::write(lab.path("start"), sudo_script(&lab, MAY_SUDO, "bash --norc")).unwrap();
    let script = r#"
        tmux() { command tmux -f /dev/null -S socket "$@"; }
        shows() { tmux capture-pane -p | grep -q "$1"; }
        SHELL=/bin/sh tmux new -d -x 200 -y 50 'sh -e start'
        tmux send './hotwait record --sudo -- sh -c "echo up; read line; echo got \$line"' Enter
        await shows '^up'; tmux send C-z
        await shows Stopped; tmux send fg Enter
        await shows '^./hotwait record.*line"$'; sleep 0.5; tmux send hello Enter
        await shows '^got hello'; await shows '^ *Next'"#;
    lab.isolated(script).ok();
}

#[parallel_test]
fn actions_and_the_mask_are_inherited() {
    let lab = Lab::default();
    let look = "grep -E '^Sig(Blk|Ign)' /proc/self/status";
    for state in ["", "--ignore-signal=PIPE,INT,CHLD,HUP,40 --block-signal=USR1,TERM,41"] {
        let alone = lab.shell(&format!("env {state} {look}")).ok().stdout;
        for launcher in ["record", "agent --dir history"] {
            assert_eq!(
                lab.shell(&format!("env {state} hotwait {launcher} -- {look}")).ok().stdout,
                alone
            );
        }
        let raised = format!("env {state} ./hotwait record --sudo -o raised -- {look}");
        assert_eq!(with_sudo(&lab, MAY_SUDO, &raised).ok().stdout, alone);
    }
    lab.shell("hotwait record -- sh -c 'test ! -e /proc/$$/fd/0' <&-").ok();
}

#[pinned_test]
fn an_ignored_sigint_to_the_group_leaves_the_recording_running() {
    let lab = Lab::default();
    let hotwait = lab.start("env --ignore-signal=INT hotwait record -- signals listen_for 1");
    let mut listener = Listener::of(&lab, hotwait);
    listener.assert_each_once([2].into_iter(), "-$hotwait");
    assert!(lab.recorded(listener.hotwait.finish()).folded("cpu").weight("listen_for") > 50);
}

#[pinned_test]
fn top_passes_them_on_with_and_without_sudo() {
    let lab = Lab::default();
    lab.copy_program(&workload("signals"), "signals");
    for flag in ["", "--sudo"] {
        let top = format!(
            "env --ignore-signal=PIPE ./hotwait top {flag} -- sh -c \
             'echo $PPID >parent{flag}; grep SigIgn /proc/$$/status >ignored{flag}; exec ./signals listen_for 1 >heard{flag}'"
        );
        let start =
            if flag.is_empty() { format!("exec {top}") } else { sudo_script(&lab, MAY_SUDO, &top) };
        lab.open_to_all();
        fs::write(lab.path("start"), start).unwrap();
        let script = format!(
            "SHELL=/bin/sh tmux -f /dev/null -S socket{flag} new -d 'sh -e start; echo $? >status{flag}'
            await grep -qs ready heard{flag}
            for it in 3 10 40 64; do kill -$it $(cat parent{flag}); done
            await test -s status{flag}; tail -n1 heard{flag}; cat status{flag}"
        );
        assert_eq!(lab.isolated(&script).ok().stdout, "round 0: 3 10 40\n0\n");
        let ignored = fs::read_to_string(lab.path(format!("ignored{flag}"))).unwrap();
        assert_eq!(
            u64::from_str_radix(ignored["SigIgn:".len()..].trim(), 16).unwrap() & 0xffff,
            1 << 12
        );
    }
}

#[parallel_test]
fn without_a_command_any_of_them_ends_the_recording_cleanly() {
    let lab = Lab::default();
    let target = lab.start("sleep 600");
    for signal in [3, 10, 40] {
        let recorder = lab.start_recording(&format!("-p {}", target.pid()));
        lab.shell(&format!("kill -{signal} {}", recorder.pid())).ok();
        recorder.finish().assert(0, &["Recorded"]);
    }
}
