//! Calls a Rust function on the values of a stack, by the types of its parameters.

use super::making::Options;
use crate::cxx;
use crate::stand_in::array::Array;
use crate::stand_in::constants::{MemoryFormat, Strided, device_of, dtype_of};
use crate::stand_in::containers::{List, Text};
use opdock_core::{DType, Device, Result, error};

pub(super) trait Argument: Sized {
    /// Frees all that it takes, even if it fails.
    ///
    /// # Safety
    /// `next` gives raw stack values of this type, which are not used again.
    unsafe fn take(next: &mut dyn FnMut() -> u64) -> Result<Self>;
}

macro_rules! arguments {
    ($($type:ty $(where $generic:ident)?, |$raw:ident| $body:expr;)*) => {$(
        impl $(<$generic: Argument>)? Argument for $type {
            #[allow(unused_unsafe, reason = "only some are pointers")]
            unsafe fn take(next: &mut dyn FnMut() -> u64) -> Result<Self> {
                let $raw = next();
                // SAFETY: a value that is a pointer is one that the stand-in has made for this type.
                unsafe { $body }
            }
        }
    )*};
}

arguments! {
    Vec<T> where T, |raw| {
        let all: Vec<_> = Box::from_raw(raw as *mut List).into_iter().map(|it| T::take(&mut || it)).collect();
        all.into_iter().collect()
    };
    Option<T> where T, |raw| {
        let Some(&inner) = (raw as *const u64).as_ref() else { return Ok(None) };
        cxx::opdock_delete_box(raw as *mut u64);
        T::take(&mut || inner).map(Some)
    };
    Array, |raw| {
        let tensor = *Box::from_raw(raw as *mut Array);
        tensor.storage().map(drop).map(|()| tensor)
    };
    String, |raw| {
        let text = Box::from_raw(raw as *mut Text);
        str::from_utf8(text.bytes()).map(Self::from).map_err(|_| error!(ValueError, "a string is not UTF-8"))
    };
    i64, |raw| Ok(raw.cast_signed());
    f64, |raw| Ok(Self::from_bits(raw));
    bool, |raw| Ok(raw as u8 != 0);
    DType, |raw| dtype_of(raw as i32);
    Device, |raw| device_of((raw >> 32) as i32, raw as i32);
    Strided, |raw| Self::of(raw as i32);
    MemoryFormat, |raw| Self::of(raw as i32);
}

impl Argument for Options {
    unsafe fn take(next: &mut dyn FnMut() -> u64) -> Result<Self> {
        // SAFETY: a schema has an optional dtype, layout, device and `pin_memory`, in this order.
        let (dtype, layout, device, is_pinned) = unsafe {
            (
                Argument::take(next),
                <Option<Strided> as Argument>::take(next),
                Argument::take(next),
                <Option<bool> as Argument>::take(next),
            )
        };
        layout.and(Ok(Self {
            dtype: dtype?,
            device: device?,
            is_pinned: is_pinned?.unwrap_or(false),
        }))
    }
}

pub(super) trait Results {
    fn into_raw(self) -> impl IntoIterator<Item = u64>;
}

impl Results for Array {
    fn into_raw(self) -> impl IntoIterator<Item = u64> {
        [Box::into_raw(Box::new(self)) as u64]
    }
}

impl Results for (Array, Array) {
    fn into_raw(self) -> impl IntoIterator<Item = u64> {
        self.0.into_raw().into_iter().chain(self.1.into_raw())
    }
}

impl Results for bool {
    fn into_raw(self) -> impl IntoIterator<Item = u64> {
        [self.into()]
    }
}

pub(super) trait Operator<Arguments> {
    /// # Safety
    /// The stack holds the arguments, which are given up, and has room for the results.
    unsafe fn run(self, stack: *mut u64) -> Result<()>;
}

macro_rules! operators {
    ($($($name:ident)+;)*) => {$(
        impl<Body: Fn($($name),+) -> Result<Out>, Out: Results, $($name: Argument),+> Operator<($($name,)+)> for Body {
            #[allow(non_snake_case, reason = "each argument is named after its type")]
            unsafe fn run(self, stack: *mut u64) -> Result<()> {
                let mut places = 0..;
                // SAFETY: the types say what the stack holds, and how many results it has room for.
                unsafe {
                    let next = &mut || *stack.add(places.next().unwrap_or_default());
                    $(let $name = <$name as Argument>::take(next);)+
                    self($($name?),+)?.into_raw().into_iter().zip(0..).for_each(|(raw, at)| *stack.add(at) = raw);
                }
                Ok(())
            }
        }
    )*};
}

operators!(A; A B; A B C; A B C D; A B C D E;);
