//! A tape as text. Each line is a keyword and hexadecimal words, in which `0*N` stands for N zeros.

use super::workload::{BUILD_ID, Workload};
use crate::bpf::sideband::{Change, Record};
use crate::replay::player::{Action, Entry, Step, Tape};
use bytemuck::{cast_slice, pod_read_unaligned};
use hotwait_common::account::{StateTimes, WaitPhase};
use hotwait_common::counter::Counter;
use hotwait_common::event::{EventMessage, Fault, FileMessage};
use hotwait_common::frame::mix;
use hotwait_common::message::*;
use hotwait_common::unwind::Cursor;
use hotwait_sys::region::{FileId, Region, VDSO};
use std::mem::offset_of;
use std::os::unix::ffi::OsStrExt;

const ACTIONS: [(&str, Action); 4] = [
    ("start", Action::Start),
    ("tick", Action::Tick),
    ("chunk", Action::Chunk),
    ("stop", Action::Stop),
];

/// The first lines of a tape: what must be the same when it is played.
fn preamble(workload: &Workload) -> String {
    macro_rules! layouts {
        ($($name:ty: $($field:ident)*;)*) => {
            [$(size_of::<$name>(), $(offset_of!($name, $field),)*)*]
        };
    }
    let layouts = layouts! {
        ThreadInfo: pid tid began_ns cgroup process_name thread_name;
        SampleMessage: thread stack time_ns;
        StackHeader: incomplete frames interrupted id pid is_partial time_ns;
        CopyHeader: pid id so_far time_ns mappings_changed_ns base first_pages second_base readable cursor;
        Cursor: first signature_bits thread_pointer;
        WaitMessage: open thread stack blocked runnable waker throttled_ns holder syscall syscall_arguments socket handover;
        WaitPhase: weight_ns is_sampled site stride_ns;
        RunMessage: thread stack;
        Snapshot: flags thread time_ns discarded_ns probe_ns usage peak_rss_pages last_sample parent_pid inner_tid awaited;
        StateTimes: since_ns running_ns runnable_ns blocked_ns;
        Usage: runtime_ns minor_faults voluntary_switches involuntary_switches;
        EventMessage: source thread stack time_ns detail;
        Fault: address kind start end file;
        FileMessage: id name;
    };
    let tags = [
        tag::STACK,
        tag::COPY,
        tag::WAIT,
        tag::RUN,
        tag::SNAPSHOT,
        tag::EVENT,
        tag::FILE,
        tag::SAMPLE,
    ];
    let numbers = layouts.into_iter().chain([Counter::COUNT]).map(|it| it as u64);
    let layouts = numbers.chain(tags.map(u64::from)).fold(0, mix);
    line("layouts", &[layouts]) + &line("workload", &[workload.digest])
}

fn line(keyword: &str, words: &[u64]) -> String {
    let runs = words.chunk_by(|a, b| (*a, *b) == (0, 0)).map(|run| match run {
        [word] => format!(" {word:x}"),
        zeros => format!(" 0*{}", zeros.len()),
    });
    format!("{keyword}{}\n", String::from_iter(runs))
}

pub fn write(tape: &Tape, workload: &Workload) -> String {
    let mut text = preamble(workload);
    text.extend(tape.kallsyms.lines().map(|it| format!("kallsyms {it}\n")));
    for Step { action, time_ns, inputs } in &tape.steps {
        text += &line(ACTIONS.iter().find(|it| it.1 == *action).unwrap().0, &[*time_ns]);
        text.extend(inputs.iter().map(|entry| match entry {
            Entry::Message(bytes) => {
                line("message", &Vec::from_iter(bytes.chunks(8).map(pod_read_unaligned)))
            }
            Entry::Threads(threads) => line("threads", cast_slice(threads)),
            Entry::ProbeCounters(values) => line("counters", &values[..]),
            Entry::SideBand(Record { time_ns, pid, change }) => {
                let (keyword, rest) = match change {
                    Change::Exec => ("exec", vec![]),
                    Change::Fork { parent } => ("fork", vec![u64::from(*parent)]),
                    Change::Map(Region { addresses, file_offset, path, .. }) => (
                        if *path == workload.path { "map" } else { "vdso" },
                        vec![addresses.start, addresses.end, *file_offset],
                    ),
                };
                line(keyword, &[vec![*time_ns, u64::from(*pid)], rest].concat())
            }
        }));
    }
    text
}

pub fn read(text: &str, workload: &Workload) -> Result<Tape, &'static str> {
    let lines = text.strip_prefix(&preamble(workload)).ok_or(
        "the layout of the probes' messages, or workload.s, has changed since this tape was recorded. \
         Record it again, as root: cargo test -p hotwait-record --lib record_the_tapes -- --ignored",
    )?;
    let mut tape = Tape::default();
    for line in lines.lines() {
        let (keyword, rest) = line.split_once(' ').unwrap_or((line, ""));
        if keyword == "kallsyms" {
            tape.kallsyms += &format!("{rest}\n");
            continue;
        }
        let words = rest.split_whitespace().flat_map(|word| match word.strip_prefix("0*") {
            Some(count) => vec![0; count.parse().unwrap()],
            None => vec![u64::from_str_radix(word, 16).unwrap()],
        });
        let words = Vec::from_iter(words);
        match ACTIONS.iter().find(|it| it.0 == keyword) {
            Some(&(_, action)) => {
                tape.steps.push(Step { action, time_ns: words[0], inputs: vec![] })
            }
            None => tape.steps.last_mut().unwrap().inputs.push(entry(keyword, &words, workload)),
        }
    }
    Ok(tape)
}

fn entry(keyword: &str, words: &[u64], workload: &Workload) -> Entry {
    let record =
        |change| Entry::SideBand(Record { time_ns: words[0], pid: words[1] as u32, change });
    let map = |identity, path| {
        record(Change::Map(Region::new(words[2]..words[3], words[4], identity, path)))
    };
    match keyword {
        "message" => Entry::Message(cast_slice(words).to_vec()),
        "threads" => Entry::Threads(cast_slice(words).to_vec()),
        "counters" => Entry::ProbeCounters(Box::new(words.try_into().unwrap())),
        "exec" => record(Change::Exec),
        "fork" => record(Change::Fork { parent: words[2] as u32 }),
        "map" => map(FileId::BuildId(BUILD_ID.into()), workload.path.as_os_str().as_bytes()),
        "vdso" => map(FileId::Inode { device: 0, number: 0 }, VDSO.as_bytes()),
        _ => panic!("a tape has no lines of the kind `{keyword}`"),
    }
}
