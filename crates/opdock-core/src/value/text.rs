//! Strings and byte strings: inline up to seven bytes, and on the heap beyond.

use crate::error::no_memory::{or_panic, try_append};
use crate::object::alloc::{body, try_new_object_with_tail};
use crate::{Described, FromValue, Result, TypeSchema, Value};
use opdock_abi::*;
use std::ffi::CStr;

const INLINE_CAPACITY: usize = 7;

/// Copies `text` and a NUL to `target`.
///
/// # Safety
/// `target` has room for them.
#[inline]
pub(crate) unsafe fn write_c_text(target: *mut u8, text: &[u8]) -> TVMFFIByteArray {
    // SAFETY: the caller gives `target` room for the text and a NUL.
    unsafe {
        target.copy_from_nonoverlapping(text.as_ptr(), text.len());
        target.add(text.len()).write(0);
    }
    TVMFFIByteArray { data: target, size: text.len() }
}

impl Value {
    /// A string if `kind` is `kTVMFFIStr`, or a byte string if it is `kTVMFFIBytes`.
    #[inline(always)]
    pub(super) fn new_text(kind: i32, bytes: &[u8]) -> Result<Self> {
        if bytes.len() > INLINE_CAPACITY {
            // SAFETY: the tail has room for the text and a NUL.
            let write = |tail| unsafe { write_c_text(tail, bytes) };
            return try_new_object_with_tail(kind, bytes.len() + 1, write).map(Self::from);
        }
        Ok(Self::wrap(TVMFFIAny {
            type_index: if kind == kTVMFFIStr { kTVMFFISmallStr } else { kTVMFFISmallBytes },
            small_str_len: bytes.len() as u32,
            v_uint64: bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
        }))
    }

    /// A string that need not be UTF-8, such as a path. Panics if memory runs out.
    #[inline]
    pub fn string_from_bytes(bytes: &[u8]) -> Self {
        or_panic(Self::try_string(bytes))
    }

    /// Like [`Value::string_from_bytes`], but fails with a `MemoryError` if memory runs out.
    #[inline]
    pub fn try_string(text: impl AsRef<[u8]>) -> Result<Self> {
        Self::new_text(kTVMFFIStr, text.as_ref())
    }

    /// The contents of a string or byte string in any form, with `kTVMFFIStr` or `kTVMFFIBytes`.
    #[inline]
    #[allow(non_upper_case_globals, reason = "C names")]
    pub(crate) fn text(&self) -> Option<(i32, &[u8])> {
        let inline = || {
            let len = (self.as_raw().small_str_len as usize).min(INLINE_CAPACITY);
            // SAFETY: the bytes are within the payload.
            unsafe { std::slice::from_raw_parts((&raw const self.payload).cast(), len) }
        };
        // SAFETY: each arm reads what its type index promises, which lives as long as the value.
        unsafe {
            Some(match self.type_index() {
                kTVMFFISmallStr => (kTVMFFIStr, inline()),
                kTVMFFISmallBytes => (kTVMFFIBytes, inline()),
                kTVMFFIRawStr if self.payload != 0 => {
                    (kTVMFFIStr, CStr::from_ptr(self.as_raw().ptr()).to_bytes())
                }
                kTVMFFIByteArrayPtr => {
                    (kTVMFFIBytes, self.as_raw().ptr::<TVMFFIByteArray>().as_ref()?.as_slice())
                }
                _ => {
                    let object = self.as_object()?;
                    let kind @ (kTVMFFIStr | kTVMFFIBytes) = object.type_index() else {
                        return None;
                    };
                    (kind, (*body::<TVMFFIByteArray>(object.as_raw())).as_slice())
                }
            })
        }
    }

    /// The contents of a string, which need not be UTF-8.
    #[inline]
    pub fn as_string_bytes(&self) -> Option<&[u8]> {
        self.text().filter(|(kind, _)| *kind == kTVMFFIStr).map(|(_, bytes)| bytes)
    }

    /// The contents of a byte string.
    #[inline]
    pub fn as_bytes(&self) -> Option<&[u8]> {
        self.text().filter(|(kind, _)| *kind == kTVMFFIBytes).map(|(_, bytes)| bytes)
    }

    /// Borrows a string. Fails for another type, or for text that is not UTF-8.
    #[inline]
    pub fn to_str(&self) -> Result<&str> {
        match self.as_string_bytes() {
            // SAFETY: ASCII is UTF-8. Most strings are short names, for which this test is quicker.
            Some(bytes) if bytes.is_ascii() => Ok(unsafe { str::from_utf8_unchecked(bytes) }),
            _ => self.to_str_slowly(),
        }
    }

    #[inline(never)]
    fn to_str_slowly(&self) -> Result<&str> {
        let bytes = self.as_string_bytes().ok_or_else(|| self.mismatch(String::schema))?;
        str::from_utf8(bytes)
            .map_err(|error| error!(ValueError, "the string is not UTF-8: {error}"))
    }
}

/// An immutable byte string. A `Vec<u8>` converts to an array of integers instead.
#[derive(Clone, Debug)]
pub struct Bytes(Value);

impl Bytes {
    /// Copies `bytes`. Panics if memory runs out.
    #[inline]
    pub fn new(bytes: impl AsRef<[u8]>) -> Self {
        or_panic(Self::try_new(bytes))
    }

    /// Like [`Bytes::new`], but fails with a `MemoryError` if memory runs out.
    #[inline]
    pub fn try_new(bytes: impl AsRef<[u8]>) -> Result<Self> {
        Value::new_text(kTVMFFIBytes, bytes.as_ref()).map(Self)
    }
}

impl std::ops::Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.0.as_bytes().unwrap_or_default()
    }
}

impl PartialEq for Bytes {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Eq for Bytes {}

impl Described for Bytes {
    fn schema() -> TypeSchema {
        TypeSchema::named("ffi.Bytes")
    }
}

impl FromValue for Bytes {
    fn from_value(value: &Value) -> Result<Self> {
        value.as_bytes().ok_or_else(|| value.mismatch(Self::schema))?;
        value.try_clone().map(Self)
    }
}

impl From<Bytes> for Value {
    #[inline]
    fn from(bytes: Bytes) -> Self {
        bytes.0
    }
}

impl FromValue for String {
    fn from_value(value: &Value) -> Result<Self> {
        let mut text = Self::new();
        try_append(&mut text, value.to_str()?)?;
        Ok(text)
    }
}

impl FromValue for std::path::PathBuf {
    fn from_value(value: &Value) -> Result<Self> {
        #[cfg(unix)]
        if let Some((_, bytes)) = value.text() {
            let bytes = crate::error::no_memory::try_copy(bytes)?;
            return Ok(
                <std::ffi::OsString as std::os::unix::ffi::OsStringExt>::from_vec(bytes).into()
            );
        }
        value.get::<String>().map(Self::from)
    }
}

impl From<&str> for Value {
    #[inline]
    fn from(text: &str) -> Self {
        Self::string_from_bytes(text.as_bytes())
    }
}

impl From<&String> for Value {
    fn from(text: &String) -> Self {
        text.as_str().into()
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl From<&std::path::Path> for Value {
    fn from(path: &std::path::Path) -> Self {
        Self::string_from_bytes(path.as_os_str().as_encoded_bytes())
    }
}
