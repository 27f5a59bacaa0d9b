//! Turns a pod's specification into the podman command that runs it as a kubelet would. A setting
//! that has no translation here is refused, so that none is left out unnoticed.

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

/// Where podman's defaults are not Kubernetes'.
const AS_KUBERNETES: [&str; 3] =
    ["--read-only-tmpfs=false", "--security-opt=seccomp=unconfined", "--pull=never"];

/// A shell function, which takes more of podman's flags.
pub fn start_function(name: &str, pod: &Value) -> Result<String> {
    let container = only_container(pod)?;
    let mut flags = Vec::from(AS_KUBERNETES.map(String::from));
    for (key, value) in fields(pod)? {
        match key.as_str() {
            "hostPID" if value == true => flags.push("--pid=host".into()),
            "automountServiceAccountToken" if value == false => {}
            "containers" | "volumes" => {}
            "nodeName" | "nodeSelector" | "tolerations" => {}
            "restartPolicy" | "terminationGracePeriodSeconds" => {}
            _ => bail!("podman has no flag here for the pod's {key}: {value}"),
        }
    }
    let mut folders = String::new();
    for (key, value) in fields(container)? {
        match key.as_str() {
            "command" => flags.push(format!("--entrypoint={value}")),
            "env" => flags.extend(items(value).map(variable).collect::<Result<Vec<_>>>()?),
            "resources" => flags.extend(limit_flags(&value["limits"])?),
            "securityContext" => flags.extend(security_flags(value)?),
            "volumeMounts" => {
                for mount in items(value) {
                    let (folder, mode) = volume(pod, &mount["name"])?;
                    folders += &format!("mkdir -p -m {mode} {}; ", quoted(&folder));
                    let access = if mount["readOnly"] == true { "ro" } else { "rw" };
                    flags
                        .push(format!("--volume={folder}:{}:{access}", text(&mount["mountPath"])?));
                }
            }
            "name" | "image" | "imagePullPolicy" | "args" | "ports" => {}
            "startupProbe" | "readinessProbe" | "livenessProbe" => {}
            _ => bail!("podman has no flag here for the container's {key}: {value}"),
        }
    }
    let command = [&container["image"]].into_iter().chain(items(&container["args"]));
    let command = command.map(|it| text(it).map(quoted)).collect::<Result<Vec<_>>>()?.join(" ");
    let flags = Vec::from_iter(flags.iter().map(|it| quoted(it))).join(" ");
    Ok(format!(
        "{name}() {{ {folders}podman run --detach {flags} \"$@\" {command} >/dev/null; }}\n"
    ))
}

/// The `PORT/PATH` of each.
pub fn probes(pod: &Value) -> Result<Vec<String>> {
    let container = only_container(pod)?;
    let probe = |kind| {
        let request = &container[kind]["httpGet"];
        let port = items(&container["ports"]).find(|it| it["name"] == request["port"]);
        let port = port.with_context(|| format!("{kind} names no port of the container"))?;
        Ok(format!("{}{}", port["containerPort"], text(&request["path"])?))
    };
    ["startupProbe", "readinessProbe", "livenessProbe"].into_iter().map(probe).collect()
}

fn only_container(pod: &Value) -> Result<&Value> {
    ensure!(items(&pod["containers"]).count() == 1, "the pod should have one container");
    Ok(&pod["containers"][0])
}

fn security_flags(context: &Value) -> Result<Vec<String>> {
    let mut flags = Vec::new();
    for (key, value) in fields(context)? {
        match key.as_str() {
            "runAsUser" => flags.push(format!("--user={value}")),
            "readOnlyRootFilesystem" => flags.push(format!("--read-only={value}")),
            "allowPrivilegeEscalation" if value == false => {
                flags.push("--security-opt=no-new-privileges".into());
            }
            "appArmorProfile" if value["type"] == "Unconfined" => {
                flags.push("--security-opt=apparmor=unconfined".into());
            }
            "capabilities" => {
                for change in ["drop", "add"] {
                    for capability in items(&value[change]) {
                        flags.push(format!("--cap-{change}={}", text(capability)?));
                    }
                }
            }
            _ => bail!("podman has no flag here for the security context's {key}: {value}"),
        }
    }
    Ok(flags)
}

fn limit_flags(limits: &Value) -> Result<Vec<String>> {
    let flag = |(key, value): (&String, &Value)| match text(value)?.strip_suffix("Mi") {
        Some(mebibytes) if key == "memory" => Ok(format!("--memory={mebibytes}m")),
        _ => bail!("podman has no flag here for the limit {key}: {value}"),
    };
    fields(limits)?.map(flag).collect()
}

fn variable(entry: &Value) -> Result<String> {
    let is_node = entry["valueFrom"]["fieldRef"]["fieldPath"] == "spec.nodeName";
    let value = if is_node { "guest" } else { text(&entry["value"])? };
    Ok(format!("--env={}={value}", text(&entry["name"])?))
}

/// Its folder on the node, and the mode that the kubelet makes that with.
fn volume(pod: &Value, name: &Value) -> Result<(String, &'static str)> {
    let volume = items(&pod["volumes"]).find(|it| it["name"] == *name);
    let volume = volume.with_context(|| format!("the pod has no volume {name}"))?;
    if volume["emptyDir"].is_object() {
        return Ok((format!("/var/lib/empty-dirs/{}", text(name)?), "777"));
    }
    ensure!(volume["hostPath"]["type"] == "DirectoryOrCreate", "can't make the volume {volume}");
    Ok((text(&volume["hostPath"]["path"])?.to_owned(), "755"))
}

fn fields(value: &Value) -> Result<impl Iterator<Item = (&String, &Value)>> {
    Ok(value.as_object().with_context(|| format!("{value} is no mapping"))?.iter())
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn text(value: &Value) -> Result<&str> {
    value.as_str().with_context(|| format!("{value} is no string"))
}

fn quoted(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}
