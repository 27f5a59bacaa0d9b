#![no_main]

use hotwait_record::bpf::{btf, offsets};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(btf) = btf::Btf::parse(bytes) {
        let _ = offsets::find(&btf);
        let _ = btf.offset("sample.inner.bits");
        let _ = (btf.constant("kinds", "SECOND"), btf.per_cpu_offset("count"));
        btf::with_only(&btf.attach_targets(&["word".to_owned()]));
    }
});
