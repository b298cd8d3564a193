//! The callee's side: the arguments of one call, and what may be done with them.
//!
//! The ABI cannot say which tensors a caller lets the callee write. A safe Rust caller therefore
//! leaves a mark in the result slot, which other callees simply overwrite. The mark holds a bit for
//! each writable argument, and part of the arguments' address, so that it is ignored if C passes
//! the slot on to a call of its own. A callee without a mark consults `loans` instead.

use super::{Args, Function, loans, unlikely};
use crate::error::raised::guard;
use crate::tensor::find_overlap;
use crate::{Context, FromValue, Result, Value};
use opdock_abi::*;

/// A type index that no value has, below those of objects.
pub(super) const SAFE_CALLER: i32 = kTVMFFIStaticObjectBegin - 1;
const ADDRESS_BITS: u32 = 16;

#[inline(always)]
fn address_bits(args: *const TVMFFIAny) -> u64 {
    u64::from((args.addr() >> 3) as u16)
}

#[inline(always)]
pub(super) fn safe_caller_mark(args: &[TVMFFIAny], writable: u64) -> TVMFFIAny {
    TVMFFIAny::new(SAFE_CALLER, writable << ADDRESS_BITS | address_bits(args.as_ptr()))
}

/// Whether the payload of a mark lets the argument at `index` be written.
#[inline(always)]
pub(super) fn is_marked_writable(mark: u64, index: usize) -> bool {
    index < 48 && mark >> ADDRESS_BITS >> index & 1 == 1
}

/// The arguments of one call. It dereferences to a slice of values.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    args: &'a [Value],
    /// What the caller left in the result slot.
    mark: TVMFFIAny,
}

/// Runs a Rust body for a call from C.
///
/// # Safety
/// The first three arguments are as the ABI's calling convention says.
#[inline(always)]
pub unsafe fn serve(
    args: *const TVMFFIAny,
    count: i32,
    result: *mut TVMFFIAny,
    body: impl FnOnce(Call<'_>) -> Result<Value>,
) -> c_int {
    guard(|| {
        // SAFETY: the caller passes `count` valid values and a writable result slot. C may leave
        // the payload of an empty slot unset, so only that of a mark is read.
        unsafe {
            let marked = (*result).type_index == SAFE_CALLER;
            let mark = if marked {
                TVMFFIAny::new(SAFE_CALLER, (*result).v_uint64)
            } else {
                TVMFFIAny::NONE
            };
            let args = match usize::try_from(count) {
                Ok(count) if !args.is_null() => std::slice::from_raw_parts(args.cast(), count),
                _ => {
                    unlikely();
                    &[]
                }
            };
            result.cast::<Value>().write(body(Call { args, mark })?);
        }
        Ok(())
    })
}

impl<'a> Call<'a> {
    /// Runs `body` on `args` as a safe call would, without a function object in between.
    #[doc(hidden)]
    #[inline]
    pub fn with<R>(args: impl Args, body: impl FnOnce(Call<'_>) -> Result<R>) -> Result<R> {
        args.apply(|args, writable| {
            let mark = safe_caller_mark(args, writable);
            // SAFETY: `Args` gives valid arguments.
            body(Call { args: unsafe { Value::borrow_raw(args) }, mark })
        })
    }

    /// The arguments.
    #[inline]
    pub fn args(&self) -> &'a [Value] {
        self.args
    }

    /// Converts the argument at `index`. Fails if there is none, or if it is not a valid `T`.
    pub fn arg<T: FromValue>(&self, index: usize) -> Result<T> {
        let Some(value) = self.args.get(index) else {
            fail!(TypeError, "expected at least {} arguments, got {}", index + 1, self.args.len());
        };
        value.get().context(|| format!("argument {index}"))
    }

    /// Whether the caller is safe Rust, and so has taken on no safety contract.
    #[inline]
    pub fn is_from_safe_code(&self) -> bool {
        self.mark.type_index == SAFE_CALLER
            && u64::from(self.mark.v_uint64 as u16) == address_bits(self.args.as_ptr().cast())
    }

    /// Fails if the caller is safe Rust. A function `name` with a safety contract calls it first.
    pub fn refuse_safe_code(&self, name: &str) -> Result<()> {
        ensure!(
            !self.is_from_safe_code(),
            RuntimeError,
            "`{name}` is unsafe: call it with `call_unchecked`"
        );
        Ok(())
    }

    /// Whether the caller lets the function write to the argument at `index`. Safe Rust can allow
    /// that for the first 48. A C caller always allows it, unless safe Rust has passed that memory
    /// as `&` to a foreign function that is still running.
    #[inline(always)]
    pub fn may_write(&self, index: usize) -> bool {
        fn is_lent(value: &Value) -> bool {
            value.tensors().any(|(_, it)| loans::is_lent(it))
        }
        if self.is_from_safe_code() {
            return is_marked_writable(self.mark.v_uint64, index);
        }
        !self.args.get(index).is_some_and(is_lent)
    }

    /// The position of an argument that shares memory with a tensor at `index`. That is `index`
    /// itself only for two tensors in one array.
    #[doc(hidden)]
    pub fn overlapping(&self, index: usize) -> Option<usize> {
        let Some(tensor) = self.args.get(index)?.as_tensor() else {
            return self.overlapping_in_arrays(index);
        };
        let overlaps = tensor.overlap_test();
        for (at, other) in self.args.iter().enumerate().filter(|(at, _)| *at != index) {
            match other.as_tensor() {
                Some(other) if overlaps(other) => return Some(at),
                None if other.type_index() == kTVMFFIArray => {
                    return self.overlapping_in_arrays(index);
                }
                _ => {}
            }
        }
        None
    }

    #[inline(never)]
    fn overlapping_in_arrays(&self, index: usize) -> Option<usize> {
        let all = self.args.iter().enumerate();
        let all = all.flat_map(|(at, value)| {
            value.tensors().map(move |(_, tensor)| (tensor, at, at == index))
        });
        find_overlap(all).map(|(_, other)| other)
    }

    /// Passes the arguments on to another function, which may write those that this one may. Fails
    /// if that function does.
    ///
    /// # Safety
    /// Nothing that was taken from the arguments is in use during the call.
    #[inline]
    pub unsafe fn forward(self, function: &Function) -> Result<Value> {
        // SAFETY: `Value` has the layout of `TVMFFIAny`, the mark is the original caller's, and
        // nothing taken from the arguments is in use.
        unsafe {
            function.invoke(
                std::slice::from_raw_parts(self.args.as_ptr().cast(), self.args.len()),
                if self.is_from_safe_code() { self.mark } else { TVMFFIAny::NONE },
            )
        }
    }
}

impl std::fmt::Debug for Call<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.args.fmt(f)
    }
}

impl std::ops::Deref for Call<'_> {
    type Target = [Value];

    #[inline]
    fn deref(&self) -> &[Value] {
        self.args
    }
}
