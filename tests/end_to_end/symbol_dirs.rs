//! Naming a capture again, later and elsewhere: from `--symbol-dir`, and from debuginfod.

use crate::symbols::{IN_FULL, RECORD, SPLIT, UNNAMED, candidates};
use hotwait_test_macros::parallel_test;
use hotwait_tests::{Folded, Lab};

#[parallel_test]
fn a_capture_reads_the_same_where_no_file_of_it_is() {
    let lab = Lab::default();
    let recorded = lab.recorded(lab.shell(&format!("cp $(command -v busy) app; {RECORD}")));
    let views =
        "for view in cpu modules processes; do hotwait report --view $view --format json; done";
    let elsewhere = lab.shell_with_own_mounts(&format!(
        "cp $(command -v idle) app; mount -t tmpfs none /usr/lib/debug; {views}"
    ));
    assert_eq!(
        elsewhere.ok().stdout,
        lab.shell(&format!("cp $(command -v busy) app; {views}")).ok().stdout
    );
    recorded.folded("cpu").assert_share(90, IN_FULL);
}

#[parallel_test]
fn a_symbol_dir_is_matched_by_build_id_alone() {
    let lab = Lab::default();
    let recorded = lab.recorded(lab.shell(&format!(
        r"{SPLIT}; mkdir -p right/deep wrong foreign unrelated; mv app.debug right/deep/anything; echo text >right/notes
        ln -s . right/loop; mkfifo right/pipe
        cp $(command -v busy-fp) wrong/app.debug; cp $(command -v idle) unrelated/other
        cp right/deep/anything foreign/x; printf '\267' | dd of=foreign/x bs=1 seek=18 conv=notrunc status=none
        {RECORD}; rm app"
    )));
    let before = std::fs::read(lab.path("profile.hotwait")).unwrap();
    recorded.folded("cpu").assert_share(90, UNNAMED);
    recorded
        .folded("cpu --symbol-dir wrong --symbol-dir right")
        .assert_share(90, &format!("^ app _start __libc_start_main .. {IN_FULL}"));
    assert!(
        candidates(&recorded.json("modules --symbol-dir right"), "used")
            .iter()
            .any(|it| it.starts_with("symbol dir right/deep/anything"))
    );
    for (folder, said) in [
        ("wrong", ["wrong/app.debug was not used", "of another build"]),
        ("foreign", ["foreign/x was not used", "for arm64"]),
        ("unrelated", ["unrelated/other was not used", "build id"]),
    ] {
        let report = recorded.report(&format!("--format folded --symbol-dir {folder}"));
        report.assert(0, &said);
        Folded::parse(&report.stdout).assert_share(90, UNNAMED);
    }
    lab.run("hotwait report --symbol-dir nowhere").assert(2, &["nowhere", "Name a folder"]);
    assert_eq!(std::fs::read(lab.path("profile.hotwait")).unwrap(), before);
}

#[parallel_test]
fn debuginfod_is_asked_once_and_its_absence_costs_one_warning() {
    let lab = Lab::default();
    // The server listens on every address, so it gets a network that has only loopback.
    let script = format!(
        "{SPLIT}; mkdir served; mv app.debug served; ip link set lo up
        export XDG_CACHE_HOME=$PWD/cache
        {RECORD}; mv profile.hotwait bare.hotwait
        debuginfod -p 8002 -d :memory: -t 1 -F served 2>server.log & server=$!
        trap 'kill $server' EXIT
        until DEBUGINFOD_CACHE_PATH=$(mktemp -d -p .) DEBUGINFOD_URLS=http://127.0.0.1:8002 debuginfod-find debuginfo $id >/dev/null 2>&1; do kill -0 $server; sleep 0.1; done
        export DEBUGINFOD_URLS='http://user:secret@127.0.0.1:8002/'
        hotwait report bare.hotwait --format folded >later
        rm -r cache; {RECORD}
        kill $server; wait $server || true; trap - EXIT
        hotwait report bare.hotwait --format folded >cached
        rm -r cache; hotwait report bare.hotwait --format folded >unreachable 2>complaint"
    );
    std::fs::write(lab.path("script"), script).unwrap();
    let recorded =
        lab.recorded(lab.run(
            "unshare -n env -u http_proxy -u HTTP_PROXY -u all_proxy -u ALL_PROXY sh -e script",
        ));
    let read = |name| std::fs::read_to_string(lab.path(name)).unwrap();
    recorded.folded("cpu").assert_share(90, IN_FULL);
    assert_eq!(
        candidates(&recorded.json("modules"), "used")[1],
        "debuginfod http://127.0.0.1:8002 symbol table, DWARF"
    );
    for name in ["later", "cached"] {
        Folded::parse(&read(name)).assert_share(90, IN_FULL);
    }
    Folded::parse(&read("unreachable")).assert_share(90, UNNAMED);
    let complaint = read("complaint");
    assert!(
        complaint.matches("can't be reached").count() == 1 && !complaint.contains("secret"),
        "{complaint}"
    );
}
