//! The functions of PyTorch's stable C ABI that opdock calls.

use opdock_core::{DType, Device, Error, Result, ensure, error};
use std::ffi::{CString, c_char, c_void};

/// A tensor, a list, a string, a library or a guard.
pub type Handle = *mut c_void;
/// A boxed kernel: it owns the arguments on the stack, leaves its results there, and may throw.
pub type Kernel = unsafe extern "C-unwind" fn(stack: *mut u64, arguments: u64, results: u64);

/// The release whose conventions opdock follows, as PyTorch packs it: 2.10.
pub const VERSION: u64 = 2 << 56 | 10 << 48;

/// opdock's name for each dtype, and the `NAME` in PyTorch's `aoti_torch_dtype_NAME`.
pub const DTYPES: [(&str, &str); 22] = [
    ("float32", "float32"),
    ("bfloat16", "bfloat16"),
    ("float16", "float16"),
    ("int64", "int64"),
    ("int32", "int32"),
    ("float64", "float64"),
    ("bool", "bool"),
    ("int8", "int8"),
    ("int16", "int16"),
    ("uint8", "uint8"),
    ("uint16", "uint16"),
    ("uint32", "uint32"),
    ("uint64", "uint64"),
    ("complex32", "complex32"),
    ("complex64", "complex64"),
    ("complex128", "complex128"),
    ("float8_e4m3fn", "float8_e4m3fn"),
    ("float8_e4m3fnuz", "float8_e4m3fnuz"),
    ("float8_e5m2", "float8_e5m2"),
    ("float8_e5m2fnuz", "float8_e5m2fnuz"),
    ("float8_e8m0fnu", "float8_e8m0fnu"),
    ("float4_e2m1fnx2", "float4_e2m1fn_x2"),
];

macro_rules! functions {
    ($($name:ident($($parameter:ty),*);)*) => {
        /// Each returns zero for success.
        #[allow(clippy::type_complexity, missing_docs, reason = "these are PyTorch's signatures")]
        pub struct Functions {
            $(pub $name: unsafe extern "C" fn($($parameter),*) -> i32,)*
        }

        impl Functions {
            /// # Safety
            /// `library` gives the addresses of PyTorch's functions by name, which stay valid.
            unsafe fn of(library: &Find) -> Result<Self> {
                // SAFETY: the ABI is stable, so a name always has this signature.
                Ok(Self { $($name: unsafe { symbol(library, stringify!($name)) }?,)* })
            }
        }
    };
}

functions! {
    aoti_torch_library_init_impl(*const c_char, *const c_char, *const c_char, u32, *mut Handle);
    torch_library_impl(Handle, *const c_char, Kernel, u64);
    torch_new_list_reserve_size(usize, *mut Handle);
    torch_list_push_back(Handle, u64);
    torch_list_size(Handle, *mut usize);
    torch_list_get_item(Handle, usize, *mut u64);
    torch_delete_list(Handle);
    torch_new_string_handle(*const c_char, usize, *mut Handle);
    torch_string_length(Handle, *mut usize);
    torch_string_c_str(Handle, *mut *const c_char);
    torch_delete_string(Handle);
    aoti_torch_new_uninitialized_tensor(*mut Handle);
    aoti_torch_is_defined(Handle, *mut bool);
    aoti_torch_get_layout(Handle, *mut i32);
    aoti_torch_get_dtype(Handle, *mut i32);
    aoti_torch_get_device_type(Handle, *mut i32);
    aoti_torch_get_device_index(Handle, *mut i32);
    aoti_torch_get_dim(Handle, *mut i64);
    aoti_torch_get_sizes(Handle, *mut *const usize);
    aoti_torch_get_strides(Handle, *mut *const isize);
    aoti_torch_get_storage_offset(Handle, *mut i64);
    aoti_torch_get_storage_size(Handle, *mut i64);
    torch_get_const_data_ptr(Handle, *mut *mut c_void);
    torch_get_mutable_data_ptr(Handle, *mut *mut c_void);
    aoti_torch_delete_tensor_object(Handle);
    aoti_torch_empty_strided(i64, *const usize, *const isize, i32, i32, i32, *mut Handle);
    aoti_torch_get_current_device_index(*mut i32);
    aoti_torch_create_device_guard(i32, *mut Handle);
    aoti_torch_delete_device_guard(Handle);
}

/// Calls a function whose last parameter receives its result.
#[macro_export]
macro_rules! ask {
    ($torch:expr, $name:ident($($argument:expr),*)) => {{
        let mut answer = std::mem::MaybeUninit::uninit();
        match ($torch.functions.$name)($($argument,)* answer.as_mut_ptr()) {
            0 => Ok(answer.assume_init()),
            _ => Err($torch.failure(stringify!($name))),
        }
    }};
}

/// How an optional value's box is made and freed.
pub(crate) enum Boxes {
    /// From 2.13 on.
    Own(unsafe extern "C" fn(*mut *mut u64) -> i32, unsafe extern "C" fn(*mut u64) -> i32),
    /// C++'s `new` and `delete`.
    Cxx(unsafe extern "C-unwind" fn(usize) -> *mut u64, unsafe extern "C" fn(*mut u64)),
}

/// Gives the address of the function with a name.
type Find = dyn Fn(&str) -> Option<*mut c_void> + Send + Sync;

type Check = unsafe extern "C-unwind" fn(bool, *const c_char, *const c_char, u32, *const c_char);

/// One implementation of the ABI.
pub struct Torch {
    /// Those that every supported release has.
    pub functions: Functions,
    check: Check,
    /// libstdc++'s way to throw what Python sees as a `ValueError`.
    throw_invalid_argument: Option<unsafe extern "C-unwind" fn(*const c_char)>,
    /// Only a build for CUDA has this.
    pub cuda_stream: Option<unsafe extern "C" fn(i32, *mut *mut c_void) -> i32>,
    /// The number of the usual layout.
    pub strided: i32,
    last_error: Option<unsafe extern "C" fn() -> *const c_char>,
    pub(crate) boxes: Boxes,
    dtypes: Vec<(DType, i32)>,
    cpu: i32,
    cuda: i32,
    find: Box<Find>,
}

/// # Safety
/// `T` is the type of the function with this name, or a plain pointer.
unsafe fn symbol<T: Copy>(library: &Find, name: &str) -> Result<T> {
    let missing =
        || error!(ImportError, "opdock needs PyTorch 2.10 or later: this one lacks `{name}`");
    // SAFETY: the caller makes `T` this function's pointer type or a plain pointer.
    library(name).map(|address| unsafe { std::mem::transmute_copy(&address) }).ok_or_else(missing)
}

/// # Safety
/// The function with this name takes nothing, and returns a number.
unsafe fn constant(library: &Find, name: &str) -> Result<i32> {
    // SAFETY: the caller names a function that takes nothing and returns an `i32`.
    unsafe { symbol::<unsafe extern "C" fn() -> i32>(library, name).map(|it| it()) }
}

/// Text for C, with each NUL spelled out.
pub fn c_text(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

impl Torch {
    /// # Safety
    /// Each address that `find` gives is of the function of that name in PyTorch's headers or in the
    /// C++ library, and stays valid as long as `find` does.
    pub unsafe fn new(
        find: impl Fn(&str) -> Option<*mut c_void> + Send + Sync + 'static,
    ) -> Result<Self> {
        let library = &find;
        // SAFETY: `find` gives PyTorch's own functions, and each type here is that in its headers.
        unsafe {
            let dtype = |(ours, theirs): (&str, &str)| {
                let number = constant(library, &format!("aoti_torch_dtype_{theirs}"));
                let number =
                    number.or_else(|_| constant(library, &format!("torch_dtype_{theirs}")));
                ours.parse().ok().zip(number.ok())
            };
            Ok(Self {
                functions: Functions::of(library)?,
                check: symbol(library, "aoti_torch_check")?,
                throw_invalid_argument: symbol(library, "_ZSt24__throw_invalid_argumentPKc").ok(),
                cuda_stream: symbol(library, "aoti_torch_get_current_cuda_stream").ok(),
                strided: constant(library, "aoti_torch_layout_strided")?,
                last_error: symbol(library, "torch_exception_get_what_without_backtrace").ok(),
                boxes: match symbol(library, "torch_new_stable_ivalue") {
                    Ok(new) => Boxes::Own(new, symbol(library, "torch_delete_stable_ivalue")?),
                    Err(_) => Boxes::Cxx(symbol(library, "_Znwm")?, symbol(library, "_ZdlPv")?),
                },
                dtypes: DTYPES.into_iter().filter_map(dtype).collect(),
                cpu: constant(library, "aoti_torch_device_type_cpu")?,
                cuda: constant(library, "aoti_torch_device_type_cuda")?,
                find: Box::new(find),
            })
        }
    }

    /// A function that not every release or build has.
    ///
    /// # Safety
    /// `T` is its type, or a plain pointer.
    pub unsafe fn find<T: Copy>(&self, name: &str) -> Option<T> {
        // SAFETY: the caller makes `T` this function's pointer type or a plain pointer.
        unsafe { symbol(&self.find, name) }.ok()
    }

    /// Throws a C++ exception, which is the only way for a kernel to fail.
    ///
    /// # Safety
    /// Every frame up to PyTorch's may be unwound.
    pub unsafe fn throw(&self, error: &Error) {
        // SAFETY: the strings are valid and are copied, and the frames may be unwound.
        unsafe {
            match self.throw_invalid_argument.filter(|_| error.kind() == "ValueError") {
                Some(throw) => throw(c_text(&error.message()).as_ptr()),
                None => {
                    let text = c_text(&format!("{}: {}", error.kind(), error.message()));
                    (self.check)(false, c"kernel".as_ptr(), c"opdock".as_ptr(), 0, text.as_ptr());
                }
            }
        }
    }

    /// The error for a failed call of `function`. Releases before 2.13 only log their reason.
    #[cold]
    pub fn failure(&self, function: &str) -> Error {
        // SAFETY: it gives a C string, which lasts until this thread's next failure.
        let reason = self.last_error.map(|last| unsafe { std::ffi::CStr::from_ptr(last()) });
        let reason = reason.map_or("see its log".into(), |it| it.to_string_lossy());
        error!(RuntimeError, "PyTorch's `{function}` failed: {reason}")
    }

    /// The dtype that has this number.
    #[inline]
    pub fn dtype_of(&self, number: i32) -> Result<DType> {
        let found = self.dtypes.iter().find(|(_, theirs)| *theirs == number);
        found.map(|(ours, _)| *ours).ok_or_else(|| {
            error!(TypeError, "its dtype is one that opdock or this PyTorch's stable ABI lacks")
        })
    }

    /// PyTorch's number for a dtype.
    #[inline]
    pub fn number_of(&self, dtype: DType) -> Result<i32> {
        let found = self.dtypes.iter().find(|(ours, _)| *ours == dtype);
        found
            .map(|(_, theirs)| *theirs)
            .ok_or_else(|| error!(TypeError, "PyTorch has no dtype {dtype}"))
    }

    /// The device for PyTorch's kind and index. A CUDA device without an index is the current one.
    #[inline]
    pub fn device_of(&self, kind: i32, index: i32) -> Result<Device> {
        if kind == self.cpu {
            return Ok(Device::CPU);
        }
        ensure!(
            kind == self.cuda,
            ValueError,
            "ops run only on PyTorch's `cpu` and `cuda` devices"
        );
        match index {
            0.. => Ok(index),
            // SAFETY: the function only writes an `i32` through the pointer that `ask!` passes.
            _ => unsafe { ask!(self, aoti_torch_get_current_device_index()) },
        }
        .map(Device::cuda)
    }

    /// PyTorch's kind and index.
    #[inline]
    pub fn numbers_of(&self, device: Device) -> Result<(i32, i32)> {
        if device.is_cpu() {
            return Ok((self.cpu, -1));
        }
        let is_cuda = device == Device::cuda(device.index());
        ensure!(is_cuda, ValueError, "PyTorch cannot hold a tensor on {device}");
        Ok((self.cuda, device.index()))
    }
}
