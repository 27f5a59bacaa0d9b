//! Containers: real ones under runc, and other runtimes' cgroups and state as they lay them out.

use hotwait_test_macros::{parallel_test, pinned_test};
use hotwait_tests::{Cgroup, Lab, hotwait, list, number, source};
use serde_json::{Value, json};

fn id(start: &str) -> String {
    format!("{start}{:0>width$}", std::process::id(), width = 64 - start.len())
}

fn write_json(lab: &Lab, path: &str, value: &Value) {
    std::fs::create_dir_all(lab.path(path).parent().unwrap()).unwrap();
    std::fs::write(lab.path(path), value.to_string()).unwrap();
}

/// Makes `state` stand for the host's /var/lib and /run.
const WITH_STATE: &str =
    "mkdir -p state/lib state/run; mount --bind state/lib /var/lib; mount --bind state/run /run";

/// A bundle in the folder `name`, whose cgroup nests under the test's, as Docker would call it.
fn bundle(lab: &Lab, name: &str, id: &str, arguments: &[&str], change: impl FnOnce(&mut Value)) {
    lab.shell(&format!("mkdir -p {name}/rootfs; cd {name}; runc spec")).ok();
    let path = format!("{name}/config.json");
    let mut config: Value =
        serde_json::from_slice(&std::fs::read(lab.path(&path)).unwrap()).unwrap();
    config["process"]["terminal"] = false.into();
    config["process"]["args"] = arguments.into();
    config["process"]["rlimits"] = json!([]);
    config["linux"]["cgroupsPath"] = format!("docker-{id}.scope").into();
    change(&mut config);
    write_json(lab, &path, &config);
    write_json(
        lab,
        &format!("state/lib/docker/containers/{id}/config.v2.json"),
        &json!({"Name": format!("/{name}")}),
    );
}

fn run(name: &str, id: &str) -> String {
    format!("runc --root runc-state run --no-new-keyring -b {name} {id} </dev/null")
}

/// An image whose /usr/bin/env, a path that the host has too, is stripped, with its debug file inside.
fn web(lab: &Lab, id: &str, arguments: &[&str]) -> String {
    bundle(lab, "web", id, arguments, |_| ());
    lab.shell(
        "mkdir -p image/usr/bin image/usr/lib/debug/usr/bin upper work; program=$(command -v busy-static)
        objcopy --only-keep-debug $program image/env.debug; ln -s /env.debug image/usr/lib/debug/usr/bin/
        objcopy -S --add-gnu-debuglink=image/env.debug $program image/usr/bin/env",
    )
    .ok();
    let overlay = "mount -t overlay none -o lowerdir=image,upperdir=upper,workdir=work web/rootfs";
    format!("unshare -m sh -c '{overlay} && exec {}'", run("web", id))
}

#[parallel_test]
fn a_wait_in_a_container_names_its_peer() {
    let (lab, id) = (Lab::default(), id("5a1e"));
    bundle(&lab, "shop", &id, &["/sockets", "each_family", "200"], |config| {
        config["root"]["readonly"] = false.into();
    });
    lab.shell("cp $(command -v sockets-static) shop/rootfs/sockets").ok();
    let script = format!("{WITH_STATE}; record --no-clock; {}; stop", run("shop", &id));
    let recorded = lab.recorded(lab.isolated(&script));
    let view = recorded.json("stalls --container shop");
    let on_loopback = |name| format!("127.0.0.1:{}", recorded.measured(name));
    for (place, peer) in [
        ("over_tcp", on_loopback("tcp_port")),
        ("over_udp", on_loopback("udp_port")),
        ("over_unix", "server.sock".to_owned()),
    ] {
        let is_named = |it: &Value| it["place"] == place && it["peer"] == peer;
        assert!(list(&view["stalls"]).iter().any(is_named), "{place} {peer}: {view:#}");
    }
}

#[parallel_test]
fn a_container_that_is_gone_has_its_own_files_names_and_its_name() {
    let (lab, id) = (Lab::default(), id("c0ffee"));
    let web = web(&lab, &id, &["/usr/bin/env", "inlining", "600"]);
    let recorded = lab.recorded(lab.isolated(&format!(
        "{WITH_STATE}; busy plain 60000 & record -F 997; {web}; stop; rm -r image"
    )));

    for filter in ["web", &id[..8], &format!("docker://{id}")] {
        let inside = recorded.folded(&format!("cpu --container {filter}"));
        inside.assert_none("^ busy");
        inside
            .only("^ env")
            .assert_share(95, "_start .. main inlining inner_inline_[i] compute_[i]");
    }
    let by_container = recorded.folded("cpu --by container");
    by_container.only("inlining").assert_share(100, "^ web env");
    by_container.only("plain").assert_none("^ web");
    let modules = recorded.json("modules --comm env");
    let is_inside = |it: &&Value| it["origin"] == "container" && it["verdict"] == "used";
    let used = list(&modules["modules"][0]["candidates"]).iter().find(is_inside);
    assert_eq!(
        used.map(|it| &it["place"]),
        Some(&"/usr/lib/debug/usr/bin/env.debug".into()),
        "{modules}"
    );
    recorded.report("--view cpu --container nginx").assert(0, &["no thread passes", "web"]);
}

#[test]
fn a_container_is_a_target_through_a_restart_and_its_pids_are_ours() {
    let (lab, id) = (Lab::default(), id("c0ffee"));
    let first = web(&lab, &id, &["/usr/bin/env", "plain", "60000"]);
    let runc = "runc --root runc-state";
    let recorded = lab.recorded(lab.isolated(&format!(
        "{WITH_STATE}; busy plain 60000 &
        {first} & await sh -c '{runc} state {id} 2>/dev/null | grep -q running'; container=$!
        echo pid=$({runc} state {id} | grep '\"pid' | tr -dc 0-9)
        record -F 997 --container web
        {runc} exec {id} /usr/bin/env callback 200 </dev/null
        {runc} kill {id} KILL; wait $container || true
        sed -i 's/\"plain\",\"60000\"/\"split\",\"1000\"/' web/config.json; {first}
        stop"
    )));
    recorded.run.assert(0, &["Recording container web"]);
    let cpu = recorded.folded("cpu");
    cpu.assert_none("^ busy");
    for path in ["plain leaf", "callback .. order", "split major"] {
        assert!(cpu.weight(&format!("^ env _start .. main {path}")) > 100, "{path}: {cpu}");
    }
    recorded
        .folded(&format!("cpu --pid {}", recorded.measured("pid")))
        .assert_share(95, "main plain leaf");
}

#[parallel_test]
fn pods_units_and_names_that_fit_several() {
    let lab = Lab::default();
    let cgroup = Cgroup::new(None);
    let member = |start: &str, namespace: &str, name: &str| {
        let notes = json!({"io.kubernetes.cri.sandbox-namespace": namespace, "io.kubernetes.cri.sandbox-name": "cart", "io.kubernetes.cri.container-name": name});
        write_json(
            &lab,
            &format!(
                "state/run/containerd/io.containerd.runtime.v2.task/k8s.io/{}/config.json",
                id(start)
            ),
            &json!({"annotations": notes}),
        );
        format!(
            "kubepods.slice/kubepods-pod{:0>36}.slice/cri-containerd-{}.scope",
            namespace.len(),
            id(start)
        )
    };
    let [app, other] = [member("abc1", "shop", "hw-app"), member("abc2", "staging", "hw-app")]
        .map(|it| cgroup.child(&it));
    let later = cgroup.folder.join(member("def3", "shop", "hw-sidecar"));
    let unit = cgroup.child("system.slice/hw-test.service");
    let refused = |flags: &str| lab.isolated(&format!("{WITH_STATE}; hotwait record -d 1 {flags}"));
    refused("--container abc").assert(
        2,
        &[
            "more than one container",
            "abc100000000  shop/cart/hw-app",
            "abc200000000  staging/cart/hw-app",
        ],
    );
    refused("--container hw-app").assert(2, &["more than one container"]);
    refused("--pod cart").assert(2, &["more than one pod", "shop/cart", "staging/cart"]);
    refused("--pod shop/basket").assert(125, &["no running pod", "shop/cart"]);
    refused("--container hw-none").assert(125, &["no running container", "shop/cart/hw-app"]);
    refused("--cgroup /hw-none").assert(125, &["no cgroup /hw-none"]);
    refused("--pod shop/cart --comm app").assert(2, &["cannot be used with"]);

    let work = [(&app, "plain"), (&other, "callback"), (&later, "split"), (&unit, "inlining")];
    let work = work
        .map(|(folder, scenario)| Cgroup::running(folder, &format!("busy {scenario} 150")))
        .join("; ");
    let record = |flags: &str| {
        let later = later.display();
        lab.recorded(lab.isolated(&format!(
            "{WITH_STATE}; record -F 997 {flags}; mkdir '{later}'; {work}; rmdir '{later}'; stop"
        )))
    };
    let pod = record("--pod shop/cart").folded("cpu --by container");
    pod.assert_share(30, "^ shop/cart/hw-app busy .. plain");
    pod.assert_share(30, "^ shop/cart/hw-sidecar busy .. split");
    pod.assert_share(100, "^ shop/cart/*");
    record("--container hw-test.service")
        .folded("cpu --by container")
        .assert_share(90, "^ hw-test.service busy .. inlining");
    let all = record("");
    all.folded("cpu --pod staging/cart").assert_share(90, "callback");
    lab.run("hotwait report --container abc")
        .assert(2, &["more than one container", "staging/cart/hw-app"]);
}

#[test]
fn hotwait_records_from_a_container_with_the_manifests_capabilities() {
    let lab = Lab::default();
    let (own_id, web_id) = (id("407"), id("c0ffee"));
    let manifest = std::fs::read_to_string(source("deploy/kubernetes.yaml")).unwrap();
    let added = manifest
        .split_once("add:")
        .unwrap()
        .1
        .lines()
        .skip(1)
        .map_while(|line| line.trim().strip_prefix("- "));
    let capabilities: Vec<String> =
        added.map(|line| format!("CAP_{}", line.split(' ').next().unwrap())).collect();
    assert!(!capabilities.is_empty() && !capabilities.contains(&"CAP_SYS_ADMIN".to_owned()));
    let arguments = [
        "/hotwait",
        "record",
        "-F",
        "997",
        "--container",
        "web",
        "-d",
        "1s",
        "-o",
        "/out/profile.hotwait",
    ];
    bundle(&lab, "recorder", &own_id, &arguments, |config| {
        config["process"]["capabilities"] =
            json!({"bounding": capabilities, "effective": capabilities, "permitted": capabilities});
        config["linux"]["namespaces"].as_array_mut().unwrap().retain(|it| it["type"] != "pid");
        let bind = |from: &std::path::Path, to: &str, access: &str| json!({"source": from, "destination": to, "options": ["bind", access]});
        let mounts = config["mounts"].as_array_mut().unwrap();
        mounts.extend(["/lib", "/lib64"].map(|it| bind(it.as_ref(), it, "ro")));
        mounts.extend([bind(&hotwait(), "/hotwait", "ro"), bind(&lab.path(""), "/out", "rw")]);
    });
    let web = web(&lab, &web_id, &["/usr/bin/env", "inlining", "60000"]);
    let runc = "runc --root runc-state";
    let recorded = lab.recorded(lab.isolated(&format!(
        "{WITH_STATE}; sed -i 's/\"uid\":0/\"uid\":1234/' web/config.json
        {web} & await sh -c '{runc} state {web_id} 2>/dev/null | grep -q running'
        {} || status=$?; {runc} kill {web_id} KILL; wait; exit ${{status:-0}}",
        run("recorder", &own_id)
    )));
    assert_eq!(recorded.run.warnings(), 0, "{:#?}", recorded.run);
    recorded
        .folded("cpu --by container")
        .assert_share(95, "^ web env _start .. main inlining inner_inline_[i]");
    assert!(number(&recorded.json("summary")["samples"]["total"]) > 300);
}

#[pinned_test]
fn a_thread_that_moves_has_its_time_shared_out_and_a_unit_holds_those_inside_it() {
    let lab = Lab::default();
    let cgroup = Cgroup::new(None);
    let [first, second] =
        ["first.service", "outer.service/second.service"].map(|path| cgroup.child(path));
    let mut mover = lab.start("lives stages 300");
    Cgroup::move_into(&first, mover.pid());
    let recorder = lab.start_recording(&format!("-p {}", mover.pid()));
    for (stage, folder) in [&first, &second, &second].into_iter().enumerate() {
        mover.await_line(&format!("ready{stage}"));
        Cgroup::move_into(folder, mover.pid());
        mover.send_line();
    }
    mover.finish().ok();
    let recorded = lab.recorded(recorder.finish());
    for (unit, cpu_us) in
        [("first.service", 300_000), ("second.service", 600_000), ("outer.service", 600_000)]
    {
        let found = [("summary", "threads"), ("processes", "processes")].map(|(view, list)| {
            number(&recorded.json(&format!("{view} --container {unit}"))[list][0]["cpu_us"])
        });
        found.into_iter().for_each(|found| recorded.assert_ran(unit, found, cpu_us, 8));
    }
}
