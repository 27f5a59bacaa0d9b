//! What the running kernel's BTF says. It takes several megabytes, so it is read once, and only the
//! answers are kept.

use super::btf::{AttachTarget, Btf};
use super::{features, hooks, offsets};
use anyhow::{Context, Result, anyhow};
use hotwait_common::settings::Offsets;
use std::sync::OnceLock;

const BTF_PATH: &str = "/sys/kernel/btf/vmlinux";

pub struct KernelInfo {
    /// What the probes need and this kernel lacks.
    pub missing_features: Vec<String>,
    pub attach_targets: Vec<AttachTarget>,
    /// Whether each perf event gets a side-band record with a header of its own.
    pub has_separate_sideband_headers: bool,
    offsets: Result<Offsets>,
    controllers: offsets::Controllers,
}

impl KernelInfo {
    pub fn get() -> Result<&'static Self> {
        static KERNEL: OnceLock<KernelInfo> = OnceLock::new();
        match KERNEL.get() {
            Some(kernel) => Ok(kernel),
            None => Self::read().map(|kernel| KERNEL.get_or_init(|| kernel)),
        }
    }

    fn read() -> Result<Self> {
        let data = std::fs::read(BTF_PATH).map_err(|error| {
            anyhow!(
                "this kernel gives no BTF, from which the probes learn its structs ({BTF_PATH}: {error})\n  \
                 Use a kernel built with CONFIG_DEBUG_INFO_BTF=y, as distributions' are. In a \
                 container, mount the host's /sys/kernel/btf."
            )
        })?;
        let btf = Btf::parse(&data)
            .with_context(|| format!("can't read the kernel's BTF at {BTF_PATH}"))?;
        Ok(Self {
            missing_features: features::missing(&btf),
            attach_targets: btf.attach_targets(&hooks::btf_names()),
            // That function is the mark of the kernels that do.
            has_separate_sideband_headers: btf.has_name("perf_event_header__init"),
            offsets: offsets::find(&btf),
            controllers: offsets::Controllers::find(&btf),
        })
    }

    /// `controller` is one of the v1 hierarchy that holds the target's cgroup.
    pub fn offsets(&self, controller: Option<&str>) -> Result<Offsets> {
        let mut offsets = *self.offsets.as_ref().map_err(|error| anyhow!("{error}"))?;
        if let Some(name) = controller {
            let offset = self.controllers.state_offset(name);
            offsets.cgroup.target_controller = offset.with_context(|| offsets::lacks(name))?;
        }
        Ok(offsets)
    }
}
