mod scene;

use crate::model::Filter;
use crate::views::stalls::Stalls;
use hotwait_capture::schema::{Socket, SocketRole, Wait};
use proptest::prelude::*;
use scene::{END, MS, Scene};

const NEXT_JOB: &str = "worker;next_job;pthread_cond_wait";

/// Thread 0 gets a job from thread 7 each second.
fn with_worker() -> Scene {
    let mut scene = Scene::new();
    let wait = scene.woken(0, NEXT_JOB, 7);
    scene.each_second(wait, 0..500);
    scene
}

/// Thread 0 gets a client each second.
fn with_loop() -> Scene {
    let mut scene = Scene::new();
    let wait = scene.on_socket(0, "main;turn;poll", SocketRole::Listening, "");
    scene.each_second(wait, 0..500);
    scene
}

#[test]
fn a_socket_says_whether_its_thread_awaits_work_or_an_answer() {
    use SocketRole::*;
    for (role, is_ready, is_among_others, verdict) in [
        (Asking, false, true, "stall"),
        (Full, false, false, "stall"),
        (Connected, true, true, "stall"),
        (Connected, false, false, "stall"),
        (Connected, false, true, "idle"),
        (Listening, true, true, "idle"),
        (Accepted, true, false, "idle"),
        (Owing, false, true, "unsure"),
    ] {
        let mut scene = Scene::new();
        let mut wait = scene.on_socket(0, "main;turn;poll", role, "192.0.2.7:80");
        wait.socket = wait.socket.map(|it| Socket { is_ready, is_among_others, ..it });
        scene.each_second(wait, 0..900);
        scene.assert("turn", verdict, "");
    }
}

#[test]
fn a_runtimes_rule_hides_no_socket_that_awaits_an_answer() {
    for (role, verdict) in [(SocketRole::Asking, "stall"), (SocketRole::Owing, "idle")] {
        let mut scene = Scene::new();
        let wait = scene.on_socket(0, "main;uv__io_poll;poll", role, "192.0.2.7:80");
        scene.each_second(wait, 0..900);
        scene.assert("main", verdict, "");
    }
}

#[test]
fn any_wait_away_from_a_workers_home_is_a_stall() {
    for call in ["pthread_cond_wait", "nanosleep", "__wait4", "read", "poll", "pthread_join"] {
        for mut scene in [with_worker(), with_loop()] {
            let wait = scene.timed(0, &format!("worker;handle;query;{call}"));
            scene.each_second(wait, 500..900);
            scene.assert("query", "stall", "inside a job");
            assert!(
                scene.sites("next_job").iter().chain(&scene.sites("turn")).all(|it| it.is_idle)
            );
        }
    }
}

#[test]
fn a_job_that_hangs_is_a_stall() {
    let mut scene = Scene::new();
    let wait = scene.woken(0, NEXT_JOB, 7);
    (0..3).for_each(|second| scene.once(wait, second * 1000..second * 1000 + 900));
    scene.forever(0, "worker;handle;query;pthread_cond_wait", 3000);
    scene.assert("query", "stall", "next_job");
}

#[test]
fn a_thread_that_is_never_at_home_is_judged_by_its_siblings() {
    let mut scene = Scene::new();
    scene.forever(0, "start;worker;pthread_cond_wait", 0);
    scene.forever(1, "start;worker;handle;pthread_cond_wait", 0);
    scene.forever(2, "start;logger;next_line;pthread_cond_wait", 0);
    scene.assert("worker", "idle", "nothing came");
    scene.assert("handle", "stall", "threads that have none wait in worker");
    scene.assert("next_line", "idle", "");
}

#[test]
fn a_read_from_one_client_is_a_stall_only_where_it_blocks_a_loop() {
    for (mut scene, verdict) in [(with_loop(), "stall"), (with_worker(), "idle")] {
        let wait = scene.on_socket(0, "worker;serve;request;recv", SocketRole::Accepted, "");
        scene.each_second(wait, 500..900);
        scene.assert("request", verdict, "");
        assert!(scene.sites("next_job").iter().all(|it| it.is_idle));
    }
}

#[test]
fn waiters_that_wake_each_other_are_at_a_pool() {
    let mut scene = with_worker();
    for thread in 1..4 {
        let wait = scene.woken(thread, "handler;borrow;pthread_cond_wait", 1 + thread % 3);
        scene.each_second(wait, 0..600);
    }
    scene.assert("borrow", "stall", "pool");
    scene.assert("next_job", "idle", "between jobs");
}

#[test]
fn a_sleep_is_idle_only_as_a_threads_one_habit() {
    let mut scene = Scene::new();
    for (thread, frames, times) in [
        (0, "flush;nanosleep", 0..900),
        (1, "worker;fast;nanosleep", 0..100),
        (1, "worker;slow;nanosleep", 100..900),
        (2, "poller;nanosleep", 0..500),
        (2, "poller;retry;nanosleep", 500..900),
    ] {
        let wait = scene.timed(thread, frames);
        scene.each_second(wait, times);
    }
    let wait = scene.timed(3, "main;nanosleep");
    scene.once(wait, 0..9000);
    scene.assert("flush", "idle", "own timer");
    scene.assert("fast", "unsure", "slow");
    scene.assert("slow", "unsure", "fast");
    scene.assert("poller", "idle", "own timer");
    scene.assert("retry", "stall", "poller");
    scene.assert("main", "unsure", "");
}

#[test]
fn a_thread_for_one_request_is_not_idle_at_its_outermost_wait() {
    let mut scene = Scene::new();
    scene.forever(0, "main;pthread_join", 0);
    for thread in 1..7 {
        let wait = scene.woken(thread, "handle;pthread_cond_wait", 7);
        let start = u64::from(thread) * 1000;
        scene.once(wait, start..start + 200);
        scene.once(wait, start + 200..start + 400);
    }
    scene.assert("handle", "unsure", "");
    scene.assert("main", "idle", "own time is shown");
}

#[test]
fn a_pools_wait_is_not_inside_the_loop_that_it_ran_as_a_job() {
    for (pool, verdict) in [("worker", "unsure"), ("tokio::pool", "idle")] {
        let mut scene = Scene::new();
        let waits = [
            (scene.on_socket(0, &format!("{pool};job;poll"), SocketRole::Listening, ""), 0..500),
            (scene.woken(0, &format!("{pool};pthread_cond_wait"), 7), 500..900),
        ];
        waits.into_iter().for_each(|(wait, times)| scene.each_second(wait, times));
        scene.assert(pool, verdict, "");
    }
}

#[test]
fn an_agents_group_of_short_lived_threads_is_not_taken_for_one_thread() {
    let mut scene = with_loop();
    scene.chunk.threads[0].is_group = true;
    let wait = scene.woken(0, NEXT_JOB, 0);
    scene.each_second(wait, 500..900);
    scene.assert("next_job", "unsure", "nothing shows");
}

#[test]
fn a_pipe_is_idle_only_if_nothing_ever_comes() {
    let mut scene = Scene::new();
    let wait = scene.woken(0, "consume;read", 7);
    scene.each_second(wait, 0..900);
    scene.forever(1, "watch;read", 0);
    scene.assert("consume", "unsure", "");
    scene.assert("watch", "idle", "nothing came");
}

#[test]
fn a_stall_is_followed_through_the_threads_that_it_waits_for() {
    let mut scene = Scene::new();
    let waits = [
        scene.woken(0, "pay;pthread_mutex_lock", 1),
        scene.woken(1, "hold;pthread_cond_wait", 2),
        scene.timed(2, "supply;nanosleep"),
        scene.timed(3, "bystander;nanosleep"),
    ];
    waits.into_iter().for_each(|wait| scene.each_second(wait, 0..800));
    scene.assert("hold", "stall", "leads to it");
    scene.assert("supply", "stall", "leads to it");
    scene.assert("bystander", "idle", "");
}

#[test]
fn one_sleep_among_many_is_a_stall_if_it_holds_another_thread_up() {
    let mut scene = Scene::new();
    let (sleep, stall) =
        (scene.timed(1, "tick;nanosleep"), scene.woken(0, "pthread_mutex_lock", 1));
    scene.each_second(sleep, 0..900);
    scene.once(stall, 3000..3900);
    let stalls = Stalls::of(&scene.profile(Filter::default()));
    let ticks = |groups: &[crate::views::stalls::StallGroup]| {
        groups.iter().find(|it| it.place == "tick").map(|it| it.figures.count)
    };
    assert_eq!((ticks(&stalls.stalls), ticks(&stalls.idle)), (Some(1), Some(9)));
}

#[test]
fn a_stack_that_is_cut_short_is_no_outer_place() {
    let mut scene = with_worker();
    let wait = scene.woken(0, "…;deep;pthread_cond_wait", 7);
    scene.each_second(wait, 500..900);
    scene.assert("next_job", "idle", "");
    scene.assert("deep", "unsure", "");
}

#[test]
fn sums_count_by_their_weights_and_are_never_among_the_longest_if_borrowed() {
    let mut scene = Scene::new();
    let sum = |wait| Wait {
        length_ns: 5 * MS,
        span_ns: END,
        sampled_weight_ns: END / 2,
        borrowed_ns: END / 2,
        ..wait
    };
    let waits = [scene.woken(0, NEXT_JOB, 7), scene.timed(0, "worker;handle;query;nanosleep")];
    scene.chunk.waits.extend(waits.map(sum));
    scene.assert("next_job", "idle", "between jobs");
    scene.assert("query", "stall", "inside a job");
    assert!(Stalls::of(&scene.profile(Filter::default())).longest.is_empty());
}

#[test]
fn backends_have_a_row_each_and_a_crowd_has_one() {
    let peers = |role, count: u64| {
        let mut scene = Scene::new();
        for at in 0..count {
            let wait = scene.on_socket(0, "talk;recv", role, &format!("[::1]:{at}"));
            scene.once(wait, at * 100..at * 100 + 90);
        }
        let mut peers: Vec<_> = scene.sites("talk").iter().map(|it| it.peer.clone()).collect();
        peers.sort();
        peers.into_iter().map(Option::unwrap_or_default).collect::<Vec<_>>()
    };
    assert_eq!(peers(SocketRole::Asking, 2), ["[::1]:0", "[::1]:1"]);
    assert_eq!(peers(SocketRole::Asking, 90), [""]);
    assert_eq!(peers(SocketRole::Accepted, 1), ["[::1]:0"]);
    assert_eq!(peers(SocketRole::Accepted, 2), [""]);
}

#[test]
fn a_capture_without_sockets_says_so_and_hides_no_wait_that_the_network_ended() {
    let mut scene = Scene::new();
    scene.chunk.recording.iter_mut().for_each(|it| it.has_sockets = false);
    let wait = scene.interrupted(0, "main;fetch;poll", "sock_def_readable");
    scene.each_second(wait, 0..900);
    scene.assert("fetch", "unsure", "which socket");
    let stalls = Stalls::of(&scene.profile(Filter::default()));
    assert_eq!(stalls.notes.len(), 1);
    let [ended_by, woken_by] = [&stalls.stalls[0].ended_by, &stalls.stalls[0].woken_by];
    assert_eq!([ended_by.as_deref(), woken_by.as_deref()], [Some("[network]"), Some("[irq]")]);
}

fn any_scene() -> impl Strategy<Value = Vec<(u32, String, u32, u64, u64)>> {
    let frames =
        "(…;)?([abc];){0,3}(poll|read|nanosleep|pthread_cond_wait|pthread_mutex_lock|__wait4)";
    prop::collection::vec((0..4u32, frames, 0..6u32, 0..9000u64, 1..1000u64), 0..40)
}

fn verdicts(
    waits: &[(u32, String, u32, u64, u64)],
    filter: Filter,
) -> Vec<(u32, u64, u64, String, bool)> {
    let mut scene = Scene::new();
    for (thread, frames, waker, start, length) in waits {
        let wait = match waker {
            5 => scene.timed(*thread, frames),
            _ => scene.woken(*thread, frames, *waker),
        };
        scene.once(wait, *start..start + length);
    }
    let profile = scene.profile(filter);
    let verdict = |it: crate::model::ClassifiedWait| {
        assert!(!it.site.reason.is_empty());
        assert!(!(it.site.kind.is_lock() && it.site.is_idle));
        (it.wait.thread, it.wait.start_ns, it.wait.length_ns, it.site.kind.name(), it.site.is_idle)
    };
    let mut verdicts: Vec<_> = profile.waits().map(verdict).collect();
    verdicts.sort();
    verdicts
}

proptest! {
    #[test]
    fn no_verdict_depends_on_the_order_of_the_rows_or_on_a_filter(waits in any_scene()) {
        let all = verdicts(&waits, Filter::default());
        let reversed: Vec<_> = waits.iter().rev().cloned().collect();
        prop_assert_eq!(&all, &verdicts(&reversed, Filter::default()));
        let long = verdicts(&waits, Filter { min_wait_ns: 500 * MS, ..Filter::default() });
        prop_assert!(long.iter().all(|it| all.contains(it)));
    }
}
