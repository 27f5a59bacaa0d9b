//! A reader of BTF that says where a field is, how large a struct is, what an enum's constant is,
//! where a per-CPU variable lies, and which id an attach target has. aya's own reader keeps most of
//! these private, and btf-rs takes much more time and memory, which every start would pay.

use anyhow::{Context, Result, ensure};

const MAGIC: u16 = 0xeb9f;
/// Anonymous members and qualifiers nest far less than this, except in a looping file.
const MAX_NESTING: u32 = 8;

mod kind {
    pub const INT: u32 = 1;
    pub const PTR: u32 = 2;
    pub const ARRAY: u32 = 3;
    pub const STRUCT: u32 = 4;
    pub const UNION: u32 = 5;
    pub const ENUM: u32 = 6;
    pub const TYPEDEF: u32 = 8;
    pub const VOLATILE: u32 = 9;
    pub const CONST: u32 = 10;
    pub const FUNC: u32 = 12;
    pub const FUNC_PROTO: u32 = 13;
    pub const VAR: u32 = 14;
    pub const DATASEC: u32 = 15;
    pub const DECL_TAG: u32 = 17;
    pub const TYPE_TAG: u32 = 18;
    pub const ENUM64: u32 = 19;
}

#[derive(Clone, Copy)]
struct Type<'a> {
    name: u32,
    info: u32,
    size_or_type: u32,
    /// Members, variables and the like.
    items: &'a [u8],
}

impl<'a> Type<'a> {
    /// The inner `None` is a kind that is unknown.
    fn parse(rest: &mut &'a [u8]) -> Option<Option<Self>> {
        let (head, tail) = rest.split_at_checked(12)?;
        let [name, info, size_or_type]: [u32; 3] = bytemuck::pod_read_unaligned(head);
        let mut found = Self { name, info, size_or_type, items: &[] };
        let count = (info & 0xff_ffff) as usize;
        let item_bytes = match found.kind() {
            kind::INT | kind::VAR | kind::DECL_TAG => 4,
            kind::ARRAY => 12,
            kind::STRUCT | kind::UNION | kind::DATASEC | kind::ENUM64 => 12 * count,
            kind::ENUM | kind::FUNC_PROTO => 8 * count,
            ..=kind::ENUM64 => 0,
            _ => return Some(None),
        };
        (found.items, *rest) = tail.split_at_checked(item_bytes)?;
        Some(Some(found))
    }

    fn kind(&self) -> u32 {
        self.info >> 24 & 0x7f
    }

    fn triples(&self) -> impl Iterator<Item = [u32; 3]> {
        self.items.chunks_exact(12).map(bytemuck::pod_read_unaligned)
    }
}

pub struct Btf<'a> {
    section: &'a [u8],
    /// Where each type starts in that.
    types: Vec<u32>,
    strings: &'a [u8],
    /// The types that are looked up by name.
    named: rustc_hash::FxHashMap<(u32, &'a [u8]), Type<'a>>,
}

impl<'a> Btf<'a> {
    pub fn parse(data: &'a [u8]) -> Result<Self> {
        let header = data.get(..24).context("it is too short")?;
        let [magic, header_bytes, types_at, types_bytes, strings_at, strings_bytes]: [u32; 6] =
            bytemuck::pod_read_unaligned(header);
        ensure!(magic as u16 == MAGIC, "it is not BTF");
        let section = |at: u32, bytes: u32| {
            let start = header_bytes as usize + at as usize;
            data.get(start..start + bytes as usize).context("it is cut short")
        };
        let mut rest = section(types_at, types_bytes)?;
        let strings = section(strings_at, strings_bytes)?;
        let mut btf = Self { section: rest, types: Vec::new(), strings, named: Default::default() };
        while rest.len() >= 12 {
            let start = (btf.section.len() - rest.len()) as u32;
            // A newer kind has an unknown length. What precedes it may well suffice.
            let Some(found) = Type::parse(&mut rest).context("it is cut short")? else { break };
            btf.types.push(start);
            if matches!(found.kind(), kind::STRUCT | kind::ENUM | kind::DATASEC) {
                btf.named.entry((found.kind(), btf.string(found.name))).or_insert(found);
            }
        }
        Ok(btf)
    }

    /// Those of these tracepoints' typedefs and functions that the kernel has, in order.
    pub fn attach_targets(&self, names: &[String]) -> Vec<AttachTarget> {
        let all = (1..).map_while(|id| Some((id, self.by_id(id)?)));
        let candidates =
            all.filter(|(_, found)| matches!(found.kind(), kind::TYPEDEF | kind::FUNC));
        let target = |(id, found): (u32, Type)| {
            let text = self.string(found.name);
            Some(AttachTarget {
                id,
                kind: found.kind(),
                name: names.iter().find(|name| name.as_bytes() == text)?.clone(),
            })
        };
        candidates.filter_map(target).collect()
    }

    /// How many a probe there is given.
    pub fn tracepoint_arguments(&self, name: &str) -> Option<usize> {
        let typedef = self.attach_targets(&[format!("btf_trace_{name}")]).pop()?;
        let function = self.by_id(self.unqualified(typedef.id)?.size_or_type)?;
        // The first is the kernel's own.
        (function.items.len() / 8).checked_sub(1)
    }

    pub fn size_of(&self, name: &str) -> Option<u32> {
        Some(self.find(kind::STRUCT, name)?.size_or_type)
    }

    /// For a path such as `task_struct.se.cfs_rq`.
    pub fn bit_offset(&self, path: &str) -> Option<u32> {
        let mut names = path.split('.');
        let mut holder = self.find(kind::STRUCT, names.next()?)?;
        let mut bits = 0u32;
        for name in names {
            let (offset, member) = self.member(holder, name, 0)?;
            bits = bits.checked_add(offset)?;
            holder = member;
        }
        Some(bits)
    }

    pub fn offset(&self, path: &str) -> Option<u32> {
        Some(self.bit_offset(path)? / 8)
    }

    /// The names and values of an enum.
    pub fn constants(&self, enumeration: &str) -> impl Iterator<Item = (&'a [u8], u32)> {
        let items = self.find(kind::ENUM, enumeration).map_or(&[][..], |found| found.items);
        let pairs = items.chunks_exact(8).map(bytemuck::pod_read_unaligned::<[u32; 2]>);
        pairs.map(|[name, value]| (self.string(name), value))
    }

    pub fn constant(&self, enumeration: &str, name: &str) -> Option<u32> {
        self.constants(enumeration).find(|it| it.0 == name.as_bytes()).map(|(_, value)| value)
    }

    /// Whether anything at all has this name.
    pub fn has_name(&self, name: &str) -> bool {
        memchr::memmem::find(self.strings, format!("\0{name}\0").as_bytes()).is_some()
    }

    pub fn per_cpu_offset(&self, variable: &str) -> Option<u32> {
        let section = self.find(kind::DATASEC, ".data..percpu")?;
        let is_wanted =
            |id| self.by_id(id).is_some_and(|it| self.string(it.name) == variable.as_bytes());
        section.triples().find(|[id, ..]| is_wanted(*id)).map(|[_, offset, _]| offset)
    }

    fn member(&self, holder: Type, name: &str, nesting: u32) -> Option<(u32, Type<'a>)> {
        if nesting > MAX_NESTING || !matches!(holder.kind(), kind::STRUCT | kind::UNION) {
            return None;
        }
        let has_bitfields = holder.info >> 31 != 0;
        holder.triples().find_map(|[member_name, id, bits]| {
            let offset = if has_bitfields { bits & 0xff_ffff } else { bits };
            match self.string(member_name) {
                b"" => {
                    let (inner, member) = self.member(self.unqualified(id)?, name, nesting + 1)?;
                    Some((offset.checked_add(inner)?, member))
                }
                found if found == name.as_bytes() => Some((offset, self.unqualified(id)?)),
                _ => None,
            }
        })
    }

    fn unqualified(&self, id: u32) -> Option<Type<'a>> {
        let chain = std::iter::successors(self.by_id(id), |outer| self.by_id(outer.size_or_type));
        chain.take(MAX_NESTING as usize).find(|found| {
            !matches!(found.kind(), kind::TYPEDEF | kind::VOLATILE | kind::CONST | kind::TYPE_TAG)
        })
    }

    fn find(&self, kind: u32, name: &str) -> Option<Type<'a>> {
        self.named.get(&(kind, name.as_bytes())).copied()
    }

    fn by_id(&self, id: u32) -> Option<Type<'a>> {
        let start = *self.types.get(id.checked_sub(1)? as usize)?;
        Type::parse(&mut &self.section[start as usize..])?
    }

    fn string(&self, offset: u32) -> &'a [u8] {
        let rest = self.strings.get(offset as usize..).unwrap_or_default();
        rest.split(|byte| *byte == 0).next().unwrap_or_default()
    }
}

/// A kernel function, or a tracepoint's typedef, that a probe can attach to.
pub struct AttachTarget {
    id: u32,
    kind: u32,
    pub name: String,
}

/// BTF in which these have the kernel's numbers, and all else is blank. It is all that aya needs to
/// attach, and takes it a small part of the time and memory of the kernel's own.
pub fn with_only(targets: &[AttachTarget]) -> Vec<u8> {
    let (mut types, mut strings) = (Vec::new(), vec![0]);
    for AttachTarget { id, kind, name } in targets {
        types.resize(*id as usize - 1, [0, kind::PTR << 24, 0]);
        types.push([strings.len() as u32, kind << 24, 0]);
        strings.extend(name.bytes().chain([0]));
    }
    let bytes = size_of_val(&types[..]) as u32;
    let header = [u32::from(MAGIC) | 1 << 16, 24, 0, bytes, bytes, strings.len() as u32];
    [bytemuck::cast_slice(&header), bytemuck::cast_slice(&types), &strings[..]].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `struct outer { int a; const union { int b: 3 (at bit 5); }; }`, the union at byte 8.
    fn sample() -> Vec<u8> {
        let strings = b"\0outer\0a\0b\0";
        let types: &[&[u32]] = &[
            &[0, kind::INT << 24, 4, 32],
            &[0, 1 << 31 | kind::UNION << 24 | 1, 4, 9, 1, 3 << 24 | 5],
            &[0, kind::CONST << 24, 2],
            &[1, kind::STRUCT << 24 | 2, 12, 7, 1, 0, 0, 3, 64],
        ];
        let types = types.concat();
        let bytes = 4 * types.len() as u32;
        let header = [u32::from(MAGIC) | 1 << 16, 24, 0, bytes, bytes, strings.len() as u32];
        [bytemuck::cast_slice(&header), bytemuck::cast_slice(&types), &strings[..]].concat()
    }

    #[test]
    fn finds_a_bitfield_inside_an_anonymous_union() {
        let data = sample();
        let btf = Btf::parse(&data).unwrap();
        assert_eq!(btf.bit_offset("outer.b"), Some(69));
        assert_eq!(btf.offset("outer.a"), Some(0));
        assert_eq!(btf.size_of("outer"), Some(12));
        assert_eq!(btf.offset("outer.c"), None);
        assert!(btf.has_name("outer") && !btf.has_name("out"));
    }

    #[test]
    fn no_changed_byte_panics_and_every_cut_is_refused() {
        let data = sample();
        for index in 0..data.len() {
            assert!(Btf::parse(&data[..index]).is_err());
            for byte in [0, 1, 2, 3, 4, 0x7f, 0xff] {
                let mut changed = data.clone();
                changed[index] = byte;
                let _ = Btf::parse(&changed).map(|btf| btf.offset("outer.b"));
            }
        }
    }
}
