//! A kernel that has BTF but lacks features, which hotwait must name: Debian 11's.

use super::guest::{Root, boot};
use super::x86_64::PACKAGES;
use crate::artifacts::Built;
use crate::debian::{self, Release};
use crate::shell::{cache, install_packages, say};
use anyhow::Result;
use std::path::Path;

pub const SERIES: &str = "5.10";
const CHECK: &str = r#"refuses() {
    hotwait "$@" >said 2>&1; status=$?; cat said
    test $status = 125 && grep -q 'Linux 5.10.* lacks .*bpf_loop.*bpf_mem_alloc' said && ! grep -q ringbuf_output said
}
refuses record -- touch ran && refuses doctor && test ! -e ran"#;

pub fn test() -> Result<()> {
    install_packages(PACKAGES)?;
    let built = Built::get()?;
    let kernel = cache()?.join(format!("vmlinuz-{SERIES}"));
    let pattern = debian::kernel_pattern(SERIES, "amd64");
    let files = [("./boot/vmlinuz-*", &*kernel)];
    debian::fetch_from(Release::Named("bullseye"), "amd64", &pattern, &files)?;
    let root = Root::new(Path::new("/bin/busybox"), &built.hotwait, &built.workloads)?;
    root.add_libraries()?;
    say(format!("booting Debian's {SERIES}"));
    boot(SERIES, "qemu-system-x86_64", "console=ttyS0", &kernel, &root.pack(CHECK)?)
}
