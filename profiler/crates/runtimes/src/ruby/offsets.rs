//! Where one build of Ruby keeps what the walker reads.

use crate::interpreter::Version;
use serde::Deserialize;

pub struct Build<'a> {
    pub at: &'a Offsets,
    pub version: Version,
    /// The ELF address of the argument with which `__tls_get_addr` finds the running fiber's context.
    pub context: u64,
    /// The ELF address of the table of symbols.
    pub symbols: u64,
}

/// `offsets.rb` says what each is.
#[derive(Deserialize)]
pub struct Offsets {
    pub context_stack: u32,
    pub context_stack_words: u32,
    pub context_frame: u32,
    pub context_interrupts: u32,
    pub context_thread: u32,
    pub frame_pc: u32,
    pub frame_iseq: u32,
    pub frame_env: u32,
    pub frame_bytes: u32,
    pub iseq_body: u32,
    pub body_size: u32,
    pub body_code: u32,
    pub body_path: u32,
    pub body_base_label: u32,
    pub body_label: u32,
    pub body_line_entries: u32,
    pub body_line_count: u32,
    pub body_line_index: u32,
    pub line_entry_bytes: u32,
    pub entry_id: u32,
    pub entry_owner: u32,
    pub entry_definition: u32,
    pub definition_id: u32,
    pub imemo_iseq: u32,
    pub imemo_method: u32,
    pub imemo_svar: u32,
    pub class_singleton: u32,
    #[serde(flatten)]
    pub class_names: ClassNames,
    pub string_length: u32,
    pub string_pointer: u32,
    pub string_embedded: u32,
    pub symbols_ids: u32,
    pub symbols_per_page: u32,
    pub symbol_entry_bytes: u32,
    pub symbol_entry_string: u32,
    pub last_operator_id: u32,
    pub thread_ractor: u32,
    pub thread_unblock: u32,
    /// In 3.1 the native thread's fields are the thread's own.
    pub thread_native: Option<u32>,
    pub native_id: u32,
    pub native_futex: u32,
    pub ractor_running: u32,
}

/// Where a class has its name, and a singleton class its object.
#[derive(Clone, Copy, Deserialize)]
#[serde(untagged)]
pub enum ClassNames {
    Fields {
        class_path: u32,
        class_attached: u32,
    },
    /// In hidden instance variables, which 3.2 lists by shapes.
    Shapes {
        class_variables: u32,
        thread_vm: u32,
        vm_shapes: u32,
        shape_bytes: u32,
        shape_name: u32,
        shape_next_index: u32,
        shape_parent: u32,
    },
    /// The same in the hash table of 3.1.
    Table {
        class_extension: u32,
        extension_variables: u32,
        table_entries: u32,
        table_bound: u32,
    },
}
