//! What `hotwait doctor -p` finds in a process's mappings.

use anyhow::{Context, Result, bail};
use hotwait_record::process::{Executable, Executables, Layout};
use hotwait_runtimes::Engine;
use hotwait_runtimes::managed::{Attachment, Loaded, RemoteMemory, VirtualMachine};
use hotwait_runtimes::tasks;
use hotwait_sys::procfs;
use hotwait_text::{counted, quoted};
use std::collections::BTreeSet;
use std::fs::File;

pub struct Mapped {
    pid: u32,
    layout: Layout,
    executables: Executables,
}

impl Mapped {
    pub fn by(pid: u32) -> Result<Self> {
        let (reader, regions) = procfs::regions(pid).with_context(|| {
            format!("can't read the mappings of process {pid}, which takes sudo or CAP_SYS_PTRACE, and a process that is not a kernel thread or a zombie")
        })?;
        let (mut layout, mut executables) = (Layout::default(), Executables::default());
        for region in regions.iter().filter(|it| it.is_code) {
            layout.map(reader, region, &mut executables);
        }
        Ok(Self { pid, layout, executables })
    }

    fn files(&self) -> impl Iterator<Item = &Executable> {
        let modules: BTreeSet<_> = self.layout.mappings().map(|it| it.module).collect();
        modules.into_iter().filter_map(|module| self.executables.get(module))
    }

    pub fn check_executables(&self) -> Result<String> {
        if let Some((path, why)) = self.files().find_map(|it| Some((&it.path, it.unread.as_ref()?)))
        {
            bail!(
                "{} could not be read ({why}), so its frames would have no names\n  Run hotwait with sudo.",
                quoted(path)
            );
        }
        let bare: Vec<_> = self
            .files()
            .filter(|it| it.unwind_info_bytes == 0)
            .map(|it| quoted(&it.path))
            .collect();
        let all = counted(self.files().count() as u64, "executable");
        let found = format!("process {} runs {all}, all readable", self.pid);
        Ok(if bare.is_empty() {
            found
        } else {
            format!("{found}; without .eh_frame: {}", bare.join(", "))
        })
    }

    pub fn check_runtimes(&self) -> impl Iterator<Item = Result<String>> {
        self.files().filter_map(|file| {
            if let Some(what) = file.interpreter_warning() {
                return Some(Err(anyhow::anyhow!("{} {what}", quoted(&file.path))));
            }
            Some(match file.engine.as_ref()? {
                Engine::Interpreter(interpreter) => Ok(format!(
                    "the {} frames of process {} can be read",
                    interpreter.language, self.pid
                )),
                Engine::VirtualMachine(machine) => self.check_virtual_machine(&**machine),
                Engine::Unsupported(_) => return None,
            })
        })
    }

    /// `None` for a process that has none.
    pub fn check_tasks(&mut self) -> Option<Result<String>> {
        let (pid, (module, load_bias)) = (self.pid, self.layout.program.scheduler?);
        let scheduler = hotwait_runtimes::scheduler_in(&self.executables.hold(module)?.file)?;
        match scheduler
            .and_then(|it| Ok((it.name(), tasks::are_found(&*it, Loaded { pid, load_bias })?)))
        {
            Ok((_, false)) => None,
            Ok((name, true)) => Some(Ok(format!("the {name} of process {pid} can be read"))),
            Err(reason) => Some(Err(anyhow::anyhow!(
                "the waits of the tasks in process {pid} can't be seen: {reason}"
            ))),
        }
    }

    fn check_virtual_machine(&self, machine: &dyn VirtualMachine) -> Result<String> {
        let subject = format!("{} (pid {})", machine.name(), self.pid);
        let memory = File::open(format!("/proc/{}/mem", self.pid)).with_context(|| {
            format!("can't read the memory of {subject}, which takes sudo or CAP_SYS_PTRACE")
        })?;
        let load_bias = self.layout.program.virtual_machine.map_or(0, |(_, it)| it);
        match machine.attach(&RemoteMemory::of(&memory), Loaded { pid: self.pid, load_bias }) {
            Attachment::Ready(it) => {
                Ok(format!("the frames of {subject} can be read ({})", it.version()))
            }
            Attachment::NotStarted => Ok(format!("{subject} has not started yet")),
            Attachment::Unsupported(what) => {
                bail!("{subject} is {what}, so it has only native frames")
            }
        }
    }
}
