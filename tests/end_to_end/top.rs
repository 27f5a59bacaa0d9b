//! `hotwait top`, in tmux.

use hotwait_test_macros::{parallel_test, pinned_test};
use hotwait_tests::Lab;

/// The server ends with the script's PID namespace.
const IN_TMUX: &str = r#"
    tmux() { command tmux -u -f /dev/null -S socket "$@"; }
    start() { tmux new -d -x 120 -y 40 "hotwait top $1; echo status \$?; sleep 60"; }
    see() {
        for try in $(seq 200); do
            tmux capture-pane -p >screen
            grep -Eq "$1" screen && return
            sleep 0.1
        done
        echo "no $1 in:"; cat screen; exit 1
    }
    export LANG=C.UTF-8 SHELL=/bin/sh
"#;

#[pinned_test]
fn it_shows_functions_stalls_locks_and_a_flame_graph_by_process() {
    let script = r#"
        busy plain 30000 & sh -c 'while :; do idle shop 2; done' >/dev/null &
        start ''
        see '[0-9]%.* leaf *$'
        tmux send 2; see 'pipe .*fetch_stock .*supplier supply'
        tmux send 3; see 'mutex .*till_lock'
        tmux send 4; see '▏plain'
        tmux send v; see '▏fetch_stock'
        tmux send g; see 'CONTAINER'
        tmux send g 1 v v v Space; see paused; see '^  .* busy'
        # While it is paused the rows keep their order. The first is that of all processes.
        above=$(sed -n '/^>/,/^  .* busy/p' screen | wc -l)
        tmux send -N $((above - 1)) Down; see '^>.* busy'
        tmux send Space
        tmux resize-window -x 9 -y 3; sleep 0.3; tmux resize-window -x 120 -y 40
        tmux send Space; see paused
        tmux send q; see 'status 0'"#;
    Lab::default().isolated(&format!("{IN_TMUX}{script}")).ok();
}

#[parallel_test]
fn it_ends_with_its_command_and_wants_a_terminal() {
    let lab = Lab::default();
    let script = "start '-- busy plain 2500'; see 'leaf'; see 'has ended'; see 'status 0'";
    lab.isolated(&format!("{IN_TMUX}{script}")).ok();
    lab.run("hotwait top -- true").assert(2, &["needs a terminal"]);
}
