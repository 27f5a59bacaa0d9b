//! Following a function's stack forward, one instruction at a time.

use super::effect::{Effect, RegisterOffset};
use super::frame::{Cfa, Frame, SaveLocation};
use iced_x86::Register::{self, RBP, RBX, RSP};

/// The state of a function's stack before one of its instructions.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct StackState {
    /// How far the CFA lies above rsp, while that is known.
    above_rsp: Option<i32>,
    /// The same for rbp, while it is a frame pointer.
    above_rbp: Option<i32>,
    /// The CFA, by the register that rsp was last copied to: as before the stack is realigned.
    copy: Option<RegisterOffset>,
    /// Where on the realigned stack that was stored, and how far the CFA lies above its value.
    slot: Option<(RegisterOffset, i32)>,
    rbp: SaveLocation,
    rbx: SaveLocation,
}

impl StackState {
    pub const ENTRY: Self = Self {
        above_rsp: Some(8),
        above_rbp: None,
        copy: None,
        slot: None,
        rbp: SaveLocation::InRegister,
        rbx: SaveLocation::InRegister,
    };

    pub fn can_return(self) -> bool {
        self.above_rsp == Self::ENTRY.above_rsp
    }

    /// `None` where the CFA has been lost track of.
    pub fn frame(self) -> Option<Frame> {
        let cfa = match (self.above_rbp, self.above_rsp, self.slot) {
            (Some(offset), ..) => Cfa::Is(RegisterOffset::new(RBP, offset)),
            (_, Some(offset), _) => {
                Cfa::Is(RegisterOffset::new(RSP, Some(offset).filter(|it| *it >= 8)?))
            }
            (_, _, Some((at, addend))) => Cfa::Loaded(at, addend),
            _ => Cfa::Is(self.copy?),
        };
        Some(Frame { cfa, rbp: self.rbp, rbx: self.rbx })
    }

    /// After a call, which keeps the copy only in a register that `survives` it.
    pub fn after_call(mut self, survives: impl FnOnce(Register) -> bool) -> Self {
        self.copy = self.copy.filter(|copy| survives(copy.base));
        self
    }

    pub fn after(mut self, effects: &[Effect]) -> Self {
        effects.iter().for_each(|effect| self.apply(*effect));
        self
    }

    fn apply(&mut self, effect: Effect) {
        match effect {
            Effect::Set(to, from) => {
                let (height, slot) = (self.height_of(from), self.slot);
                let is_frame_pointer = (to, from) == (RBP, RegisterOffset::new(RSP, 0))
                    && height.map(SaveLocation::Pushed) == Some(self.rbp);
                let is_copy = from.base == RSP || self.copy.is_some_and(|it| it.base == to);
                self.overwrite(to);
                if to == RSP {
                    self.above_rsp = height;
                    self.slot = slot.filter(|_| from.base == RSP).and_then(|(at, addend)| {
                        Some((
                            RegisterOffset::new(RSP, at.offset.checked_sub(from.offset)?),
                            addend,
                        ))
                    });
                } else if is_frame_pointer {
                    // Elsewhere than right above its saved value, rbp is just a pointer to some local.
                    self.above_rbp = height;
                } else if let Some(height) = height.filter(|_| is_copy) {
                    self.copy = Some(RegisterOffset::new(to, height));
                }
            }
            Effect::Load(to, at) => {
                let place = self.height_of(at).map(SaveLocation::Pushed);
                let height = self.slot.filter(|(slot, _)| *slot == at).map(|(_, addend)| addend);
                self.overwrite(to);
                self.change(to, |saved| {
                    if Some(saved) == place { SaveLocation::InRegister } else { saved }
                });
                match height {
                    _ if to == RSP => self.above_rsp = height,
                    Some(height) => self.copy = Some(RegisterOffset::new(to, height)),
                    None => {}
                }
            }
            Effect::Store(at, from) => {
                self.apply(Effect::Overwrite(at, 8));
                if let Some(below) = self.height_of(at).filter(|_| at.base == RSP) {
                    self.change(from, |it| {
                        if it == SaveLocation::InRegister {
                            SaveLocation::Pushed(below)
                        } else {
                            it
                        }
                    });
                } else if let Some(copy) = self.copy.filter(|it| it.base == from && at.base == RSP)
                {
                    self.slot = self.slot.or(Some((at, copy.offset)));
                }
            }
            Effect::Overwrite(at, bytes) => {
                self.slot = self.slot.filter(|(slot, _)| !at.overlaps(bytes, *slot));
            }
            Effect::Clobber(register) => self.overwrite(register),
        }
        if self.can_return() && matches!(effect, Effect::Set(RSP, _)) {
            // Whatever was saved in the frame has been restored, by a pop or otherwise.
            let restored = |saved| {
                if let SaveLocation::Pushed(_) = saved { SaveLocation::InRegister } else { saved }
            };
            (self.rbp, self.rbx) = (restored(self.rbp), restored(self.rbx));
        }
    }

    /// How far the CFA lies above this address.
    fn height_of(self, sum: RegisterOffset) -> Option<i32> {
        let by_copy = self.copy.filter(|copy| copy.base == sum.base).map(|copy| copy.offset);
        let above_base = match sum.base {
            RSP => self.above_rsp,
            RBP => self.above_rbp.or(by_copy),
            _ => by_copy,
        };
        above_base?.checked_sub(sum.offset)
    }

    fn overwrite(&mut self, register: Register) {
        self.change(register, |saved| {
            if saved == SaveLocation::InRegister { SaveLocation::Lost } else { saved }
        });
        self.copy = self.copy.filter(|copy| copy.base != register);
        match register {
            RSP => (self.above_rsp, self.slot) = (None, None),
            RBP => self.above_rbp = None,
            _ => {}
        }
    }

    fn change(&mut self, register: Register, how: impl FnOnce(SaveLocation) -> SaveLocation) {
        match register {
            RBP => self.rbp = how(self.rbp),
            RBX => self.rbx = how(self.rbx),
            _ => {}
        }
    }
}
