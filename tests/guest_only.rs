//! Tests that record or change a whole machine, and so run only in the guests of `cargo xtask vm`.

use hotwait_tests::{Cgroup, Lab, assert_near, list};
use std::os::unix::fs::MetadataExt;

fn guest_lab() -> Lab {
    assert!(
        std::env::var_os("HOTWAIT_GUEST").is_some(),
        "these tests change the machine: run `cargo xtask vm`"
    );
    Lab::default()
}

/// Sets a file of /proc or /sys until it is dropped.
struct Setting(&'static str, String);

impl Setting {
    fn new(path: &'static str, value: &str) -> Self {
        let before = std::fs::read_to_string(path).unwrap();
        std::fs::write(path, value).unwrap();
        Self(path, before)
    }
}

impl Drop for Setting {
    fn drop(&mut self) {
        std::fs::write(self.0, &self.1).unwrap();
    }
}

#[test]
fn the_whole_host_has_kernel_threads_interrupts_and_newcomers_but_no_idleness() {
    let lab = guest_lab();
    // The second CPU, otherwise idle, receives what the first one sends.
    let _steering = Setting::new("/sys/class/net/lo/queues/rx-0/rps_cpus", "2");
    let recorder = lab.start_recording("-F 299");
    lab.shell("busy datagrams 1500; for i in $(seq 30); do unshare -n true; done; sleep 1").ok();
    let recorded = lab.recorded(recorder.interrupt());
    let cpu = recorded.folded("cpu");
    cpu.only("^ busy .. sendto").assert_share(100, "_start .. main datagrams sendto");
    cpu.only("^ [irq]").assert_share(95, "do_idle_[k] .. *softirq*_[k]");
    cpu.only("^ kworker*").assert_share(90, "^ kworker* ret_from_fork* .. worker_thread_[k]");
    cpu.assert_none("^ swapper*");
    recorded
        .folded("off-cpu --pid 2")
        .assert_share(90, "^ kthreadd ret_from_fork* .. kthreadd_[k]");
    let stalls = recorded.json("stalls");
    assert!(list(&stalls["idle"]).iter().any(|group| group["comm"] == "kthreadd"), "{stalls}");
}

#[test]
fn hidden_kernel_addresses_cost_only_kernel_names() {
    let lab = guest_lab();
    let _hidden = Setting::new("/proc/sys/kernel/kptr_restrict", "2");
    std::fs::write(lab.path("script"), "busy in_kernel 900 & busy plain 900 & idle shop 0; wait")
        .unwrap();
    let recorded = lab.record("-F 299 -- sh script");
    assert_eq!(recorded.run.stderr.matches("kptr_restrict").count(), 1, "{:#?}", recorded.run);
    recorded
        .folded("cpu")
        .only("getrandom")
        .assert_share(90, "main in_kernel getrandom [kernel]_[k] $");
    // The probes alone must now tell an interrupt from a thread.
    let wakers = recorded.folded("wakers");
    wakers.only("supply .. [wait:sleep]").assert_share(100, "-- [kernel]_[k] [irq] $");
    wakers.only("pay .. [wait:mutex]").assert_share(100, "-- .. serve shop main");
}

#[test]
fn a_cpu_that_is_offline_is_passed_over_and_sampled_whenever_it_returns() {
    let lab = guest_lab();
    let recorded = lab.recorded(lab.isolated(
        "online=/sys/devices/system/cpu/cpu1/online; echo 0 >$online
        record -F 299 --no-waits; busy plain 600
        echo 1 >$online; sleep 1.5; taskset 2 busy callback 600
        echo 0 >$online; echo 1 >$online; sleep 1.5; taskset 2 busy inlining 600
        stop",
    ));
    recorded.run.assert(0, &["came online"]);
    let cpu = recorded.folded("cpu --comm busy");
    for scenario in ["plain", "callback", "inlining"] {
        cpu.assert_share(20, &format!("_start .. main {scenario}"));
    }
}

#[test]
fn an_ordinary_user_with_the_documented_capabilities_records_another_users_process() {
    let lab = guest_lab();
    lab.open_to_all();
    let _usual = Setting::new("/proc/sys/kernel/perf_event_paranoid", "2");
    let mut target = lab.start("busy family 0");
    target.await_line("ready");
    // CAP_BPF, CAP_PERFMON, CAP_SYS_PTRACE and CAP_SYSLOG.
    let recorded = lab.recorded(
        lab.run(&format!("demote 39,38,19,34 ./hotwait record -F 299 -d 2s -p {}", target.pid())),
    );
    assert!(!recorded.run.stderr.contains("names"), "{:#?}", recorded.run);
    assert_eq!(lab.path("profile.hotwait").metadata().unwrap().uid(), 65534);
    recorded.folded("cpu").assert_share(50, "^ elder _start .. main family leaf");
    recorded.folded("off-cpu --comm busy").assert_share(100, "main family .. *pipe_read_[k]");
}

#[test]
fn a_module_that_is_loaded_meanwhile_has_its_names() {
    let lab = guest_lab();
    let script = "insmod /brd-$(uname -r | cut -d. -f1,2).ko rd_nr=1 rd_size=32768
        for i in 1 2 3 4 5 6; do dd if=/dev/zero of=/dev/ram0 bs=1M count=32 oflag=direct; done";
    std::fs::write(lab.path("script"), script).unwrap();
    let recorded = lab.record("-F 299 --no-waits -- sh -e script");
    recorded.folded("cpu --comm dd").assert_share(5, "submit_bio*_[k] .. brd_submit_bio_[k]");
    let modules = recorded.json("modules");
    assert!(list(&modules["modules"]).iter().any(|it| it["path"] == "[brd]"), "{modules}");
}

/// Older kernels stop a cgroup's whole queue, and so also the threads that wake up meanwhile.
#[test]
fn threads_that_wake_into_a_spent_quota_are_throttled() {
    let lab = guest_lab();
    let cgroup = Cgroup::with_quota(15_000);
    let command = Cgroup::running(&cgroup.folder, "lives nappers 250");
    let recorded = lab.recorded(lab.shell(&format!("hotwait record --no-clock -- {command}")));
    let off = recorded.folded("off-cpu --wait runnable,throttled").only("napper");
    off.assert_share(70, "[throttled] $");
    assert_near("all waits for a CPU", off.total(), 2 * 500_000 * 85 / 15, 50);
}

/// Older kernels pass on to perf's events what they have changed in a record's header for ours.
#[test]
fn perf_gets_its_own_records_beside_an_agent() {
    let lab = guest_lab();
    let mut agent = lab.start("hotwait agent --dir history --no-waits");
    agent.await_line("Recording");
    lab.run("perf record -o data --no-buildid -e cpu-clock -F 99 -- mapper kernel_code 1").ok();
    agent.interrupt().ok();
    assert!(lab.run("perf report -i data --stdio").ok().stdout.contains("[.] leaf"));
    let records = lab.run("perf script -i data --show-mmap-events --show-bpf-events").ok().stdout;
    let record = |kind: &str, name: &str| {
        let found = records.lines().find(|it| it.contains(kind) && it.ends_with(name));
        found.unwrap_or_else(|| panic!("no {kind} of {name} in {records}")).trim()
    };
    let inode = hotwait_tests::workload("mapper").metadata().unwrap().ino();
    assert!(record("MMAP2", "/mapper").contains(&format!(" {inode} ")), "{records}");
    // Who did it is read from the record's end.
    assert!(record("KSYMBOL", "_dropper").starts_with("mapper "), "{records}");
}
