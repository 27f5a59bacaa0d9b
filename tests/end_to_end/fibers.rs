//! A fiber's entry is a root.

use hotwait_test_macros::parallel_test;
use hotwait_tests::Lab;

#[parallel_test]
fn of_glibc_boost_and_a_null_return_address() {
    let lab = Lab::default();
    for (program, unwind) in [("fibers", "auto"), ("fibers", "user"), ("fibers-static", "auto")] {
        let cpu = lab.record(&format!("-F 299 --unwind {unwind} -- {program}")).folded("cpu");
        for path in ["__start_context by_ucontext", "make_fcontext .. by_boost", "by_hand"] {
            let first = path.rsplit(' ').next().unwrap();
            let inside = cpu.only(&format!("{first} leaf"));
            inside.assert_share(100, &format!("^ {program} {path} leaf"));
        }
    }
}
