//! Where one HotSpot process keeps what, by its own tables. Where a field has several names, releases
//! have renamed it, or moved it to another class.

use super::structs::VmStructs;
use crate::managed::RemoteMemory;
use hotwait_common::runtimes::hotspot::{Heap, Layout, MAX_HEAPS};

/// Fails with the name of what is missing.
type Found<T> = Result<T, &'static str>;

const CALL_STUB: &str = "StubRoutines::_call_stub_return_address";
const INTERPRETER: &str = "AbstractInterpreter::_code";

pub struct Offsets {
    pub layout: Layout,
    /// From JDK 20 on, compressed numbers have no zero bytes.
    pub skips_zero_bytes: bool,
    pub call_stub_return: u64,
    pub block_is_used: u16,
    pub debug_info: DebugInfo,
    pub pc_desc_bytes: u16,
    pub pc_desc_pc: u16,
    pub pc_desc_scope: u16,
    pub const_words: u16,
    pub const_flags: u16,
    pub source_file_index: SourceFileIndex,
}

/// The fields that lead to the three tables of an nmethod's debug information.
pub struct DebugInfo {
    /// The pointer from which `pcs`, `pcs_end` and `scopes` count; `None` where that is the nmethod.
    pub base: Option<u16>,
    pub pcs: u16,
    pub pcs_end: u16,
    pub scopes: u16,
    /// The same for the table of methods, and the offsets that add up to it.
    pub metadata_base: Option<u16>,
    pub metadata: Metadata,
}

pub enum Metadata {
    /// An `int`.
    At(u16),
    /// A `uint16_t`, from the blob's data, as in JDK 23 and 24.
    InData { data: u16, offset: u16 },
}

pub enum SourceFileIndex {
    InPool(u16),
    InClass(u16),
}

fn static_word(structs: &VmStructs, memory: &RemoteMemory, name: &'static str) -> Found<u64> {
    memory.get(structs.get(name)?, 0u64).filter(|it| *it != 0).ok_or(name)
}

/// The code cache is made first, and then these.
pub fn has_started(structs: &VmStructs, memory: &RemoteMemory) -> bool {
    [CALL_STUB, INTERPRETER].into_iter().all(|name| static_word(structs, memory, name).is_ok())
}

/// From JDK 10 on, the interpreter gives the rest of its room to other code once it is generated.
pub fn is_interpreter_whole(structs: &VmStructs, major: u32, memory: &RemoteMemory) -> bool {
    let queue = static_word(structs, memory, INTERPRETER).unwrap_or(0);
    let field = |name| memory.get::<u32>(queue, structs.offset(name).ok()?);
    major < 10 || field("StubQueue::_queue_end") == field("StubQueue::_buffer_limit")
}

/// That of the JDK, and HotSpot's own in full.
pub fn version(structs: &VmStructs, memory: &RemoteMemory) -> Option<(u32, String)> {
    let release = static_word(structs, memory, "Abstract_VM_Version::_s_vm_release").ok()?;
    let major = memory.get(structs.get("Abstract_VM_Version::_vm_major_version").ok()?, 0u64)?;
    // JDK 8's HotSpot had the number 25, before they were given one number.
    let is_eight = major == 25 && structs.get("CodeCache::_heap").is_ok();
    Some((if is_eight { 8 } else { major }, memory.c_string(release)?))
}

impl Offsets {
    pub fn of(structs: &VmStructs, major: u32, memory: &RemoteMemory) -> Found<Self> {
        let offset = |names| structs.offset(names);
        Ok(Self {
            layout: layout(structs, major, memory)?,
            skips_zero_bytes: major >= 20,
            call_stub_return: static_word(structs, memory, CALL_STUB)?,
            block_is_used: offset("HeapBlock::Header::_used")?,
            debug_info: debug_info(structs)?,
            pc_desc_bytes: offset("PcDesc")?.max(1),
            pc_desc_pc: offset("PcDesc::_pc_offset")?,
            pc_desc_scope: offset("PcDesc::_scope_decode_offset")?,
            const_words: offset("ConstMethod::_constMethod_size")?,
            const_flags: offset("ConstMethod::_flags ConstMethod::_flags._flags")?,
            source_file_index: (offset("ConstantPool::_source_file_name_index"))
                .map(SourceFileIndex::InPool)
                .or(
                    offset("InstanceKlass::_source_file_name_index").map(SourceFileIndex::InClass)
                )?,
        })
    }
}

fn debug_info(structs: &VmStructs) -> Found<DebugInfo> {
    let offset = |names| structs.offset(names);
    let base = offset("nmethod::_immutable_data").ok();
    let scopes = offset("nmethod::_scopes_data_offset CompiledMethod::_scopes_data_begin")?;
    let (metadata_base, metadata) = match offset("CodeBlob::_mutable_data") {
        Ok(base) => (Some(base), Metadata::At(offset("CodeBlob::_relocation_size")?)),
        Err(_) if base.is_some() => {
            let data = offset("CodeBlob::_data_offset")?;
            (None, Metadata::InData { data, offset: offset("nmethod::_metadata_offset")? })
        }
        Err(_) => (None, Metadata::At(offset("nmethod::_metadata_offset")?)),
    };
    Ok(DebugInfo {
        base,
        pcs: offset("nmethod::_scopes_pcs_offset")?,
        pcs_end: if base.is_some() { scopes } else { offset("nmethod::_dependencies_offset")? },
        scopes,
        metadata_base,
        metadata,
    })
}

fn layout(structs: &VmStructs, major: u32, memory: &RemoteMemory) -> Found<Layout> {
    let offset = |names| structs.offset(names);
    let queue = static_word(structs, memory, INTERPRETER)?;
    let (buffer, limit) = (offset("StubQueue::_stub_buffer")?, offset("StubQueue::_buffer_limit")?);
    let mut layout = Layout {
        interpreter: memory.get(queue, buffer).ok_or(INTERPRETER)?,
        interpreter_bytes: memory.get(queue, limit).ok_or(INTERPRETER)?,
        address_mask: if offset("CodeBlob::_code_begin").is_ok() { u32::MAX } else { 0 },
        block_header_bytes: offset("HeapBlock")?,
        blob_name: offset("CodeBlob::_name")?,
        blob_code: offset("CodeBlob::_code_begin CodeBlob::_code_offset")?,
        blob_frame_words: offset("CodeBlob::_frame_size")?,
        blob_frame_complete: offset("CodeBlob::_frame_complete_offset")?,
        nmethod_compile_id: offset("nmethod::_compile_id")?,
        nmethod_deopt_handlers: [
            offset(
                "CompiledMethod::_deopt_handler_begin nmethod::_deopt_handler_offset \
                 nmethod::_deoptimize_offset",
            )?,
            offset(
                "CompiledMethod::_deopt_mh_handler_begin nmethod::_deopt_mh_handler_offset \
                 nmethod::_deoptimize_mh_offset",
            )?,
        ],
        nmethod_original_pc: offset("nmethod::_orig_pc_offset")?,
        method_const: offset("Method::_constMethod")?,
        const_pool: offset("ConstMethod::_constants")?,
        const_name_index: offset("ConstMethod::_name_index")?,
        const_code_size: offset("ConstMethod::_code_size")?,
        const_bytes: offset("ConstMethod")?,
        pool_bytes: offset("ConstantPool")?,
        pool_holder: offset("ConstantPool::_pool_holder")?,
        class_name: offset("Klass::_name")?,
        symbol_hash: offset("Symbol::_identity_hash")
            .or(offset("Symbol::_hash_and_refcount").map(|it| it.wrapping_add(2)))?,
        frame_bytecode: match major {
            8 => 7 * 8,
            // It also keeps the stack's extent there.
            19.. if cfg!(target_arch = "aarch64") => 9 * 8,
            _ => 8 * 8,
        },
        nmethod_method: offset("nmethod::_method CompiledMethod::_method")?,
        const_signature_index: offset("ConstMethod::_signature_index")?,
        symbol_length: offset("Symbol::_length")?,
        symbol_body: offset("Symbol::_body")?,
        ..Layout::default()
    };
    add_heaps(structs, memory, &mut layout)?;
    Ok(layout)
}

fn add_heaps(structs: &VmStructs, memory: &RemoteMemory, layout: &mut Layout) -> Found<()> {
    const HEAPS: &str = "CodeCache::_heaps";
    let offset = |names| structs.offset(names).map(u64::from);
    let addresses = match static_word(structs, memory, HEAPS) {
        Err(_) => vec![static_word(structs, memory, "CodeCache::_heap")?],
        Ok(array) => {
            let length = offset("GrowableArrayBase::_len GenericGrowableArray::_len")?;
            let count = memory.get::<u32>(array, length).filter(|it| *it as usize <= MAX_HEAPS);
            let data = memory.get(array, offset("GrowableArray<int>::_data")?).ok_or(HEAPS)?;
            let each = (0..count.ok_or(HEAPS)?).map(|nth| memory.get(data, 8 * nth));
            each.collect::<Option<_>>().ok_or(HEAPS)?
        }
    };
    let (space, map) = (offset("CodeHeap::_memory")?, offset("CodeHeap::_segmap")?);
    let (low, high) =
        (offset("VirtualSpace::_low_boundary")?, offset("VirtualSpace::_high_boundary")?);
    let bits = offset("CodeHeap::_log2_segment_size")?;
    let mut heaps = Vec::new();
    for heap in addresses {
        let word = |offset: u64| memory.get::<u64>(heap, offset).ok_or(HEAPS);
        heaps.push(Heap { start: word(space + low)?, segment_map: word(map + low)? });
        layout.code_end = layout.code_end.max(word(space + high)?);
        layout.segment_bits = word(bits)? as u16;
    }
    heaps.sort_by_key(|heap| heap.start);
    let last = *heaps.last().ok_or(HEAPS)?;
    layout.heaps = std::array::from_fn(|nth| heaps.get(nth).copied().unwrap_or(last));
    (layout.heaps[0].start..layout.code_end)
        .contains(&layout.interpreter)
        .then_some(())
        .ok_or(HEAPS)
}
