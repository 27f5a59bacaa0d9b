//! What the functions of Go's runtime and standard library say of a goroutine that is parked in them. Their
//! names change less between versions than the numbers of the runtime's own reasons do.

use crate::tasks::Kind;

/// What a function's first argument leads to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Argument {
    /// The word that a lock sleeps on.
    Semaphore,
    /// The poller's record of a file.
    PolledFile,
    /// A server's connection, which the goroutine serves.
    Client,
    /// A client's connection, for whose answer the goroutine waits.
    Request,
    /// The same, whose answers the goroutine reads for those.
    Answers,
}

#[derive(Clone, Copy, Default)]
pub struct Role {
    pub kind: Option<Kind>,
    /// As the innermost frame, it is the same in every such wait, and is left out.
    pub is_plumbing: bool,
    pub argument: Option<Argument>,
    /// For a lock's function: the place in the lock of the word that it sleeps on.
    pub semaphore_at: u8,
    pub is_sending: bool,
    pub is_runtimes: bool,
    pub is_main: bool,
    /// Its caller did not call it, but was interrupted.
    pub interrupts: bool,
}

impl Role {
    pub fn of(name: &str) -> Self {
        use Kind::*;
        let name = name.strip_prefix("internal/").unwrap_or(name);
        let (kind, is_plumbing, semaphore_at) = match name {
            "runtime.gopark" | "runtime.goparkunlock" | "runtime.semacquire1" => (None, true, 0),
            "runtime.chanrecv" | "runtime.chansend" => (Some(Channel), true, 0),
            "runtime.selectgo" | "runtime.block" => (Some(Select), false, 0),
            "runtime.netpollblock" => (Some(File), true, 0),
            "time.Sleep" => (Some(Sleep), false, 0),
            "sync.(*Mutex).lockSlow" => (Some(Mutex), true, 4),
            "sync.(*RWMutex).Lock" => (Some(Rwlock), false, 8),
            "sync.(*RWMutex).RLock" => (Some(Rwlock), false, 12),
            "sync.runtime_SemacquireRWMutex" => (Some(Rwlock), true, 8),
            "sync.runtime_SemacquireRWMutexR" => (Some(Rwlock), true, 12),
            // Before 1.20 a reader comes here too, straight from the function that `RLock` is inlined in.
            "sync.runtime_SemacquireMutex" => (None, true, 0),
            "sync.runtime_Semacquire" | "sync.runtime_SemacquireWaitGroup" => (Some(Join), true, 0),
            "sync.runtime_notifyListWait" => (Some(Condvar), true, 0),
            "poll.runtime_Semacquire" => (Some(Mutex), true, 0),
            "runtime.gcParkAssist"
            | "runtime.gcWaitOnMark"
            | "runtime.gcStart"
            | "runtime.gcMarkDone"
            | "runtime.GC"
            | "runtime.stopTheWorldGC" => (Some(Gc), false, 0),
            _ => (None, false, 0),
        };
        let client_method = ["(*persistConn).", "ClientConn)."].iter().find_map(|it| {
            let (package, method) = name.split_once(it)?;
            (package.starts_with("net/http") || package.starts_with("golang.org/x/net/http2"))
                .then_some(method)
        });
        let argument = match (name, client_method) {
            ("runtime.semacquire1", _) => Some(Argument::Semaphore),
            ("poll.runtime_pollWait", _) => Some(Argument::PolledFile),
            ("net/http.(*conn).serve", _) => Some(Argument::Client),
            (_, Some("roundTrip" | "RoundTrip")) => Some(Argument::Request),
            (_, Some("readLoop")) => Some(Argument::Answers),
            _ => None,
        };
        Self {
            kind,
            is_plumbing,
            argument,
            semaphore_at,
            is_sending: name.starts_with("poll.(*FD).")
                && ["Write", "WaitWrite", "RawWrite"]
                    .iter()
                    .any(|it| name["poll.(*FD).".len()..].starts_with(it)),
            is_runtimes: name.starts_with("runtime.") || name.contains(".runtime_"),
            is_main: name == "runtime.main",
            interrupts: matches!(name, "runtime.asyncPreempt" | "runtime.sigpanic"),
        }
    }
}
