//! Who sent a packet that loopback or veth delivers later, or on another CPU. Every packet of the host
//! comes here, so the recorder attaches these only once it has seen such a delivery.

use crate::kernel::constants::offset;
use crate::kernel::task::{SERVING_SOFTIRQ, Task, field};
use crate::maps::threads::account_of;
use crate::sched::history::{Sender, SwitchHistory};
use aya_ebpf::EbpfContext;
use aya_ebpf::macros::{btf_tracepoint, map};
use aya_ebpf::maps::Array;
use aya_ebpf::programs::BtfTracePointContext;
use hotwait_common::frame::mix;

const PACKETS_IN_FLIGHT: u32 = 1 << 11;

/// By a hash of the packet's address. One that is overwritten loses its sender.
#[map]
static PACKETS: Array<Packet> = Array::with_max_entries(PACKETS_IN_FLIGHT, 0);

#[repr(C)]
struct Packet {
    address: u64,
    sender: Sender,
}

#[btf_tracepoint(function = "netif_rx")]
pub fn packet_is_queued(context: BtfTracePointContext) -> u32 {
    let (address, task) = (packet_of(&context), Task::current());
    let (Some(packet), Some(cpu)) = (entry(address), SwitchHistory::of_this_cpu()) else {
        return 0;
    };
    packet.address = address;
    packet.sender = match task.btf().preempt_count() {
        // A bridge passes it on, or TCP answers it.
        Some(count)
            if count & offset!(hard_interrupt_bits) == 0 && count & SERVING_SOFTIRQ != 0 =>
        {
            cpu.sender
        }
        Some(count) if count & offset!(hard_interrupt_bits) == 0 => {
            Sender { task: task.0, tid: account_of(task.btf()).map_or(0, |it| it.tid.into()) }
        }
        _ => Sender::default(),
    };
    0
}

#[btf_tracepoint(function = "netif_receive_skb")]
pub fn packet_is_delivered(context: BtfTracePointContext) -> u32 {
    let address = packet_of(&context);
    let (Some(packet), Some(cpu)) = (entry(address), SwitchHistory::of_this_cpu()) else {
        return 0;
    };
    if packet.address == address {
        (cpu.sender, cpu.packet, packet.address) = (packet.sender, address, 0);
    } else if cpu.packet != address {
        // A bridge delivers the same packet again to its own host.
        cpu.sender = Sender::default();
    }
    0
}

#[btf_tracepoint(function = "napi_poll")]
pub fn deliveries_end(_: BtfTracePointContext) -> u32 {
    if let Some(cpu) = SwitchHistory::of_this_cpu() {
        cpu.sender = Sender::default();
    }
    0
}

/// As a number: the verifier lets no pointer be hashed.
#[inline(always)]
fn packet_of(context: &BtfTracePointContext) -> u64 {
    field(context.as_ptr() as u64, 0)
}

#[inline(always)]
fn entry(address: u64) -> Option<&'static mut Packet> {
    let index = (mix(0, address) >> 32) as u32 % PACKETS_IN_FLIGHT;
    // SAFETY: an array's entry lives as long as the program.
    PACKETS.get_ptr_mut(index).map(|packet| unsafe { &mut *packet })
}
