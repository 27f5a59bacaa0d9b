use super::{copy_source, line_of};
use hotwait_test_macros::parallel_test;
use hotwait_tests::{Lab, number};

#[parallel_test]
fn procedures_read_as_in_the_source_and_have_lines() {
    let lab = Lab::default();
    let text = copy_source(&lab, "heat.f90");
    lab.run("gfortran -O2 -g -fno-inline -fno-optimize-sibling-calls -o heat heat.f90").ok();
    let recorded = lab.record("-- ./heat");
    recorded.folded("cpu").assert_share(95, "^ heat _start .. main heat solve plate::relax");
    let first = &recorded.json("lines")["lines"][0];
    assert_eq!(number(&first["line"]), line_of(&text, "! relaxes") as u64);
    assert_eq!(first["function"], "plate::relax");
}
