//! Reading `.eh_frame`, and reducing its rows to [`Rule`]s.

use crate::elf::{Architecture, Elf};
use gimli::{
    AArch64, BaseAddresses, CfaRule, CieOrFde, EhFrame, EhFrameHdr, EndianSlice,
    FrameDescriptionEntry, LittleEndian, Operation, RegisterRule, UnwindContext, UnwindExpression,
    UnwindSection, UnwindTableRow, X86_64,
};
use hotwait_common::arch;
use hotwait_common::table::{Rule, RuleKind, SavedAt};
use object::read::elf::ProgramHeader;
use rustc_hash::FxHashMap;
use std::ops::Range;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// The rules of one function, each with the address that it holds from.
pub struct Function {
    pub addresses: Range<u64>,
    pub rules: Vec<(u64, Rule)>,
}

impl Function {
    pub(crate) fn with_rule(addresses: Range<u64>, rule: Rule) -> Self {
        Self { rules: vec![(addresses.start, rule)], addresses }
    }
}

/// DWARF's numbers for this machine. Of another's files, only the bounds of functions are used.
const IS_ARM64: bool = matches!(Architecture::NATIVE, Architecture::Arm64);
const STACK_POINTER: gimli::Register = if IS_ARM64 { AArch64::SP } else { X86_64::RSP };
const FRAME_POINTER: gimli::Register = if IS_ARM64 { AArch64::X29 } else { X86_64::RBP };

pub struct CallFrames<'a> {
    section: EhFrame<Bytes<'a>>,
    bases: BaseAddresses,
}

impl<'a> CallFrames<'a> {
    pub fn of(elf: &Elf<'a>) -> Option<Self> {
        let addresses = addresses(elf)?;
        let bases = BaseAddresses::default().set_eh_frame(addresses.start);
        let mut section = EhFrame::new(elf.bytes(addresses)?, LittleEndian);
        section.set_address_size(8);
        if elf.architecture == Architecture::Arm64 {
            section.set_vendor(gimli::Vendor::AArch64);
        }
        Some(Self { section, bases })
    }

    pub fn function_ranges(&self) -> Vec<Range<u64>> {
        let mut ranges = Vec::new();
        self.for_each_entry(|entry| ranges.push(entry.initial_address()..entry.end_address()));
        ranges
    }

    pub fn functions(&self) -> Vec<Function> {
        let mut context = UnwindContext::new();
        let mut functions = Vec::new();
        self.for_each_entry(|entry| {
            let addresses = entry.initial_address()..entry.end_address();
            functions.push(Function { addresses, rules: self.rules(entry, &mut context) });
        });
        functions
    }

    /// Those of the function that starts here.
    pub fn rules_of(&self, start: u64) -> Option<Vec<(u64, Rule)>> {
        let entry = self.section.fde_for_address(&self.bases, start, EhFrame::cie_from_offset);
        Some(self.rules(&entry.ok()?, &mut UnwindContext::new()))
    }

    /// A broken entry costs only itself, unless its length is what is broken.
    fn for_each_entry(&self, mut visit: impl FnMut(&FrameDescriptionEntry<Bytes<'a>>)) {
        let mut common = FxHashMap::default();
        let mut entries = self.section.entries(&self.bases);
        while let Ok(Some(entry)) = entries.next() {
            let CieOrFde::Fde(partial) = entry else { continue };
            let parsed = partial.parse(|section, bases, offset| {
                common
                    .entry(offset.0)
                    .or_insert_with(|| section.cie_from_offset(bases, offset))
                    .clone()
            });
            parsed.iter().for_each(&mut visit);
        }
    }

    fn rules(
        &self,
        entry: &FrameDescriptionEntry<Bytes<'a>>,
        context: &mut UnwindContext<usize>,
    ) -> Vec<(u64, Rule)> {
        let mut known_until = entry.initial_address();
        if entry.is_signal_trampoline() {
            return vec![(known_until, Rule::of_kind(RuleKind::Signal))];
        }
        let mut rules: Vec<(u64, Rule)> = Vec::new();
        if let Ok(mut rows) = entry.rows(&self.section, &self.bases, context) {
            while let Ok(Some(row)) = rows.next_row() {
                let rule = self
                    .reduce(row, entry.cie().return_address_register())
                    .unwrap_or(Rule::UNSUPPORTED);
                if rules.last().is_none_or(|(_, last)| *last != rule) {
                    rules.push((row.start_address(), rule));
                }
                known_until = row.end_address();
            }
        }
        if known_until < entry.end_address() {
            rules.push((known_until, Rule::UNSUPPORTED));
        }
        rules
    }

    fn reduce(&self, row: &UnwindTableRow<usize>, column: gimli::Register) -> Option<Rule> {
        let return_address = match row.register(column) {
            None | Some(RegisterRule::SameValue) if IS_ARM64 => RegisterRule::Register(column),
            None | Some(RegisterRule::Undefined) => return Some(Rule::of_kind(RuleKind::Root)),
            Some(rule) => rule,
        };
        let mut rule = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                based_on(RuleKind::Offset, *register, *offset)?
            }
            CfaRule::Expression(expression) => cfa_from(&self.operations(expression)?)?,
        };
        match return_address {
            RegisterRule::Offset(offset) => rule.return_offset = offset.try_into().ok()?,
            RegisterRule::Register(holder) if rule.kind == RuleKind::Offset => {
                rule.kind = RuleKind::ReturnInRegister;
                rule.addend = arch::register_from_dwarf(holder.0)?.0.into();
            }
            _ => return None,
        }
        // `longjmp` and its kin restore a stack pointer that is not the CFA.
        if !matches!(row.register(STACK_POINTER), None | Some(RegisterRule::ValOffset(0))) {
            return None;
        }
        let unknown = (SavedAt::Unknown, 0);
        (rule.fp, rule.fp_offset) = self.saved_at(row.register(FRAME_POINTER)).unwrap_or(unknown);
        if !IS_ARM64 {
            (rule.rbx, rule.rbx_offset) =
                self.saved_at(row.register(X86_64::RBX)).unwrap_or(unknown);
        }
        Some(rule)
    }

    fn saved_at(&self, rule: Option<RegisterRule<usize>>) -> Option<(SavedAt, i32)> {
        match rule {
            None | Some(RegisterRule::SameValue) => Some((SavedAt::Unchanged, 0)),
            Some(RegisterRule::Offset(offset)) => Some((SavedAt::Cfa, offset.try_into().ok()?)),
            Some(RegisterRule::Expression(expression)) => match self.operations(&expression)?[..] {
                [Operation::RegisterOffset { register: FRAME_POINTER, offset, .. }] => {
                    Some((SavedAt::Fp, offset.try_into().ok()?))
                }
                _ => None,
            },
            _ => None,
        }
    }

    fn operations(
        &self,
        expression: &UnwindExpression<usize>,
    ) -> Option<Vec<Operation<Bytes<'a>>>> {
        let encoding =
            gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 1 };
        let mut operations = expression.get(&self.section).ok()?.operations(encoding);
        std::iter::from_fn(|| operations.next().transpose()).collect::<Result<_, _>>().ok()
    }
}

fn based_on(kind: RuleKind, register: gimli::Register, offset: i64) -> Option<Rule> {
    let (base, offset) = (arch::register_from_dwarf(register.0)?, offset.try_into().ok()?);
    Some(Rule { base, offset, ..Rule::of_kind(kind) })
}

/// The few expressions that compilers, linkers and OpenSSL really write.
fn cfa_from(operations: &[Operation<Bytes>]) -> Option<Rule> {
    use Operation::*;
    let (RegisterOffset { register, offset, .. }, rest) = operations.split_first()? else {
        return None;
    };
    let (kind, addend) = match rest {
        [] => (RuleKind::Offset, 0),
        [Deref { size: 8, .. }] => (RuleKind::Load, 0),
        [Deref { size: 8, .. }, PlusConstant { value }] => (RuleKind::Load, *value),
        [
            RegisterOffset { register: X86_64::R9, offset: 0, .. },
            UnsignedConstant { value: 8 },
            Mul,
            Plus,
            Deref { size: 8, .. },
            PlusConstant { value },
        ] => (RuleKind::LoadIndexed, *value),
        [
            RegisterOffset { register: X86_64::RA, offset: 0, .. },
            UnsignedConstant { value: 15 },
            And,
            UnsignedConstant { value: pushed_from },
            Ge,
            UnsignedConstant { value: 3 },
            Shl,
            Plus,
        ] => (RuleKind::Plt, *pushed_from),
        _ => return None,
    };
    Some(Rule { addend: addend.try_into().ok()?, ..based_on(kind, *register, *offset)? })
}

/// Where a file's `.eh_frame` lies.
pub fn addresses(elf: &Elf) -> Option<Range<u64>> {
    let section = elf.addresses_of(".eh_frame").filter(|_| elf.has_code_sections());
    section.or_else(|| find_through_header(elf))
}

/// For a file without section headers. It ends with the last entry that the header's index has.
fn find_through_header(elf: &Elf) -> Option<Range<u64>> {
    let segment = elf.program_header(object::elf::PT_GNU_EH_FRAME)?;
    let address = segment.p_vaddr(object::LittleEndian);
    let header = EhFrameHdr::new(
        elf.bytes(address..address.checked_add(segment.p_memsz(object::LittleEndian))?)?,
        LittleEndian,
    );
    let bases = BaseAddresses::default().set_eh_frame_hdr(address);
    let header = header.parse(&bases, 8).ok()?;
    let start = header.eh_frame_ptr().direct().ok()?;
    let by_index = || {
        let index = header.table()?;
        let mut entries = index.iter(&bases);
        let last = std::iter::from_fn(|| entries.next().ok()??.1.direct().ok()).max()?;
        let length = u32::from_le_bytes(*elf.bytes(last..last.checked_add(4)?)?.first_chunk()?);
        last.checked_add(4 + u64::from(length)).filter(|end| *end > start)
    };
    Some(start..by_index().or_else(|| Some(elf.image.segment_at(start)?.addresses.end))?)
}
