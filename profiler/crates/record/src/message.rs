//! What comes through the ring.

use crate::stacks::copy::StackCopy;
use hotwait_common::event::{EventMessage, FileMessage};
use hotwait_common::interpreter::CodeMessage;
use hotwait_common::message::{
    CgroupMessage, CommandMessage, RunMessage, Snapshot, WaitMessage, tag,
};

pub enum Message {
    Stack(Vec<u8>),
    Copy(Box<StackCopy>),
    Wait(WaitMessage),
    Run(RunMessage),
    Snapshot(Snapshot),
    Cgroup(CgroupMessage),
    Command(Box<CommandMessage>),
    Adopt,
    Event(EventMessage),
    File(Box<FileMessage>),
    Code(Box<CodeMessage>),
}

impl Message {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        Some(match u32::from_ne_bytes(*bytes.first_chunk()?) {
            tag::STACK => Self::Stack(bytes.to_vec()),
            tag::COPY => Self::Copy(StackCopy::parse(bytes)?.into()),
            tag::WAIT => Self::Wait(bytemuck::try_pod_read_unaligned(bytes).ok()?),
            tag::RUN => Self::Run(bytemuck::try_pod_read_unaligned(bytes).ok()?),
            tag::SNAPSHOT => Self::Snapshot(bytemuck::try_pod_read_unaligned(bytes).ok()?),
            tag::CGROUP => Self::Cgroup(bytemuck::try_pod_read_unaligned(bytes).ok()?),
            tag::COMMAND => Self::Command(Box::new(bytemuck::try_pod_read_unaligned(bytes).ok()?)),
            tag::ADOPT => Self::Adopt,
            tag::CODE => Self::Code(Box::new(bytemuck::try_pod_read_unaligned(bytes).ok()?)),
            tag::EVENT => Self::Event(bytemuck::try_pod_read_unaligned(bytes).ok()?),
            tag::FILE => Self::File(Box::new(bytemuck::try_pod_read_unaligned(bytes).ok()?)),
            _ => return None,
        })
    }
}
