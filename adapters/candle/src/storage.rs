//! candle's storage in main memory.

use candle_core::{CpuStorage, DType as Theirs, WithDType};
use opdock::{DType, Error, Result, fail};
use std::ffi::c_void;

/// The start and length of a storage's vector. Any bits are valid for its elements.
#[derive(Clone, Copy)]
pub(crate) struct Elements {
    pub(crate) first: *mut c_void,
    pub(crate) count: usize,
    pub(crate) dtype: DType,
}

/// Defines the conversions for these dtypes. candle cannot compute with its others.
macro_rules! dtypes {
    ($($variant:ident = $dtype:path),*) => {
        impl Elements {
            #[inline]
            pub(crate) fn of(storage: &CpuStorage) -> Result<Self> {
                match storage {
                    $(CpuStorage::$variant(it) => Ok(Self { first: it.as_ptr().cast_mut().cast(), count: it.len(), dtype: $dtype }),)*
                    _ => fail!(TypeError, "ops do not take candle's packed dtypes"),
                }
            }

            #[inline]
            pub(crate) fn of_mut(storage: &mut CpuStorage) -> Result<Self> {
                match storage {
                    $(CpuStorage::$variant(it) => Ok(Self { first: it.as_mut_ptr().cast(), count: it.len(), dtype: $dtype }),)*
                    other => Self::of(other),
                }
            }
        }

        /// Storage with room for `count` elements, none of which is set, and their address.
        #[inline]
        pub(crate) fn reserve(dtype: DType, count: usize) -> Result<(CpuStorage, *mut c_void)> {
            match dtype {
                $($dtype => room(count).map(|mut it| (it.as_mut_ptr(), it)).map(|(first, it)| (CpuStorage::$variant(it), first.cast())),)*
                _ => fail!(TypeError, "candle has no dtype {dtype}"),
            }
        }

        /// # Safety
        /// The storage is from `reserve`, and that many elements have been set.
        #[inline]
        pub(crate) unsafe fn set_len(storage: &mut CpuStorage, count: usize) {
            match storage {
                // SAFETY: there is room for that many elements, and they are set.
                $(CpuStorage::$variant(it) => unsafe { it.set_len(count) },)*
                _ => {}
            }
        }

        pub(crate) fn dtype_name(dtype: Theirs) -> String {
            match dtype {
                $(Theirs::$variant => $dtype.to_string(),)*
                other => other.as_str().to_owned(),
            }
        }
    };
}

dtypes!(
    F32 = DType::F32,
    BF16 = DType::BF16,
    F16 = DType::F16,
    F64 = DType::F64,
    U8 = DType::U8,
    U32 = DType::U32,
    I16 = DType::I16,
    I32 = DType::I32,
    I64 = DType::I64,
    F8E4M3 = DType::F8_E4M3FN
);

#[inline]
fn room<T: WithDType>(count: usize) -> Result<Vec<T>> {
    let mut elements = Vec::new();
    elements
        .try_reserve_exact(count)
        .map_err(|_| Error::out_of_memory(format_args!("{count} elements")))?;
    Ok(elements)
}
