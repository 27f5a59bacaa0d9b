//! The `lines` view, and the source that it quotes.

use hotwait_test_macros::parallel_test;
use hotwait_tests::{Lab, list, number};

const PROGRAM: &str = "static volatile unsigned state;
static inline void stir(void) {
    for (int i = 0; i < 1000; i++) state = state * 5 + 1; /* hot */
}
int main(void) {
    for (int i = 0; i < 400000; i++) stir();
}
";

#[parallel_test]
fn the_hot_line_leads_and_is_quoted_wherever_its_source_has_gone() {
    let lab = Lab::default();
    std::fs::write(lab.path("stir.c"), PROGRAM).unwrap();
    lab.shell("gcc -O2 -g -o stir stir.c").ok();
    let recorded = lab.record("-- ./stir");
    let view = recorded.json("lines");
    let first = &view["lines"][0];
    assert_eq!(first["file"], lab.path("stir.c").to_str().unwrap());
    assert_eq!((number(&first["line"]), &first["function"]), (3, &"stir".into()));
    assert!(number(&first["weight"]) * 10 > number(&view["total"]) * 9, "{view}");
    let in_main = list(&view["lines"]).iter().filter(|it| it["function"] == "main");
    let call = in_main.max_by_key(|it| number(&it["total"])).unwrap();
    assert!(call["line"] == 6 && number(&call["total"]) >= number(&first["weight"]), "{call}");

    let is_quoted = |flags: &str| {
        let text = recorded.report(&format!("--view lines --source {flags}")).stdout;
        assert_ne!(text.contains("/* hot */"), text.contains("with --source-dir"), "{text}");
        text.contains("/* hot */")
    };
    assert!(is_quoted(""));
    lab.shell("mkdir moved; mv stir.c moved").ok();
    assert!(!is_quoted("") && is_quoted("--source-dir moved"));
}

#[parallel_test]
fn a_cpp_template_has_its_name_and_line() {
    let lab = Lab::default();
    let program = "namespace mill { template <class T> struct Wheel {
        volatile T turns = 0;
        __attribute__((noipa)) void turn(int times) { while (times--) turns = turns + 1; }
    }; }
    int main() { mill::Wheel<long>().turn(200000000); }";
    std::fs::write(lab.path("mill.cpp"), program).unwrap();
    lab.shell("g++ -O2 -g -o mill mill.cpp").ok();
    let first = &lab.record("-- ./mill").json("lines")["lines"][0];
    assert_eq!(
        (number(&first["line"]), &first["function"]),
        (3, &"mill::Wheel<long>::turn(int)".into())
    );
}
