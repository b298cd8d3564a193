//! The dense form of a map: a hash table whose collision chains live in the table itself.
//!
//! Each slot has a tag byte. Its top bit is clear in the head of a chain, which always sits in the
//! slot that its keys hash to. The other bits say how far away the next member is. Entries are
//! also doubly linked in order of insertion.

use super::answers::Answers;
use super::key::Wanted;
use super::table::Pair;
use super::{FREE, allocate};
use crate::Result;
use opdock_abi::{MAP_JUMPS, MapCell};
use std::mem::MaybeUninit;

const BLOCK_SLOTS: u64 = 16;
const VACANT: u8 = 0xff;
const NOT_HEAD: u8 = 0x80;
const NO_SLOT: u64 = u64::MAX;
const GOLDEN_RATIO: u64 = 11_400_714_819_323_198_485;

#[repr(C)]
struct LinkedPair {
    pair: Pair,
    earlier: u64,
    later: u64,
}

#[repr(C)]
struct Block {
    tags: [u8; BLOCK_SLOTS as usize],
    entries: [MaybeUninit<LinkedPair>; BLOCK_SLOTS as usize],
}

/// A cell in the dense form. Its slot count is a power of two.
#[repr(transparent)]
pub(super) struct Dense(pub(super) MapCell);

impl Dense {
    pub(super) fn with_capacity(entries: usize) -> Result<Self> {
        let slots = (2 * entries.min(1 << 60) as u64).next_power_of_two().max(BLOCK_SLOTS);
        let count = (slots / BLOCK_SLOTS) as usize;
        let blocks = allocate::<Block>(count)?;
        for at in 0..count {
            // SAFETY: there are `count` blocks.
            unsafe { (&raw mut (*blocks.add(at)).tags).write([VACANT; _]) };
        }
        let (data, fib_shift) = (blocks.cast(), 64 - slots.ilog2());
        Ok(Self(MapCell {
            data,
            size: 0,
            slots,
            data_deleter: FREE,
            fib_shift,
            first: NO_SLOT,
            last: NO_SLOT,
        }))
    }

    /// The tag and the entry of a slot.
    #[inline]
    fn place(&self, slot: u64) -> (*mut u8, *mut LinkedPair) {
        assert!(slot < self.0.slots, "a map's links are damaged");
        let within = (slot % BLOCK_SLOTS) as usize;
        // SAFETY: the slot was just checked to be in the table.
        unsafe {
            let block = self.0.data.cast::<Block>().add((slot / BLOCK_SLOTS) as usize);
            (&raw mut (*block).tags[within], (&raw mut (*block).entries[within]).cast())
        }
    }

    #[inline]
    fn tag(&self, slot: u64) -> u8 {
        // SAFETY: every tag is initialised.
        unsafe { *self.place(slot).0 }
    }

    #[inline]
    fn set_tag(&mut self, slot: u64, tag: u8) {
        // SAFETY: `place` gives the address of a tag, and `&mut self` excludes other access.
        unsafe { *self.place(slot).0 = tag }
    }

    #[inline]
    fn entry(&self, slot: u64) -> &LinkedPair {
        // SAFETY: slots reach here from chains and order links, which name only occupied ones.
        unsafe { &*self.place(slot).1 }
    }

    #[inline]
    fn entry_mut(&mut self, slot: u64) -> &mut LinkedPair {
        // SAFETY: chains and order links name only occupied slots, and `&mut self` is exclusive.
        unsafe { &mut *self.place(slot).1 }
    }

    #[inline]
    pub(super) fn pair(&self, slot: u64) -> &Pair {
        &self.entry(slot).pair
    }

    /// The address of each pair, in order of insertion.
    pub(super) fn pair_addresses(&self) -> impl Iterator<Item = *mut Pair> {
        let slots = std::iter::successors(self.after(None), |&slot| self.after(Some(slot)));
        slots.map(|slot| self.place(slot).1.cast())
    }

    pub(super) fn pair_mut(&mut self, slot: u64) -> &mut Pair {
        &mut self.entry_mut(slot).pair
    }

    /// The slot that was filled after `slot`, or the first one.
    #[inline]
    pub(super) fn after(&self, slot: Option<u64>) -> Option<u64> {
        Some(slot.map_or(self.0.first, |slot| self.entry(slot).later))
            .filter(|next| *next != NO_SLOT)
    }

    #[inline]
    fn home(&self, hash: u64) -> u64 {
        hash.wrapping_mul(GOLDEN_RATIO) >> self.0.fib_shift
    }

    #[inline]
    fn jump(&self, slot: u64, code: u8) -> u64 {
        slot.wrapping_add(MAP_JUMPS[usize::from(code)]) & (self.0.slots - 1)
    }

    /// `slot` and the members of its chain that follow it.
    #[inline]
    fn chain_from(&self, slot: Option<u64>) -> impl Iterator<Item = u64> {
        std::iter::successors(slot, |&slot| match self.tag(slot) & !NOT_HEAD {
            0 => None,
            code => Some(self.jump(slot, code)),
        })
    }

    #[inline]
    fn chain(&self, hash: u64) -> impl Iterator<Item = u64> {
        let home = (self.0.size > 0).then(|| self.home(hash));
        self.chain_from(home.filter(|&home| self.tag(home) & NOT_HEAD == 0))
    }

    /// The slot of a key, if it has one.
    #[inline(always)]
    pub(super) fn find(
        &self,
        wanted: Wanted<'_>,
        hash: u64,
        answers: &mut impl Answers,
    ) -> Result<Option<u64>> {
        for slot in self.chain(hash) {
            if answers.matches(wanted, &self.pair(slot).0)? {
                return Ok(Some(slot));
            }
        }
        Ok(None)
    }

    fn set_jump(&mut self, slot: u64, code: u8) {
        self.set_tag(slot, self.tag(slot) & NOT_HEAD | code);
    }

    /// Claims a vacant slot as the member that follows `end`.
    fn extend_chain(&mut self, end: u64) -> Option<u64> {
        let code = Self::jump_codes().find(|&code| self.tag(self.jump(end, code)) == VACANT)?;
        let slot = self.jump(end, code);
        self.set_jump(end, code);
        self.set_tag(slot, NOT_HEAD);
        Some(slot)
    }

    fn jump_codes() -> impl Iterator<Item = u8> {
        1..MAP_JUMPS.len() as u8
    }

    fn next_in_chain(&self, slot: u64) -> Option<u64> {
        self.chain_from(Some(slot)).nth(1)
    }

    /// The member that jumps to `slot`. It is found without a hash, which might need a hook.
    fn previous_in_chain(&self, slot: u64) -> Option<u64> {
        Self::jump_codes().find_map(|code| {
            let from = slot.wrapping_sub(MAP_JUMPS[usize::from(code)]) & (self.0.slots - 1);
            (self.tag(from) & !NOT_HEAD == code).then_some(from)
        })
    }

    fn vacate_chain(&mut self, mut next: Option<u64>) {
        while let Some(slot) = next {
            next = self.next_in_chain(slot);
            self.set_tag(slot, VACANT);
        }
    }

    /// Makes two slots neighbours in the order of insertion.
    #[inline]
    fn link(&mut self, earlier: u64, later: u64) {
        match earlier {
            NO_SLOT => self.0.first = later,
            _ => self.entry_mut(earlier).later = later,
        }
        match later {
            NO_SLOT => self.0.last = earlier,
            _ => self.entry_mut(later).earlier = earlier,
        }
    }

    /// Moves an entry to a slot that holds none, keeping its place in the order.
    fn relocate(&mut self, from: u64, to: u64) {
        let LinkedPair { earlier, later, .. } = *self.entry(from);
        // SAFETY: the entry moves, and from here on no order link names its old slot.
        unsafe { self.place(to).1.copy_from_nonoverlapping(self.place(from).1, 1) };
        self.link(earlier, to);
        self.link(to, later);
    }

    /// Moves another chain's member out of `slot`, with those that follow it. A failure changes
    /// nothing, as every new slot is claimed before the first entry moves.
    fn evict(&mut self, slot: u64) -> Option<()> {
        let before = self.previous_in_chain(slot)?;
        let (tag, count) = (self.tag(before), self.chain_from(Some(slot)).count());
        if (0..count).try_fold(before, |end, _| self.extend_chain(end)).is_none() {
            self.vacate_chain(self.next_in_chain(before).filter(|claimed| *claimed != slot));
            self.set_tag(before, tag);
            return None;
        }
        let mut moving = Some(slot).zip(self.next_in_chain(before));
        while let Some((from, to)) = moving {
            self.relocate(from, to);
            moving = self.next_in_chain(from).zip(self.next_in_chain(to));
        }
        self.vacate_chain(Some(slot));
        Some(())
    }

    /// Claims a slot for a new key, if there is room.
    #[inline]
    fn claim(&mut self, hash: u64) -> Option<u64> {
        if self.0.size >= self.0.slots / 8 * 7 {
            return None;
        }
        let home = self.home(hash);
        match self.tag(home) {
            VACANT => {}
            NOT_HEAD.. => self.evict(home)?,
            _ => return self.extend_chain(self.chain_from(Some(home)).last()?),
        }
        self.set_tag(home, 0);
        Some(home)
    }

    /// Copies in the bits of a pair whose key is not in the table, if there is room.
    ///
    /// # Safety
    /// After success the table and the caller both own the pair, so one must forget it.
    #[inline]
    pub(super) unsafe fn add_bits(&mut self, pair: &Pair, hash: u64) -> bool {
        let Some(slot) = self.claim(hash) else { return false };
        // SAFETY: the slot was just claimed and holds no entry, and the caller forgets one copy.
        unsafe {
            let pair = std::ptr::read(pair);
            self.place(slot).1.write(LinkedPair { pair, earlier: self.0.last, later: NO_SLOT });
        }
        self.link(self.0.last, slot);
        self.0.last = slot;
        self.0.size += 1;
        true
    }

    /// Frees the storage, and forgets the entries.
    pub(super) fn free(self) {
        // SAFETY: `self` is consumed, and the deleter came with the storage.
        unsafe { super::deallocate(self.0.data, self.0.data_deleter) }
    }

    /// Removes the entry that `find` found for `hash`.
    pub(super) fn remove(&mut self, slot: u64, hash: u64) -> Pair {
        let (before_end, end) =
            self.chain(hash).fold((NO_SLOT, NO_SLOT), |(_, last), next| (last, next));
        // SAFETY: the entry moves out, and its slot is refilled or vacated below.
        let entry = unsafe { self.place(slot).1.read() };
        self.link(entry.earlier, entry.later);
        if end != slot {
            self.relocate(end, slot);
        }
        if before_end != NO_SLOT {
            self.set_jump(before_end, 0);
        }
        self.set_tag(end, VACANT);
        self.0.size -= 1;
        entry.pair
    }

    /// Hands over every entry in order, and frees the storage.
    pub(super) fn drain(self, mut take: impl FnMut(Pair)) {
        let mut next = if self.0.size == 0 { None } else { self.after(None) };
        while let Some(slot) = next {
            next = self.after(next);
            // SAFETY: each entry is visited once, and the storage is then freed.
            take(unsafe { self.place(slot).1.read() }.pair);
        }
        self.free();
    }
}
