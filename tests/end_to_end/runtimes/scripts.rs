//! What the tests of Ruby, PHP and Perl have in common: each has a shop with the same scenarios.

use super::{copy_source, line_of, places};
use hotwait_test_macros::parallel_test;
use hotwait_tests::{Folded, Lab, Recorded, runtime, source};

pub struct Shop {
    pub language: &'static str,
    pub file: &'static str,
    /// The names of the outermost frame, and of the methods of `Shop`, less their own.
    pub main: &'static str,
    pub methods: &'static str,
    pub add_up: &'static str,
    /// The native function that `pack` spends its time in, and that nothing else calls.
    pub packs: &'static str,
    /// The frames from `sort`, through native code, back into the program.
    pub called_back: &'static str,
}

/// `folder` is as `ruby-3.4`.
pub fn condas(folder: &str) -> String {
    let program = folder.split('-').next().unwrap();
    runtime(folder).join("bin").join(program).to_str().unwrap().to_owned()
}

pub fn debian_13s(program: &str) -> String {
    let script = source("tests/end_to_end/runtimes/programs/with_usr.sh");
    format!("unshare -m sh {} {}/usr {program}", script.display(), runtime("debian-13").display())
}

impl Shop {
    pub fn lab(&self) -> (Lab, String) {
        let lab = Lab::default();
        let text = copy_source(&lab, self.file);
        (lab, text)
    }

    pub fn record<'a>(&self, lab: &'a Lab, command: &str, scenario: &str) -> Recorded<'a> {
        let recorded = lab.record(&format!("-- {command} {} {scenario}", self.file));
        assert!(!recorded.run.stderr.contains("native frames"), "{:#?}", recorded.run);
        recorded
    }

    pub fn cpu(&self, command: &str, scenario: &str) -> Folded {
        self.record(&self.lab().0, command, scenario).folded("cpu")
    }

    pub fn assert_interleaved(&self, command: &str, unwind: &str) {
        let Self { file, main, methods, add_up, packs, called_back, .. } = self;
        let (lab, text) = self.lab();
        let recorded = lab.record(&format!("--unwind {unwind} -- {command} {file} mixed 0.5"));
        let mixed = format!("{methods}mixed~({file}:*)");
        recorded
            .folded("cpu")
            .only(packs)
            .assert_share(100, &format!("{mixed} {methods}pack~({file}:*) .. {packs}"));
        let cpu = recorded.folded("cpu").only(&mixed);
        cpu.assert_share(99, &format!("^ * * __libc_start_main* .. {main}~({file}:*) {mixed}"));
        let adds = format!("{mixed} {add_up}~({file}:{})", line_of(&text, "# adds"));
        cpu.only("*add_up~(*").assert_share(97, &adds);
        let sorts = format!("{methods}sort~({file}:{}) {called_back}", line_of(&text, "# sorts"));
        cpu.only("Größe*").assert_share(97, &sorts);
        let nap = format!("{methods}nap ({file}:{})", line_of(&text, "# naps"));
        let naps = format!("{mixed} {} .. [wait:sleep]", nap.replace(' ', "~"));
        recorded.folded("off-cpu --wait sleep").assert_share(99, &naps);
        assert!(places(&recorded).contains(&nap), "{:?}", places(&recorded));
    }

    pub fn assert_jit_code_is_unwound(&self, command: &str) {
        let Self { file, main, methods, add_up, packs, called_back, .. } = self;
        let (lab, text) = self.lab();
        let cpu = self.record(&lab, command, "mixed 0.7").folded("cpu");
        let root = format!("^ * * __libc_start_main* .. {main}~({file}:*) {methods}mixed~(*");
        cpu.only("*add_up~(*").assert_share(98, &format!("{root} {add_up}~({file}*"));
        cpu.only(packs).assert_share(100, &format!("{root} {methods}pack~(* .. {packs}"));
        cpu.only("*sort~(*").assert_share(80, &format!("{root} {methods}sort~(* {called_back}"));
        // It has the line that runs, or none: never that of an earlier call.
        let adds = cpu.only("*add_up~(*");
        let (without, at_line) = (
            format!("{add_up}~({file})"),
            format!("{add_up}~({file}:{})", line_of(&text, "# adds")),
        );
        assert!(
            100 * (adds.weight(&without) + adds.weight(&at_line)) >= 97 * adds.total(),
            "{adds}"
        );
        cpu.only("*mixed~(*").assert_share(99, &root);
    }

    pub fn assert_new_code_has_its_own_names(&self, command: &str) {
        let cpu = self.cpu(command, "generated 0.5");
        cpu.only("*add_up~(*").assert_share(100, "*via_add_up_* *add_up~(*");
        cpu.only(self.packs).assert_share(100, "*via_pack_* *pack~(*");
    }

    pub fn assert_forks_keep_their_names(&self, command: &str) {
        let cpu = self.cpu(command, "forks 0.5");
        let forks =
            format!("__libc_start_main* .. {}forks~({}:*) .. *add_up~(*", self.methods, self.file);
        cpu.only("*add_up~(*").assert_share(98, &forks);
    }

    pub fn assert_deep_recursion_keeps_its_leaf(&self, command: &str) {
        let cpu = self.cpu(command, "deep 0.3");
        cpu.only("*hog~(*")
            .assert_share(100, "^ * [incomplete:~too~deep] *dive~(* .. *dive~(* *hog~(*");
    }

    pub fn assert_waiting_process_is_read(&self, command: &str) {
        let Self { language, file, main, methods, .. } = self;
        let (lab, text) = self.lab();
        let mut shop = lab.start(&format!("{command} {file} stuck 0"));
        shop.await_line("ready");
        let doctor = lab.run(&format!("hotwait doctor -p {}", shop.pid())).ok();
        assert!(doctor.stdout.contains(&format!("{language} frames")), "{doctor:#?}");
        let waits = lab.record(&format!("-p {} -d 0.3", shop.pid())).folded("off-cpu");
        let stuck = format!("{main}~(* {methods}stuck~({file}:{})", line_of(&text, "# reads"));
        waits.assert_share(99, &format!("__libc_start_main* .. {stuck} .. [wait:*]"));
    }
}

#[parallel_test]
fn a_process_that_becomes_another_interpreter_has_that_ones_frames() {
    let lab = Lab::default();
    copy_source(&lab, "shop.rb");
    std::fs::write(
        lab.path("first.pl"),
        "sleep 1; 1 for 1 .. 5e6; exec qw(/usr/bin/ruby shop.rb mixed 0.4)",
    )
    .unwrap();
    let recorded = lab.record("-- /usr/bin/perl first.pl");
    assert!(!recorded.run.stderr.contains("native frames"), "{:#?}", recorded.run);
    let cpu = recorded.folded("cpu");
    cpu.only("Perl_pp_iter").assert_share(90, "<main>~(first.pl:1)");
    cpu.only("deflate").assert_share(100, "Shop#mixed~(shop.rb:*) Shop#pack~(*");
}

#[parallel_test]
fn a_host_and_an_agent_have_the_frames_of_containers_with_their_own_users() {
    let lab = Lab::default();
    let shops = [
        ("/usr/bin/ruby", "shop.rb"),
        ("/usr/bin/php8.2", "shop.php"),
        ("/usr/bin/perl", "shop.pl"),
    ];
    let start = shops.map(|(program, file)| {
        copy_source(&lab, file);
        format!("unshare -Urpfm --kill-child {program} {file} mixed 600 &")
    });
    let script =
        "hotwait agent --dir kept --interval 1s --metrics 0 --cpu-budget 100% -F 199 & agent=$!
        hotwait record -F 199 -d 2
        kill -INT $agent; wait $agent";
    lab.isolated(&format!("{}\n{script}", start.join("\n"))).ok();
    for (capture, (_, file)) in
        ["kept", "profile.hotwait"].iter().flat_map(|it| shops.map(|shop| (it, shop)))
    {
        let folded = |view| {
            let report =
                lab.run(&format!("hotwait report {capture} --format folded --view {view}"));
            Folded::parse(&report.ok().stdout).only(&format!("*mixed~({file}:*)"))
        };
        folded("cpu").assert_share(10, &format!("__libc_start_main* .. *add_up~({file}:*)"));
        folded("off-cpu --wait sleep").assert_share(95, &format!("*nap~({file}:*)"));
    }
}
