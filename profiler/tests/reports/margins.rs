//! An estimate has its margin, and what lies inside that is not announced.

use crate::built::{Built, MS, SECOND, borrowing};
use crate::{Workdir, named};
use hotwait_capture::schema::Wait;

/// One site, of which `pay` has 6 s and `refund` 2 s.
fn split_site(is_runnable: bool) -> Built {
    let mut built = Built::new();
    let thread = built.process("shop");
    for (frames, ns) in [("main;pay", 600 * MS), ("main;refund", 200 * MS)] {
        let wait = Wait { is_runnable, ..built.stall(thread, frames) };
        built.repeat(borrowing(wait, ns), 0..10 * SECOND, SECOND);
    }
    built
}

#[test]
fn a_sampled_wait_counts_for_all_that_it_stands_for() {
    let mut built = Built::new();
    let thread = built.process("shop");
    let (pay, refund) = (built.stall(thread, "main;pay"), built.stall(thread, "main;refund"));
    built.repeat(Wait { length_ns: 5_000, sampled_weight_ns: MS, ..pay }, 0..SECOND, 10 * MS);
    built.0.waits.push(Wait { start_ns: SECOND, length_ns: 80 * MS, ..pay });
    built.0.waits.push(Wait { start_ns: 2 * SECOND, length_ns: 70 * MS, ..refund });
    let workdir = built.in_workdir();
    let stalls = &workdir.json("report --view stalls")["stalls"];
    let figures = ["wait_us", "margin_us", "count", "p99_us", "max_us"];
    assert_eq!(figures.map(|it| &stalls[0][it]), [180_000, 19_551, 20_001, 5, 80_000]);
    assert_eq!(figures.map(|it| &stalls[1][it]), [70_000, 0, 1, 70_000, 70_000]);
    assert_eq!([&stalls[0]["is_estimate"], &stalls[1]["is_estimate"]], [true, false]);
    for view in ["", "--view stalls", "--view locks"] {
        let text = workdir.text(&format!("report {view}"));
        assert!(text.contains("180 ±20 ms") && text.contains(" 70.0 ms"), "{text}");
        assert!(text.contains("40.0% of stalled time is estimated"), "{text}");
    }
}

#[test]
fn only_the_split_of_a_site_is_in_doubt() {
    let mut built = split_site(false);
    built.0.waits[0].longest_ns = 3 * MS;
    let workdir = built.in_workdir();
    let stalls = &workdir.json("report --view stalls")["stalls"];
    // 1.96 √(0.25² (3.6 + 0.5) + 0.75² (0.4 + 0.5)) seconds
    assert_eq!([&stalls[0]["margin_us"], &stalls[1]["margin_us"]], [1_711_496; 2]);
    assert_eq!(stalls[0]["max_us"], 3_000);
    // Two recordings' sites are unrelated, even where their numbers are equal.
    let merged = workdir.json("report profile.hotwait profile.hotwait --view stalls");
    assert_eq!(merged["stalls"][0]["margin_us"], 2_420_421);

    let workdir = split_site(true).in_workdir();
    let margin = |filter| {
        let view = workdir.json(&format!("report --view runqueue {filter}"));
        view["waiters"][0]["margin_us"].as_u64().unwrap()
    };
    assert_eq!(["", "--to 5s", "--focus pay"].map(margin), [0, 0, 1_711_496]);
    assert!((5_000..10_000).contains(&margin("--to 4.5s")));
}

#[test]
fn places_of_waits_for_a_cpu_that_lie_inside_their_margins_are_one_row() {
    for (is_runnable, rows) in [(true, 3), (false, 5)] {
        let mut built = split_site(is_runnable);
        let thread = built.0.waits[0].thread;
        for frames in ["main;log", "main;parse", "main;sign"] {
            let wait = Wait { is_runnable, ..built.stall(thread, frames) };
            built.repeat(borrowing(wait, 100 * MS), 0..SECOND, SECOND);
        }
        let view = built.in_workdir().json("report --view stalls");
        let stalls = view["stalls"].as_array().unwrap();
        assert_eq!(stalls.len(), rows, "{view}");
        assert_eq!(stalls.iter().map(|it| it["wait_us"].as_u64().unwrap()).sum::<u64>(), 8_300_000);
        assert_eq!(stalls[2]["place"] == "[other places]", is_runnable);
    }
}

#[test]
fn a_sum_lies_beside_the_known_waits_of_its_thread_and_never_on_them() {
    let mut built = Built::new();
    let thread = built.process("shop");
    let (pay, refund) = (built.stall(thread, "main;pay"), built.stall(thread, "main;refund"));
    built.repeat(borrowing(pay, 400 * MS), 0..SECOND, SECOND);
    built.0.waits.push(Wait { start_ns: 250 * MS, length_ns: 500 * MS, ..refund });
    let workdir = built.in_workdir();
    let view = workdir.json("report --view timeline --step 250ms --to 1s");
    let stalled_ms =
        [0, 1, 2, 3].map(|at| view["timeline"][at]["stalled_us"].as_u64().unwrap() / 1000);
    assert_eq!(stalled_ms, [200, 250, 250, 200]);
    let inside = workdir.text("report --view off-cpu --format folded --from 0.3s --to 0.7s");
    assert!(inside.contains("refund") && !inside.contains("pay"), "{inside}");
}

#[test]
fn a_difference_is_noise_only_where_it_was_estimated() {
    let (workdir, mut built) = (Workdir::new(), split_site(false));
    built.save(&workdir, "before");
    built.0.waits[0].sampled_weight_ns += 50 * MS;
    built.save(&workdir, "after");
    let diff = workdir.json("diff before after --view off-cpu");
    assert_eq!(diff["total"]["noise"], 0);
    assert_eq!(diff["total"]["is_noise"], false);
    assert_eq!(named(&diff["functions"], "pay")["is_noise"], true);
    assert_eq!(diff["call_sites"][0]["is_noise"], true);
}

/// Whether the overview, its next command and the timeline announce one.
fn has_spike(add: impl Fn(&mut Built, Wait)) -> bool {
    let mut built = Built::new();
    let thread = built.process("shop");
    let wait = built.stall(thread, "main;pay");
    add(&mut built, wait);
    let workdir = built.in_workdir();
    let overview = workdir.text("report");
    let found = [
        overview.contains("worst at"),
        overview.contains("--from"),
        workdir.text("report --view timeline").contains("worst at"),
        workdir.json("report --view timeline")["spike"].is_object(),
    ];
    assert_eq!(found, [found[0]; 4], "{overview}");
    found[0]
}

#[test]
fn a_spike_must_stand_out_from_the_noise_and_from_the_loads_rhythm() {
    let steady = |built: &mut Built, wait| {
        built.repeat(Wait { length_ns: 3 * MS, ..wait }, 0..10 * SECOND, 17 * MS)
    };
    assert!(!has_spike(steady));
    assert!(!has_spike(|built, wait| {
        built.repeat(Wait { length_ns: 200 * MS, ..wait }, 0..10 * SECOND, SECOND)
    }));
    assert!(!has_spike(|built, wait| {
        let sampled = Wait { length_ns: MS, sampled_weight_ns: SECOND, ..wait };
        built.repeat(sampled, 4 * SECOND..4 * SECOND + 30 * MS, 10 * MS)
    }));
    assert!(has_spike(|built, wait| {
        steady(built, wait);
        built.0.waits.push(Wait { start_ns: 4 * SECOND, length_ns: 600 * MS, ..wait });
    }));
    assert!(has_spike(|built, wait| {
        steady(built, wait);
        built.repeat(borrowing(wait, 3 * SECOND), 4 * SECOND..5 * SECOND, SECOND);
    }));
}

#[test]
fn sampled_waits_fill_what_the_exact_total_leaves_unless_that_is_far_off() {
    // Each is blocked for ten seconds, of which one wait takes nine.
    for (samples, expected_ms) in [(110, 1000), (90, 1000), (30, 300)] {
        let mut built = Built::new();
        built.0.recording.as_mut().unwrap().instant_period_ns = 10 * MS;
        let thread = built.process("shop");
        let (pay, refund) = (built.stall(thread, "main;pay"), built.stall(thread, "main;refund"));
        let short = Wait { length_ns: MS / 2, sampled_weight_ns: 10 * MS, ..pay };
        built.repeat(short, 0..samples * MS, MS);
        built.0.waits.push(Wait { start_ns: SECOND, length_ns: 9 * SECOND, ..refund });
        let stalls = &built.in_workdir().json("report --view stalls")["stalls"];
        assert_eq!([0, 1].map(|row| &stalls[row]["wait_us"]), [9_000_000, expected_ms * 1000]);
    }
}
