//! The arguments of one call, which keep the same layout from the caller to the kernel.

use opdock_core::abi::{TVMFFIAny, kTVMFFIObjectRValueRef, kTVMFFIStaticObjectBegin};
use opdock_core::{Arg, Args, Call, Object, Result, Tensor, Value};
use std::marker::PhantomData;
use std::ops::Range;

/// A call with up to this many arguments needs no heap.
pub(crate) const INLINE: usize = 12;

/// A place for each input and output, and for the workspace. Each mask has a bit for each place.
pub(crate) struct Arguments<'a> {
    slots: Slots,
    /// The places that have a value. The others hold none.
    given: u64,
    /// The places whose tensors the caller lets be written.
    writable: u64,
    /// The places that own their objects. The others borrow for `'a`.
    owned: u64,
    _borrow: PhantomData<&'a Value>,
}

/// Unlike a `SmallVec`, this is built in place. Moving it would be much of a call's time.
#[derive(Clone)]
struct Slots {
    count: usize,
    few: [TVMFFIAny; INLINE],
    many: Option<Box<[TVMFFIAny]>>,
}

impl Slots {
    #[cold]
    fn many(&self) -> &[TVMFFIAny] {
        self.many.as_deref().unwrap_or_default()
    }

    #[cold]
    fn many_mut(&mut self) -> &mut [TVMFFIAny] {
        self.many.as_deref_mut().unwrap_or_default()
    }
}

impl std::ops::Deref for Slots {
    type Target = [TVMFFIAny];

    #[inline(always)]
    fn deref(&self) -> &[TVMFFIAny] {
        if self.count <= INLINE { &self.few[..self.count] } else { self.many() }
    }
}

impl std::ops::DerefMut for Slots {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [TVMFFIAny] {
        if self.count <= INLINE { &mut self.few[..self.count] } else { self.many_mut() }
    }
}

/// A callee may take the object out of an rvalue reference, so it gets the object instead.
#[inline(always)]
fn borrowed(value: &Value) -> TVMFFIAny {
    #[cold]
    fn referred(value: &Value) -> TVMFFIAny {
        let object = value.as_object();
        object.map_or(TVMFFIAny::NONE, |it| TVMFFIAny::from_ptr(it.type_index(), it.as_raw()))
    }
    if value.type_index() == kTVMFFIObjectRValueRef { referred(value) } else { *value.as_raw() }
}

impl<'a> Arguments<'a> {
    #[inline(always)]
    pub(crate) fn new(count: usize) -> Self {
        let many = (count > INLINE).then(|| vec![TVMFFIAny::NONE; count].into());
        let slots = Slots { count, few: [TVMFFIAny::NONE; INLINE], many };
        Self { slots, given: 0, writable: 0, owned: 0, _borrow: PhantomData }
    }

    /// The same arguments, some of which may then be replaced.
    pub(crate) fn reborrow(&self) -> Arguments<'_> {
        Arguments { slots: self.slots.clone(), owned: 0, ..*self }
    }

    #[inline(always)]
    pub(crate) fn values(&self) -> &[Value] {
        // SAFETY: each place owns its value, or borrows it for longer than `self` lives.
        unsafe { Value::borrow_raw(&self.slots) }
    }

    #[inline(always)]
    pub(crate) fn is_given(&self, at: usize) -> bool {
        self.given >> at & 1 == 1
    }

    /// A mask of the places before `end` that have no value yet.
    #[inline(always)]
    pub(crate) fn free_before(&self, end: usize) -> u64 {
        !self.given & ((1 << end) - 1)
    }

    /// Whether the caller lets the tensors at a place be written.
    #[inline(always)]
    pub(crate) fn may_write(&self, at: usize) -> bool {
        self.writable >> at & 1 == 1
    }

    /// Fills a place that has no value with one that is only read.
    #[inline(always)]
    pub(crate) fn lend(&mut self, at: usize, value: &'a Value) {
        debug_assert!(!self.is_given(at));
        self.slots[at] = borrowed(value);
        self.given |= 1 << at;
    }

    /// Fills a place that has no value.
    #[inline(always)]
    pub(crate) fn pass(&mut self, at: usize, arg: Arg<'a>) {
        debug_assert!(!self.is_given(at));
        self.writable |= u64::from(arg.is_writable()) << at;
        let (raw, is_owned) = arg.into_raw();
        self.slots[at] = raw;
        self.given |= 1 << at;
        self.owned |= u64::from(is_owned) << at;
    }

    /// Fills the places in the mask `free`, in order, with the call's arguments at `indices`.
    /// `written` is the mask of those that the kernel writes. False if there are too few places.
    #[inline(always)]
    pub(crate) fn pass_from(
        &mut self,
        call: &Call<'a>,
        indices: Range<usize>,
        free: u64,
        written: u64,
    ) -> bool {
        let (slots, mut left, mut writable) = (&mut *self.slots, free, 0);
        for index in indices {
            let Some(slot) = slots.get_mut(left.trailing_zeros() as usize) else { return false };
            *slot = borrowed(&call.args()[index]);
            let place = left & left.wrapping_neg();
            // Only for written places, as `may_write` can be slow when the caller is C.
            if written & place != 0 && call.may_write(index) {
                writable |= place;
            }
            left ^= place;
        }
        self.given |= free ^ left;
        self.writable |= writable;
        true
    }

    /// Puts a value that is only read in place of what was there.
    #[inline]
    pub(crate) fn replace(&mut self, at: usize, value: Value) {
        self.release(at);
        self.owned |= u64::from(value.type_index() >= kTVMFFIStaticObjectBegin) << at;
        self.slots[at] = value.into_raw();
        self.given |= 1 << at;
        self.writable &= !(1 << at);
    }

    /// Puts an argument in place of what was there.
    #[inline]
    pub(crate) fn replace_with_arg(&mut self, at: usize, arg: Arg<'a>) {
        self.release(at);
        self.given &= !(1 << at);
        self.writable &= !(1 << at);
        self.pass(at, arg);
    }

    /// Puts a new tensor, which the kernel may write, in place of what was there.
    #[inline]
    pub(crate) fn replace_with_new(&mut self, at: usize, mut tensor: Tensor) -> Result<()> {
        Arg::new(&mut tensor)?;
        self.replace(at, tensor.into());
        self.writable |= 1 << at;
        Ok(())
    }

    /// Puts a stand-in for the tensors at a place, which may be written if they may.
    ///
    /// # Safety
    /// If the place may be written, the stand-in's memory is part of the memory that is there, or
    /// nothing else uses it until the kernel has returned.
    pub(crate) unsafe fn stand_in(&mut self, at: usize, stand_in: Arg<'a>) {
        self.release(at);
        let (raw, is_owned) = stand_in.into_raw();
        self.slots[at] = raw;
        self.owned |= u64::from(is_owned) << at;
    }

    /// The value at a place, as the caller gets it back. A view is no object, so it gives `None`.
    #[inline(always)]
    pub(crate) fn take(&mut self, at: usize) -> Value {
        self.take_owned(at).or_else(|| self.values()[at].as_object().cloned()).into()
    }

    #[inline(always)]
    fn take_owned(&mut self, at: usize) -> Option<Object> {
        if self.owned >> at & 1 == 0 {
            return None;
        }
        self.owned &= !(1 << at);
        let raw = std::mem::replace(&mut self.slots[at], TVMFFIAny::NONE);
        // SAFETY: the place owned this object, and no longer holds it.
        unsafe { Object::from_raw(raw.ptr()) }
    }

    #[inline]
    fn release(&mut self, at: usize) {
        drop(self.take_owned(at));
    }

    #[inline(never)]
    fn release_all(&mut self) {
        while self.owned != 0 {
            self.release(self.owned.trailing_zeros() as usize);
        }
    }

    /// The arguments as a kernel gets them.
    ///
    /// # Safety
    /// No tensor at a place in `written` shares memory with another argument.
    #[inline(always)]
    pub(crate) unsafe fn for_kernel(&self, written: u64) -> ForKernel<'_> {
        ForKernel { slots: &self.slots, writable: self.writable & written }
    }
}

impl Drop for Arguments<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.owned != 0 {
            self.release_all();
        }
    }
}

/// Arguments that have passed their checks.
#[derive(Clone, Copy)]
pub(crate) struct ForKernel<'a> {
    slots: &'a [TVMFFIAny],
    writable: u64,
}

impl<'a> ForKernel<'a> {
    /// The argument at one place, for a kernel that takes them in another order.
    pub(crate) fn arg(self, at: usize) -> Result<Arg<'a>> {
        // SAFETY: the slots are borrowed for `'a` from an `Arguments`, which keeps them valid.
        let value = &unsafe { Value::borrow_raw(self.slots) }[at];
        match self.writable >> at & 1 {
            0 => Arg::new(value),
            // SAFETY: a set bit means that the caller allows writes, and that nothing overlaps it.
            _ => Ok(unsafe { Arg::writable(value) }),
        }
    }
}

// SAFETY: the slots are valid, and only those are marked that the caller lets be written and that
// overlap no other.
unsafe impl Args for ForKernel<'_> {
    #[inline(always)]
    fn apply<R>(self, call: impl FnOnce(&[TVMFFIAny], u64) -> Result<R>) -> Result<R> {
        call(self.slots, self.writable)
    }
}
