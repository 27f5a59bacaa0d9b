//! Stacks stay complete and named whatever becomes of a process.

use hotwait_test_macros::{parallel_test, pinned_test};
use hotwait_tests::{Lab, assert_near, list, number};

const ROOT: &str = "_start __libc_start_main .. main";

#[pinned_test]
fn processes_that_live_ten_milliseconds_each_at_its_own_addresses() {
    let lab = Lab::default();
    let by_shell = lab
        .recorded(lab.shell("hotwait record -- sh -c 'for i in $(seq 100); do brief 10; done'"))
        .folded("cpu");
    let by_vfork = lab.record("-- lives by_vfork 1000").folded("cpu");
    for cpu in [by_shell, by_vfork] {
        assert_near(
            "the complete samples",
            cpu.weight(&format!("^ brief {ROOT} brief_work")),
            1000,
            12,
        );
        assert!(cpu.weight("[incomplete:*") * 100 < cpu.total(), "{}", cpu.only("[incomplete:*"));
    }
}

#[pinned_test]
fn an_exec_of_another_program_at_the_same_addresses() {
    let lab = Lab::default();
    let cpu = lab.record("-- lives become_another 300").folded("cpu");
    cpu.assert_share(45, &format!("^ lives {ROOT} become_another leaf"));
    cpu.assert_share(45, &format!("^ busy-no-pie {ROOT} plain leaf"));
}

#[pinned_test]
fn a_library_in_the_place_of_one_that_was_closed() {
    let lab = Lab::default();
    let recorded = lab.record("-F 2000 -- lives swap_plugins 800");
    assert!(recorded.measured("same_page") > 10);
    let cpu = recorded.folded("cpu");
    for name in ["first", "second"] {
        let plugin = format!("{name}_plugin");
        cpu.assert_share(40, &plugin);
        cpu.only(&plugin)
            .assert_share(100, &format!("^ lives {ROOT} swap_plugins use_{name} .. {plugin}"));
    }
}

#[pinned_test]
fn one_pid_for_many_processes() {
    let lab = Lab::default();
    let recorded = lab.recorded(lab.isolated("hotwait record -- lives reuse_pid 1600"));
    let cpu = recorded.folded("cpu --pid 900");
    cpu.assert_share(43, &format!("^ lives {ROOT} reuse_pid without_exec leaf"));
    cpu.assert_share(43, &format!("^ busy-no-pie {ROOT} plain leaf"));
    let tree = recorded.json("processes --pid 900");
    assert_eq!(list(&tree["processes"]).len(), 40);
    assert_eq!(tree["most_alive"], 1);
}

#[parallel_test]
fn a_binary_that_was_replaced_before_the_recording_has_the_originals_names() {
    let lab = Lab::default();
    lab.shell("cp $(command -v busy) app").ok();
    let mut running = lab.start("./app family 0");
    running.await_line("ready");
    lab.shell("cp $(command -v idle) new; mv new app").ok();
    let wall = lab.record(&format!("-p {} -d 300ms", running.pid())).folded("wall");
    wall.only("^ app").assert_share(100, &format!("{ROOT} family"));
}

#[test]
fn a_cpp_build_is_complete_and_its_slow_step_shows() {
    let lab = Lab::default();
    let unit = |name: &str, header: &str, body: &str| {
        std::fs::write(lab.path(name), format!("#include <{header}>\n{body}\n")).unwrap()
    };
    unit("main.cpp", "iostream", "int main() { std::cout << 1; }");
    unit("table.cpp", "map", "int at(std::map<int, int> &map) { return map[1]; }");
    unit(
        "slow.cpp",
        "regex",
        "bool has(const char *text) { return std::regex_search(text, std::regex(\"a+\")); }",
    );
    std::fs::write(lab.path("Makefile"), "app: slow.o main.o table.o\n\tg++ $^ -o $@\n").unwrap();
    let recorded = lab.record("--command-lines -- make -j2");
    let samples = &recorded.json("summary")["samples"];
    assert!(
        number(&samples["incomplete"]) * 50 < number(&samples["total"]) && samples["lost"] == 0,
        "{samples}"
    );

    let tree = recorded.json("processes");
    let processes = list(&tree["processes"]);
    let make = &processes[0];
    assert_eq!((&make["command"], &make["depth"]), (&"make -j2".into(), &0.into()));
    let cpu_us = processes.iter().map(|it| number(&it["cpu_us"])).sum();
    assert_eq!(number(&make["tree_cpu_us"]), cpu_us);
    recorded.assert_ran("the CPU time", cpu_us, number(&samples["total"]) * 1003, 10);
    assert_near(
        "the mean at once",
        (make["at_once"].as_f64().unwrap() * 100.0) as u64,
        cpu_us * 100 / number(&make["wall_us"]),
        3,
    );
    let compilers: Vec<_> = processes.iter().filter(|it| it["comm"] == "cc1plus").collect();
    let slowest = compilers.iter().max_by_key(|it| number(&it["wall_us"])).unwrap();
    assert!(
        compilers.len() == 3
            && slowest["depth"] == 2
            && slowest["command"].as_str().unwrap().contains("slow.cpp"),
        "{tree}"
    );
    assert!(processes.iter().any(|it| it["pid"] == slowest["parent_pid"] && it["comm"] == "g++"));
    let linker = processes.iter().find(|it| it["comm"] == "ld").unwrap();
    assert!(
        number(&linker["start_us"]) > number(&slowest["start_us"]) + number(&slowest["wall_us"])
    );
    let text = recorded.report("--view processes").stdout;
    assert!(
        text.split_once("without children").unwrap().1.lines().nth(2).unwrap().contains("cc1plus"),
        "{text}"
    );
}

#[parallel_test]
fn arguments_are_kept_only_on_request() {
    let lab = Lab::default();
    let running = lab.start("sleep 123.456");
    for (flags, kept) in [("", None), ("--command-lines", Some("sleep 123.456"))] {
        let tree = lab.record(&format!("{flags} -p {} -d 100ms", running.pid())).json("processes");
        assert_eq!(
            (tree["processes"][0]["command"].as_str(), &tree["processes"][0]["has_ended"]),
            (kept, &false.into())
        );
    }
}

#[pinned_test]
fn bpf_programs_have_their_names_though_they_come_and_go() {
    let lab = Lab::default();
    let recorded = lab.record("-- lives run_bpf 600");
    for name in ["first", "second"] {
        recorded
            .folded("cpu")
            .assert_share(35, &format!("main run_bpf .. bpf_prog_*_{name}_filter_[k]"));
    }
    assert_eq!(recorded.json("modules")["modules"][0]["path"], "[bpf]");
}
