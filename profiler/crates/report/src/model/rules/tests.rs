use super::*;
use Action::*;
use WaitKind::*;

fn load(bytes: &[u8]) -> Result<Rules> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, bytes)?;
    Rules::load(Some(file.path()))
}

fn judge(rules: &Rules, kind: WaitKind, stack: &str) -> (WaitKind, Option<Action>) {
    let (kind, rule) = rules.judge(kind, &format!(";app;{stack};"));
    (kind, rule.map(|rule| rule.action))
}

#[test]
fn a_users_rules_come_first_however_they_were_saved() {
    let text = "# mine\n\nidle mutex ;next job;\nStall\tfutex\t;ask;  \n";
    let utf16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let forms =
        [text.into(), format!("\u{feff}{}", text.replace('\n', "\r\n")).into_bytes(), utf16];
    for bytes in forms {
        let rules = load(&bytes).unwrap();
        assert_eq!(judge(&rules, Mutex, "next job;lock").1, Some(Idle));
        assert_eq!(judge(&rules, Mutex, "work;lock").1, None);
        assert_eq!(judge(&rules, Futex, "ask;runtime.stopm").1, Some(Stall));
        assert_eq!(judge(&rules, Futex, "worker;runtime.stopm").1, Some(Idle));
    }
}

#[test]
fn a_users_rule_may_name_a_lock_by_either_kind_or_take_a_rule_back() {
    let text = "idle semaphore ;a\\b\nidle mutex ;b\\b\ninfer * ;c\\b\nlock futex ;Latch::take;";
    let rules = load(text.as_bytes()).unwrap();
    let in_python = |name| judge(&rules, Semaphore, &format!("{name} (x.py:1);_PyMutex_LockTimed"));
    assert_eq!(in_python("a"), (Mutex, Some(Idle)));
    assert_eq!(in_python("b"), (Mutex, Some(Idle)));
    assert_eq!(in_python("c"), (Semaphore, None));
    assert_eq!(judge(&rules, Futex, "Latch::take;syscall"), (Mutex, Some(Lock)));
}

#[test]
fn a_wrong_rule_is_named_by_its_line() {
    for (rule, cause) in [
        ("idel * x", "not idle"),
        ("idle lock x", "one of"),
        ("idle *", "missing"),
        ("idle * (", "unclosed"),
    ] {
        let error = format!("{:#}", load(format!("# mine\r\n{rule}").as_bytes()).err().unwrap());
        assert!(error.contains("line 2") && error.contains(cause), "{error}");
    }
}

/// The file that speaks of each stack, and what it says.
const STACKS: &[(&str, Action, WaitKind, &str)] = &[
    ("postgresql", Stall, Poll, "XactLockTableWait;ProcSleep;WaitLatch;WaitEventSetWait"),
    ("postgresql", Stall, Semaphore, "XLogFlush;LWLockAcquireOrWait;PGSemaphoreLock"),
    ("postgresql", Stall, Poll, "pg_sleep;WaitLatch;WaitEventSetWait"),
    ("postgresql", Idle, Poll, "pq_getbyte;secure_read;WaitEventSetWait;epoll_wait"),
    ("postgresql", Idle, Poll, "CheckpointerMain;WaitLatch;WaitEventSetWait"),
    ("ruby", Lock, Condvar, "Shop#pay (shop.rb:3);Thread::Mutex#synchronize;pthread_cond_wait"),
    (
        "ruby",
        Lock,
        Condvar,
        "Shop#pay (shop.rb:3);Thread::Mutex#lock (<internal:thread_sync>:9);do_mutex_lock",
    ),
    ("ruby", Lock, Poll, "Shop#pay (shop.rb:3);Monitor#synchronize;rb_mutex_lock;ppoll"),
    (
        "ruby",
        Idle,
        Condvar,
        "block (2 levels) in Puma::ThreadPool#spawn_thread (thread_pool.rb:9);Thread::ConditionVariable#wait;Thread::Mutex#sleep",
    ),
    (
        "ruby",
        Idle,
        Condvar,
        "block in Timeout.create_timeout_thread (timeout.rb:9);Thread::Queue#pop (<internal:thread_sync>:18)",
    ),
    ("ruby", Stall, Condvar, "Shop#order (shop.rb:3);Thread::SizedQueue#push;pthread_cond_wait"),
    (
        "python",
        Idle,
        Semaphore,
        "_worker (thread.py:81);_queue.so+0x28;PyThread_acquire_lock_timed",
    ),
    (
        "python",
        Idle,
        Poll,
        "BaseEventLoop._run_once (base_events.py:9);EpollSelector.select (selectors.py:4)",
    ),
    (
        "python",
        Unsure,
        Semaphore,
        "Future.result (_base.py:4);Condition.wait (threading.py:3);sem_wait",
    ),
    ("python", Stall, Semaphore, "Queue.put (queue.py:4);Condition.wait (threading.py:3);sem_wait"),
    (
        "python",
        Lock,
        Semaphore,
        "pay (shop.py:4);python3.11+0x58;PyThread_acquire_lock_timed;sem_wait",
    ),
    ("python", Lock, Semaphore, "Condition.__enter__ (threading.py:2);_PyParkingLot_Park;sem_wait"),
    ("node", Stall, Poll, "uv_run;node::SyncProcessRunner::Run();uv_run;uv__io_poll"),
    ("node", Idle, Poll, "uv_run;uv__io_poll;epoll_pwait"),
    ("node", Idle, Condvar, "start_thread;worker;uv_cond_wait"),
    ("node", Idle, Semaphore, "node::inspector::StartIoThreadMain(void*);uv_sem_wait"),
    ("jvm", Lock, Condvar, "ObjectMonitor::enter(JavaThread*);os::PlatformEvent::park()"),
    ("jvm", Lock, Condvar, "java.util.concurrent.locks.ReentrantLock.lock()_[j];Unsafe_Park"),
    ("jvm", Idle, Condvar, "java.util.concurrent.ThreadPoolExecutor.getTask()_[j];Unsafe_Park"),
    ("jvm", Stall, Condvar, "java.util.concurrent.ArrayBlockingQueue.put(Object)_[j];Unsafe_Park"),
    ("jvm", Unsure, Condvar, "java.util.concurrent.CompletableFuture.join()_[j];Unsafe_Park"),
    ("jvm", Stall, Futex, "SafepointSynchronize::block(JavaThread*);syscall"),
    ("jvm", Idle, Condvar, "CompileQueue::get();Monitor::wait(long)"),
    ("jvm", Idle, Semaphore, "GangWorker::loop();PosixSemaphore::wait()"),
    (
        "dotnet",
        Lock,
        Condvar,
        "System.Threading.Monitor.Enter_Slowpath(object)_[j];libcoreclr.so+0x2",
    ),
    ("dotnet", Idle, Condvar, "System.Threading.LowLevelLifoSemaphore.WaitForSignal(int32)_[j]"),
    ("dotnet", Unsure, Condvar, "System.Threading.Tasks.Task.InternalWaitCore()_[j]"),
    ("dotnet", Idle, Pipe, "clone3;start_thread;libcoreclr.so+0x63;libcoreclr.so+0x27;open"),
    ("go", Idle, Futex, "runtime.findRunnable;runtime.stopm;runtime.futex"),
    ("go", Idle, Sleep, "runtime.sysmon;runtime.usleep"),
    ("go", Idle, Net, "net/http.(*persistConn).readLoop;net.(*conn).Read"),
    ("go", Idle, Select, "net/http.(*persistConn).writeLoop;runtime.selectgo"),
    ("go", Idle, Select, "database/sql.(*Rows).awaitDone;runtime.selectgo"),
    ("go", Stall, Select, "main.ask;net/http.(*persistConn).roundTrip;runtime.selectgo"),
    ("go", Stall, Select, "main.query;database/sql.(*DB).conn;runtime.selectgo"),
    ("go", Stall, Sleep, "net/http.(*http2serverConn).runHandler;main.pay;time.Sleep"),
    ("go", Unsure, Channel, "main.produce;runtime.chansend1"),
    ("python", Stall, Semaphore, "fetch (shop.py:1);Semaphore.acquire (locks.py:3)"),
    ("python", Unsure, Channel, "produce (shop.py:1);Queue.put (queues.py:3)"),
    ("go", Idle, Futex, "os/signal.loop;os/signal.signal_recv;runtime.notetsleepg"),
    (
        "tokio",
        Stall,
        Futex,
        "tokio::runtime::scheduler::multi_thread::worker::run;tokio::runtime::task::raw::poll;app::ask",
    ),
    (
        "tokio",
        Idle,
        Poll,
        "tokio::runtime::task::raw::poll;<tokio::runtime::scheduler::multi_thread::park::Parker>::park;epoll_wait",
    ),
    (
        "tokio",
        Idle,
        Condvar,
        "tokio::runtime::blocking::pool::Inner::run;std::sys::sync::condvar::futex::Condvar::wait;syscall",
    ),
    ("hotwait", Idle, Sleep, "hotwait_record::event_loop::record;nanosleep"),
    ("rust", Idle, Condvar, "rayon_core::sleep::Sleep::sleep;syscall"),
    ("rust", Stall, Futex, "std::sync::mpmc::Sender<T>::send;std::thread::park"),
    ("rust", Lock, Futex, "parking_lot::raw_mutex::RawMutex::lock_slow;syscall"),
    ("cpp", Unsure, Futex, "std::__atomic_futex_unsigned_base::_M_futex_wait_until(int);syscall"),
    ("linux", Idle, Other, "sigsuspend;sigsuspend.isra.0_[k]"),
    ("linux", Idle, Other, "read;n_tty_read_[k]"),
    ("linux", Idle, Other, "read;inotify_read_[k]"),
    ("linux", Idle, Net, "accept4;inet_csk_accept_[k]"),
    ("linux", Idle, Other, "ret_from_fork_[k];kthread_[k];worker_thread_[k]"),
    ("linux", Stall, Poll, "getaddrinfo;poll"),
    ("linux", Stall, Pipe, "write;anon_pipe_write_[k]"),
];

#[test]
fn each_built_in_rule_speaks_of_its_stack_and_gives_a_reason() {
    let rules = Rules::load(None).unwrap();
    let mut used = Vec::new();
    for (file, action, kind, stack) in STACKS {
        let rule = rules.judge(*kind, &format!(";app;{stack};")).1;
        let rule = rule.unwrap_or_else(|| panic!("no rule for {stack}"));
        assert_eq!(rule.action, *action, "{stack}");
        assert!(rule.reason.ends_with(&format!(" ({file}.rules)")), "{stack}: {}", rule.reason);
        assert!(rule.reason.starts_with(char::is_alphabetic), "{stack}");
        used.push(&rule.reason);
    }
    for rule in rules.0.iter().filter(|it| matches!(it.action, Idle | Stall | Lock | Unsure)) {
        assert!(used.contains(&&rule.reason), "nothing tests: {}", rule.reason);
    }
}

#[test]
fn no_built_in_rule_speaks_of_an_ordinary_wait() {
    let rules = Rules::load(None).unwrap();
    for (kind, stack) in [
        (Poll, "main;fetch;poll"),
        (Condvar, "start_thread;worker;pthread_cond_wait"),
        (Sleep, "main;nanosleep"),
        (Gil, "Shop#pay (shop.rb:3);Thread::Mutex#lock;[waiting for the GVL];pthread_cond_wait"),
        (
            Condvar,
            "Thread::Mutex#synchronize;block in Shop#pay (shop.rb:3);Thread::Queue#pop;pthread_cond_wait",
        ),
        (Futex, "app::worker;std::sync::mpmc::Receiver<T>::recv;std::thread::park"),
        (
            Semaphore,
            "Queue.get (queue.py:1);Condition.wait (threading.py:3);PyThread_acquire_lock_timed",
        ),
        (Semaphore, "work (shop.py:1);_queue_SimpleQueue_get;_PyParkingLot_Park;sem_wait"),
        (Semaphore, "python3+0x12;PyThread_acquire_lock_timed;sem_wait"),
    ] {
        assert_eq!(judge(&rules, kind, stack), (kind, None), "{stack}");
    }
}

#[test]
fn pythons_own_library_is_known_by_its_path_and_not_by_a_files_name() {
    let rules = Rules::load(None).unwrap();
    let is_library = |path: &str| rules.kinds_for(Library, path.as_bytes()).contains(Net);
    assert!(is_library("/usr/lib/python3.11/socket.py"));
    assert!(is_library("/opt/lib/python3.13/http/client.py"));
    assert!(is_library("/srv/lib/python3.13/site-packages/urllib3/connection.py"));
    assert!(!is_library("/srv/lib/python3.13/site-packages/shop/client.py"));
    assert!(!is_library("/srv/shop/socket.py"));
}
