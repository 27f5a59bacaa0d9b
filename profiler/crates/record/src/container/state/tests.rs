use super::*;
use serde_json::json;

const ID: &str = "5f1e0123456789abcdef0123456789abcdef0123456789abcdef0123456789ab";
const UID: &str = "6b0d3a52-7c0e-4f6e-9d57-2f6f3c1b9a10";

/// The runtime, the label and the number of containers and units that a cgroup has on a host with these files.
fn found(files: &[(&str, String)], path: &str) -> Option<(String, String, usize)> {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files {
        let path = folder.path().join(name.replace("ID", ID));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    let host = Host { roots: vec![(files::open_path(folder.path()).unwrap(), "self")] };
    let path = path.replace("U_ID", &UID.replace('-', "_")).replace("UID", UID).replace("ID", ID);
    let all = host.containers_of(&path);
    all.last().map(|it| (it.runtime.clone(), it.label(), all.len()))
}

#[track_caller]
fn assert_all(files: &[(&str, String)], paths: &[&str], runtime: &str, label: &str) {
    for path in paths {
        let (found_runtime, found_label, _) = found(files, path).expect(path);
        assert_eq!((&*found_runtime, &*found_label), (runtime, label), "{path}");
    }
}

fn kubelet_labels() -> Value {
    json!({"io.kubernetes.container.name": "app", "io.kubernetes.pod.namespace": "shop", "io.kubernetes.pod.name": "cart-0"})
}

#[test]
fn docker() {
    let state = json!({"ID": ID, "Name": "/web", "Config": {"Labels": {}}}).to_string();
    let usual = [("var/lib/docker/containers/ID/config.v2.json", state.clone())];
    let paths = [
        "/system.slice/docker-ID.scope",
        "/docker/ID",
        "/my-parent/ID",
        "/docker/ID/system.slice/cron.service",
    ];
    assert_all(&usual, &paths, DOCKER, "web");
    assert_all(&[], &paths[..2], DOCKER, "5f1e01234567");

    let moved = [
        ("etc/docker/daemon.json", "\u{feff}{\r\n\"data-root\": \"/big/docker\"\r\n}".to_owned()),
        ("big/docker/containers/ID/config.v2.json", state.clone()),
    ];
    assert_all(&moved, &paths, DOCKER, "web");

    let rootless = [
        (
            "etc/passwd",
            "root:x:0:0::/root:/bin/sh\nuser:x:1000:1000::/home/user:/bin/sh\n".to_owned(),
        ),
        ("home/user/.local/share/docker/containers/ID/config.v2.json", state),
    ];
    assert_all(
        &rootless,
        &["/user.slice/user-1000.slice/user@1000.service/user.slice/docker-ID.scope"],
        DOCKER,
        "web",
    );

    let state = json!({"Name": "/k8s_app_cart-0", "Config": {"Labels": kubelet_labels()}});
    assert_all(
        &[(usual[0].0, state.to_string())],
        &["/kubepods/podUID/ID"],
        DOCKER,
        "shop/cart-0/app",
    );
}

#[test]
fn docker_with_remapped_users() {
    let state = json!({"Name": "/web"}).to_string();
    let paths = ["/system.slice/docker-ID.scope", "/docker/ID"];
    let usual = [
        ("var/lib/docker/100000.100000/containers/other/config.v2.json", "{}".to_owned()),
        ("var/lib/docker/165536.231072/containers/ID/config.v2.json", state.clone()),
    ];
    assert_all(&usual, &paths, DOCKER, "web");
    let moved = [
        ("etc/docker/daemon.json", json!({"data-root": "/big"}).to_string()),
        ("big/165536.165536/containers/ID/config.v2.json", state.clone()),
    ];
    assert_all(&moved, &paths, DOCKER, "web");
    let backup = [("var/lib/docker/copy.1/containers/ID/config.v2.json", state)];
    assert_all(&backup, &paths, DOCKER, "5f1e01234567");
}

#[test]
fn containerd() {
    let mut notes = json!({"io.kubernetes.cri.sandbox-namespace": "shop", "io.kubernetes.cri.sandbox-name": "cart-0"});
    let bundle =
        |state: &'static str, notes: &Value| [(state, json!({"annotations": notes}).to_string())];
    let usual = "run/containerd/io.containerd.runtime.v2.task/k8s.io/ID/config.json";
    let paths = [
        "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-podU_ID.slice/cri-containerd-ID.scope",
        "/kubepods/besteffort/podUID/ID",
        "/system.slice/containerd.service/kubepods-podU_ID.slice:cri-containerd:ID",
    ];
    assert_all(&bundle(usual, &notes), &paths, CONTAINERD, "shop/cart-0/POD");
    notes["io.kubernetes.cri.container-name"] = "app".into();
    for state in [usual, "run/k3s/containerd/io.containerd.runtime.v2.task/k8s.io/ID/config.json"] {
        assert_all(&bundle(state, &notes), &paths, CONTAINERD, "shop/cart-0/app");
    }

    let nerdctl = bundle(
        "run/containerd/io.containerd.runtime.v2.task/default/ID/config.json",
        &json!({"nerdctl/name": "web"}),
    );
    assert_all(&nerdctl, &["/system.slice/nerdctl-ID.scope", "/default/ID"], CONTAINERD, "web");
    let ctr = bundle(
        "run/containerd/io.containerd.runtime.v2.task/default/redis/config.json",
        &Value::Null,
    );
    assert_all(&ctr, &["/default/redis"], CONTAINERD, "redis");
    assert_eq!(found(&ctr, "/default/other"), None);
}

#[test]
fn cri_o() {
    let bundle = [(
        "run/containers/storage/overlay-containers/ID/userdata/config.json",
        json!({"annotations": kubelet_labels()}).to_string(),
    )];
    let pod = "/kubepods.slice/kubepods-podU_ID.slice";
    assert_all(
        &bundle,
        &[&format!("{pod}/crio-ID.scope/container"), "/kubepods/podUID/crio-ID"],
        CRI_O,
        "shop/cart-0/app",
    );
    assert_all(
        &bundle,
        &[&format!("{pod}/crio-conmon-ID.scope")],
        SYSTEMD,
        &format!("crio-conmon-{ID}.scope"),
    );
}

#[test]
fn podman() {
    let list = json!([{"id": "0", "names": ["other"]}, {"id": ID, "names": ["web"]}]).to_string();
    let paths = [
        "/machine.slice/libpod-ID.scope/container",
        "/libpod_parent/libpod-ID",
        "/system.slice/web.service/libpod-payload-ID",
    ];
    for name in [
        "var/lib/containers/storage/overlay-containers/containers.json",
        "var/lib/containers/storage/vfs-containers/volatile-containers.json",
    ] {
        assert_all(&[(name, list.clone())], &paths, PODMAN, "web");
    }
}

#[test]
fn systemd_units_and_what_is_none() {
    assert_all(
        &[],
        &["/system.slice/nginx.service", "/system.slice/nginx.service/worker"],
        SYSTEMD,
        "nginx.service",
    );
    assert_all(
        &[],
        &["/user.slice/user-0.slice/user@0.service/app.slice/_cpu.service"],
        SYSTEMD,
        "cpu.service",
    );
    assert_eq!(
        [found(&[], "/"), found(&[], "/system.slice"), found(&[], "/docker/abc")],
        [None, None, None]
    );
}

#[test]
fn the_innermost_container_counts_and_broken_state_costs_only_its_name() {
    let outer = "a".repeat(64);
    for broken in ["", "{\"Name\": ", "[1]", "{\"Name\": 7, \"Config\": []}"] {
        let files = [("var/lib/docker/containers/ID/config.v2.json", broken.to_owned())];
        assert_eq!(
            found(&files, &format!("/docker/{outer}/docker/ID/sub")),
            Some((DOCKER.into(), "5f1e01234567".into(), 2))
        );
    }
}

#[test]
fn pods_are_told_from_other_cgroups() {
    let slice = format!("kubepods-burstable-pod{}.slice", UID.replace('-', "_"));
    assert!(layout::is_pod(&format!("pod{UID}")) && layout::is_pod(&slice));
    assert!(!["podman", "kubepods", "kubepods-burstable.slice"].into_iter().any(layout::is_pod));
}
