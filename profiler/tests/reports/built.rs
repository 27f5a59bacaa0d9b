//! Captures that are built in code, so that their truth is known.

use crate::Workdir;
use hotwait_capture::file_of;
use hotwait_capture::schema::*;

pub const MS: u64 = 1_000_000;
pub const SECOND: u64 = 1000 * MS;

/// Ten seconds at 100 Hz.
pub struct Built(pub Chunk);

impl Built {
    pub fn new() -> Self {
        let recording = Recording {
            target: "the whole host".to_owned(),
            cpus: 2,
            period_ns: 10 * MS,
            has_waits: true,
            has_sockets: true,
            ..Recording::default()
        };
        Self(Chunk {
            recording: Some(recording),
            end_ns: 10 * SECOND,
            modules: vec![Module { path: b"/bin/shop".to_vec(), ..Module::default() }],
            is_last: true,
            ..Chunk::default()
        })
    }

    /// A process of one thread, which is blocked throughout by its totals.
    pub fn process(&mut self, name: &str) -> u32 {
        let (thread, time_ns) = (self.0.threads.len() as u32, self.0.end_ns);
        self.0.threads.push(Thread {
            pid: 100 + thread,
            tid: 100 + thread,
            serial: 1 + u64::from(thread),
            process_name: name.into(),
            thread_name: name.into(),
            ..Thread::default()
        });
        self.0.totals.push(Totals { thread, time_ns, blocked_ns: time_ns, ..Totals::default() });
        thread
    }

    pub fn location(&mut self, kind: LocationKind, name: &str) -> u32 {
        let location = self.0.locations.len() as u32;
        let (kind, address, name) = (kind.into(), location.into(), name.to_owned());
        self.0.locations.push(Location { kind, address, name, ..Location::default() });
        location
    }

    /// Frames from the root, with `;` between them. `name_[k]` is the kernel's, `name:LINE` is
    /// Python's, and `?` has no name.
    pub fn stack(&mut self, frames: &str) -> u32 {
        for (depth, frame) in frames.split(';').enumerate() {
            let script = frame.split_once(':');
            let location = match frame.strip_suffix("_[k]") {
                Some(name) => self.location(LocationKind::Kernel, name),
                None if script.is_some() => self.location(LocationKind::Jit, ""),
                None => self.location(LocationKind::Native, ""),
            };
            let (name, line) = script.unwrap_or((frame, "0"));
            let (name, file, line) = (name.to_owned(), b"shop.py".to_vec(), line.parse().unwrap());
            self.0.symbols.extend((frame != "?").then(|| Symbol {
                location,
                frames: vec![SourceFrame { name, file, line }],
                is_interpreted: script.is_some(),
                ..Symbol::default()
            }));
            self.0.stack_locations.push(location);
            let id = self.0.stack_locations.len() as u32;
            self.0.stack_parents_back.push(if depth == 0 { id } else { 1 });
        }
        self.0.stack_locations.len() as u32
    }

    /// One at each tick, from `start_ns` on.
    pub fn samples(&mut self, thread: u32, frames: &str, start_ns: u64, count: usize) {
        let stack = self.stack(frames);
        self.0.samples.push(Samples {
            start_ns,
            end_ns: self.0.end_ns,
            threads: vec![thread; count],
            stacks: vec![stack; count],
            counts: vec![1; count],
            gaps_us: vec![10_000; count],
            ..Samples::default()
        });
    }

    /// A wait for a mutex, at these frames.
    pub fn stall(&mut self, thread: u32, frames: &str) -> Wait {
        let stack = self.stack(&format!("{frames};pthread_mutex_lock;futex_wait_[k]"));
        Wait { thread, stack, syscall: Some(202), ..Wait::default() }
    }

    /// A wait for a thread's end.
    pub fn idle(&mut self, thread: u32, frames: &str) -> Wait {
        let stack = self.stack(&format!("{frames};pthread_join;futex_wait_[k]"));
        Wait { thread, stack, syscall: Some(202), ..Wait::default() }
    }

    /// As many as start within `times`, one every `step_ns`.
    pub fn repeat(&mut self, wait: Wait, times: std::ops::Range<u64>, step_ns: u64) {
        let starts = times.step_by(step_ns as usize);
        self.0.waits.extend(starts.map(|start_ns| Wait { start_ns, ..wait }));
    }

    pub fn save(&self, workdir: &Workdir, name: &str) {
        workdir.write(name, file_of(std::slice::from_ref(&self.0)));
    }

    /// As its `profile.hotwait`.
    pub fn in_workdir(&self) -> Workdir {
        let workdir = Workdir::new();
        self.save(&workdir, "profile.hotwait");
        workdir
    }
}

/// A second of a site's waits of 0.1 ms, whose total is exact and whose stack is borrowed.
pub fn borrowing(wait: Wait, weight_ns: u64) -> Wait {
    Wait {
        length_ns: MS / 10,
        span_ns: SECOND,
        sampled_weight_ns: weight_ns,
        sample_weight_ns: Some(0),
        site: 7,
        borrowed_ns: weight_ns,
        ..wait
    }
}
