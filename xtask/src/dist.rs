//! What a release holds: a static binary, a Debian package, the unit and the DaemonSet.

use crate::notices;
use crate::shell::{Need, cargo, install_packages, output, run, say, target_dir, workspace};
use anyhow::{Result, ensure};
use object::Endianness;
use object::elf::PT_INTERP;
use object::read::elf::{ElfFile64, ProgramHeader};
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

const PACKAGES: &[Need] = &[("dpkg-deb", "dpkg"), ("gcc", "gcc"), ("gzip", "gzip")];
const VERSION: &str = env!("CARGO_PKG_VERSION");

pub const UNIT: &str = "usr/lib/systemd/system/hotwait.service";
pub const DROP_IN: &str = "usr/lib/systemd/system/hotwait.service.d/sys-admin.conf";
const NOTICES: &str = "NOTICES";
const CONFFILE: &str = "etc/default/hotwait";
/// Where each is in the checkout, and in the package.
const FILES: [(&str, &str); 6] = [
    ("deploy/hotwait.service", UNIT),
    ("deploy/debian/sys-admin.conf", DROP_IN),
    ("deploy/debian/default", CONFFILE),
    ("docs/install.md", "usr/share/doc/hotwait/install.md"),
    ("LICENSE-MIT", "usr/share/doc/hotwait/LICENSE-MIT"),
    ("LICENSE-APACHE", "usr/share/doc/hotwait/LICENSE-APACHE"),
];
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "usr/share/bash-completion/completions/hotwait"),
    ("fish", "usr/share/fish/vendor_completions.d/hotwait.fish"),
    ("zsh", "usr/share/zsh/vendor-completions/_hotwait"),
];

pub struct Dist {
    pub binary: PathBuf,
    pub deb: PathBuf,
    pub notices: PathBuf,
}

pub fn build() -> Result<Dist> {
    install_packages(PACKAGES)?;
    let folder = target_dir().join("dist");
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    fs::create_dir_all(&folder)?;

    let binary = format!("hotwait-{VERSION}-{}-linux", std::env::consts::ARCH);
    link_statically(&folder.join(&binary))?;
    fs::write(folder.join(NOTICES), notices::gather()?)?;
    let deb = package(&folder.join(&binary), &folder)?;
    let manifests = ["hotwait.service", "daemonset.yaml"];
    for name in manifests {
        fs::copy(Path::new("deploy").join(name), folder.join(name))?;
    }
    let sums = output(
        Command::new("sha256sum")
            .current_dir(&folder)
            .args([&binary, &deb, NOTICES])
            .args(manifests),
    )?;
    fs::write(folder.join("SHA256SUMS"), sums + "\n")?;
    say(format!("wrote {}", folder.display()));
    Ok(Dist { binary: folder.join(binary), deb: folder.join(deb), notices: folder.join(NOTICES) })
}

/// Only the last step differs from a release build's, so the two share all that is compiled.
fn link_statically(binary: &Path) -> Result<()> {
    say("building a static hotwait");
    let joined = |flag: &str, path: &Path| OsString::from_iter([flag.as_ref(), path.as_os_str()]);
    run(cargo()
        .args(["rustc", "--locked", "--release", "-p", "hotwait", "--bin", "hotwait"])
        .arg("--")
        .arg("-Ctarget-feature=+crt-static")
        // This file comes after libc on the linker's line, so what it calls is asked for ahead.
        .arg("-Clink-arg=-Wl,--undefined=__nss_configure_lookup")
        .arg(joined("-Clink-arg=", &workspace().join("deploy/static-nss.c")))
        // Otherwise it would take the place of the hotwait that the tests run.
        .arg(joined("--emit=link=", binary)))?;
    ensure_static(binary)
}

pub fn ensure_static(binary: &Path) -> Result<()> {
    let bytes = fs::read(binary)?;
    let elf = ElfFile64::<Endianness>::parse(&*bytes)?;
    ensure!(
        elf.elf_program_headers().iter().all(|it| it.p_type(elf.endian()) != PT_INTERP),
        "{} is not static: it asks for a dynamic loader",
        binary.display()
    );
    Ok(())
}

/// Returns the name of the package that it has written into `folder`.
fn package(binary: &Path, folder: &Path) -> Result<String> {
    say("making the Debian package");
    let root = tempfile::tempdir()?;
    let root = root.path();
    let put = |path: &str, content: &[u8]| {
        let path = root.join(path);
        fs::create_dir_all(path.parent().unwrap_or(root))?;
        fs::write(path, content)
    };
    let in_root = |script: &str| output(Command::new("sh").current_dir(root).args(["-ec", script]));

    put("usr/bin/hotwait", &fs::read(binary)?)?;
    for (source, path) in FILES {
        put(path, &fs::read(source)?)?;
    }
    put("usr/share/doc/hotwait/copyright", &fs::read(folder.join(NOTICES))?)?;
    for (shell, path) in COMPLETIONS {
        put(path, (output(Command::new(binary).args(["completions", shell]))? + "\n").as_bytes())?;
    }
    run(Command::new(binary).arg("man").arg(root.join("usr/share/man/man1")))?;
    in_root("gzip -9n usr/share/man/man1/*")?;

    // To dpkg, a hyphen starts a revision, and a tilde marks what comes before a release.
    let version = VERSION.replace('-', "~");
    let architecture = output(Command::new("dpkg").arg("--print-architecture"))?;
    let control = fs::read_to_string("deploy/debian/control")?
        .replace("@VERSION@", &version)
        .replace("@ARCHITECTURE@", &architecture)
        .replace("@KIB@", &in_root("du -sk --apparent-size . | cut -f1")?);
    put("DEBIAN/control", control.as_bytes())?;
    put("DEBIAN/conffiles", format!("/{CONFFILE}\n").as_bytes())?;
    for script in ["postinst", "prerm", "postrm"] {
        put(&format!("DEBIAN/{script}"), &fs::read(format!("deploy/debian/{script}"))?)?;
    }
    in_root("find usr -type f | sort | xargs md5sum >DEBIAN/md5sums")?;
    // The builder's umask must not show.
    in_root("chmod -R u=rwX,go=rX . && chmod 755 usr/bin/hotwait DEBIAN/p*")?;

    let name = format!("hotwait_{version}_{architecture}.deb");
    run(Command::new("dpkg-deb")
        .args(["--root-owner-group", "-Zxz", "--build"])
        .args([root, &folder.join(&name)]))?;
    Ok(name)
}
