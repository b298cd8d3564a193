//! ONNX Runtime's table of functions, with its errors and its tensors.

use opdock::{DType, Device, Error, Result, error, fail};
use opdock_adapter::Memory;
use ort_sys::{
    ONNXTensorElementDataType as ElementType, OrtApi, OrtApiBase, OrtErrorCode, OrtSessionOptions,
    OrtStatusPtr, OrtValue,
};
use std::ffi::{CStr, CString};
use std::ptr::{null, null_mut};

/// The first version of the API that reads attributes that are lists of strings.
pub(crate) const VERSION: u32 = 25;

/// ONNX Runtime has no complex tensors, and packs dtypes of under a byte in a way of its own.
pub(crate) const DTYPES: [(DType, ElementType); 17] = {
    use ElementType::*;
    [
        (DType::F32, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT),
        (DType::I64, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64),
        (DType::F16, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16),
        (DType::F64, ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE),
        (DType::BF16, ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16),
        (DType::BOOL, ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL),
        (DType::I8, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8),
        (DType::I16, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT16),
        (DType::I32, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32),
        (DType::U8, ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8),
        (DType::U16, ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT16),
        (DType::U32, ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT32),
        (DType::U64, ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT64),
        (DType::F8_E4M3FN, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT8E4M3FN),
        (DType::F8_E4M3FNUZ, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT8E4M3FNUZ),
        (DType::F8_E5M2, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT8E5M2),
        (DType::F8_E5M2FNUZ, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT8E5M2FNUZ),
    ]
};

pub(crate) fn element_type(dtype: DType) -> Option<ElementType> {
    DTYPES.iter().find(|(ours, _)| *ours == dtype).map(|(_, theirs)| *theirs)
}

/// From a number, since a newer release may have types that the enum lacks.
#[inline]
pub(crate) fn dtype_of(number: i64) -> Result<DType> {
    let found = DTYPES.iter().find(|(_, theirs)| *theirs as i64 == number);
    found
        .map(|(ours, _)| *ours)
        .ok_or_else(|| error!(TypeError, "ops do not take ONNX's element type {number}"))
}

pub(crate) fn c_text(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

/// Calls a function that returns a status.
macro_rules! call {
    ($api:expr, $name:ident($($argument:expr),*)) => { $api.check(($api.table().$name)($($argument),*)) };
}
/// Calls one whose last parameter receives its result.
macro_rules! ask {
    ($api:expr, $name:ident($($argument:expr),*)) => {{
        let mut answer = std::mem::MaybeUninit::uninit();
        $crate::api::call!($api, $name($($argument,)* answer.as_mut_ptr())).map(|()| answer.assume_init())
    }};
}
pub(crate) use {ask, call};

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Api(*const OrtApi);

// SAFETY: the table never changes, and lasts as long as the sessions that call us.
unsafe impl Send for Api {}
// SAFETY: the table is only read.
unsafe impl Sync for Api {}

impl Api {
    /// # Safety
    /// The pointer is ONNX Runtime's.
    pub(crate) unsafe fn new(base: *const OrtApiBase) -> Result<Self> {
        // SAFETY: it gives a table or null, and its version as a C string.
        unsafe {
            let table = ((*base).GetApi)(VERSION);
            if table.is_null() {
                let version = CStr::from_ptr(((*base).GetVersionString)()).to_string_lossy();
                fail!(ImportError, "opdock needs ONNX Runtime 1.{VERSION} or later, not {version}");
            }
            Ok(Self(table))
        }
    }

    /// A table that any release has. It serves only to make a status.
    ///
    /// # Safety
    /// The pointer is ONNX Runtime's.
    pub(crate) unsafe fn oldest(base: *const OrtApiBase) -> Self {
        // SAFETY: every release has the first version.
        Self(unsafe { ((*base).GetApi)(1) })
    }

    #[inline(always)]
    pub(crate) fn table(&self) -> &OrtApi {
        // SAFETY: only a table from `new` comes here, which has all of `VERSION` and is static.
        unsafe { &*self.0 }
    }

    /// # Safety
    /// The caller owns the status, and gives it up.
    #[inline(always)]
    pub(crate) unsafe fn check(self, status: OrtStatusPtr) -> Result<()> {
        // SAFETY: the status is not null, and the caller has given it up.
        if status.0.is_null() { Ok(()) } else { Err(unsafe { self.take(status) }) }
    }

    /// # Safety
    /// The status is not null. The caller owns it, and gives it up.
    #[cold]
    unsafe fn take(self, status: OrtStatusPtr) -> Error {
        // SAFETY: the message is a C string, and is copied before its status is released.
        unsafe {
            let message = CStr::from_ptr((self.table().GetErrorMessage)(status.0));
            let error = error!(RuntimeError, "{}", message.to_string_lossy());
            (self.table().ReleaseStatus)(status.0);
            error
        }
    }

    #[inline]
    pub(crate) fn status(self, outcome: Result<()>) -> OrtStatusPtr {
        let Err(error) = outcome else { return OrtStatusPtr::default() };
        let code = match error.kind() {
            "ValueError" | "TypeError" | "IndexError" => OrtErrorCode::ORT_INVALID_ARGUMENT,
            _ => OrtErrorCode::ORT_FAIL,
        };
        let message = c_text(&format!("{}: {}", error.kind(), error.message()));
        // SAFETY: every table starts with this function, which copies the message.
        unsafe { ((*self.0).CreateStatus)(code, message.as_ptr()) }
    }

    /// Reads an array from a function that gives its length when it gets no buffer.
    ///
    /// # Safety
    /// `read` is such a function.
    pub(crate) unsafe fn array<T: Clone + Default>(
        self,
        read: impl Fn(*mut T, *mut usize) -> OrtStatusPtr,
    ) -> Result<Vec<T>> {
        let mut count = 0;
        // SAFETY: each status is ours, and the buffer has the length that was asked for.
        unsafe {
            self.check(read(null_mut(), &mut count))?;
            let mut items = vec![T::default(); count];
            self.check(read(items.as_mut_ptr(), &mut count)).map(|()| items)
        }
    }

    /// # Safety
    /// As for [`Api::array`], of a C string's bytes.
    pub(crate) unsafe fn text(
        self,
        read: impl Fn(*mut std::ffi::c_char, *mut usize) -> OrtStatusPtr,
    ) -> Result<String> {
        // SAFETY: the caller passes such a function.
        let mut bytes = unsafe { self.array(|bytes: *mut u8, size| read(bytes.cast(), size)) }?;
        bytes.pop();
        String::from_utf8(bytes).map_err(|_| error!(ValueError, "it is not UTF-8"))
    }

    /// # Safety
    /// The options are ONNX Runtime's.
    pub(crate) unsafe fn config_entry(
        self,
        options: *mut OrtSessionOptions,
        key: &CStr,
    ) -> Result<Option<String>> {
        // SAFETY: the options and the key are valid, and a null buffer gets the entry's size.
        unsafe {
            let is_set = ask!(self, HasSessionConfigEntry(options, key.as_ptr()))? != 0;
            let read = |text, size| {
                (self.table().GetSessionConfigEntry)(options, key.as_ptr(), text, size)
            };
            is_set.then(|| self.text(read)).transpose()
        }
    }

    /// # Safety
    /// The value is a tensor in main memory, which outlives `'a`.
    #[inline]
    pub(crate) unsafe fn memory<'a>(self, value: *const OrtValue) -> Result<Memory<'a>> {
        let (mut number, mut sizes, mut rank) = (0_i32, null(), 0);
        // SAFETY: the value is a tensor, which has a size for each axis.
        unsafe {
            call!(
                self,
                GetTensorElementTypeAndShapeDataReference(
                    value,
                    (&raw mut number).cast(),
                    &mut sizes,
                    &mut rank
                )
            )?;
            Ok(Memory {
                dtype: dtype_of(number.into())?,
                data: ask!(self, GetTensorMutableData(value.cast_mut()))?,
                shape: if rank == 0 { &[] } else { std::slice::from_raw_parts(sizes.cast(), rank) },
                strides: None,
                device: Device::CPU,
            })
        }
    }
}
