//! The implementation of PyTorch's ABI that extensions call: the real one, or the stand-in.

use crate::stand_in::stand_in_functions;
use opdock_core::{Result, error};
use opdock_torch_abi::{Handle, Torch};
use std::collections::HashMap;
use std::ffi::c_void;
use std::sync::OnceLock;

pub(crate) type Deleter = unsafe extern "C" fn(data: *mut c_void, context: *mut c_void);
/// The data, the rank, sizes, strides and offset, the dtype, the device's kind and index, the result,
/// the layout, some unused metadata, and the deleter with its context.
type FromBlob = unsafe extern "C" fn(
    *mut c_void,
    i64,
    *const usize,
    *const isize,
    i64,
    i32,
    i32,
    i32,
    *mut Handle,
    i32,
    *const u8,
    i64,
    Deleter,
    *mut c_void,
) -> i32;

/// The one implementation of the stable ABI that the process's extensions run on.
pub struct Provider {
    pub(crate) torch: Torch,
    pub(crate) from_blob: FromBlob,
    is_real: bool,
}

static CHOSEN: OnceLock<Provider> = OnceLock::new();

impl Provider {
    /// The one that has been chosen. The first choice stands for good.
    pub fn chosen() -> Option<&'static Self> {
        CHOSEN.get()
    }

    /// Chooses the real PyTorch.
    ///
    /// # Safety
    /// `find` gives the addresses of PyTorch's functions by name, which stay valid for good.
    pub unsafe fn choose_real(
        find: impl Fn(&str) -> Option<*mut c_void> + Send + Sync + 'static,
    ) -> Result<&'static Self> {
        // SAFETY: the caller's `find` gives PyTorch's own functions, which stay valid for good.
        Self::choose(unsafe { Torch::new(find) }?, true)
    }

    /// Chooses opdock's stand-in.
    pub fn choose_stand_in() -> Result<&'static Self> {
        let functions: HashMap<_, _> =
            stand_in_functions().map(|(name, it)| (name, it.expose_provenance())).collect();
        let find = move |name: &str| {
            functions.get(name).copied().map(std::ptr::with_exposed_provenance_mut)
        };
        // SAFETY: each of the stand-in's functions has the type that PyTorch's headers give its name.
        Self::choose(unsafe { Torch::new(find) }?, false)
    }

    fn choose(torch: Torch, is_real: bool) -> Result<&'static Self> {
        // SAFETY: `FromBlob` is the type of `torch_from_blob` in PyTorch's headers.
        let from_blob = unsafe { torch.find("torch_from_blob") }.ok_or_else(|| {
            error!(ImportError, "beside PyTorch, opdock needs 2.11 or later to run an extension")
        })?;
        Ok(CHOSEN.get_or_init(|| Self { torch, from_blob, is_real }))
    }

    /// Whether it is PyTorch itself.
    pub fn is_real(&self) -> bool {
        self.is_real
    }

    /// The address of one of its functions.
    pub fn address_of(&self, name: &str) -> Option<*mut c_void> {
        // SAFETY: the address is taken as a plain pointer, and is not called.
        unsafe { self.torch.find(name) }
    }

    /// The number that a function such as `aoti_torch_layout_strided` gives.
    pub(crate) fn constant(&self, family: &str, name: &str) -> Result<i32> {
        let name = format!("aoti_torch_{family}_{name}");
        // SAFETY: every function of such a name takes nothing, and returns a number.
        let number =
            unsafe { self.torch.find::<unsafe extern "C" fn() -> i32>(&name).map(|it| it()) };
        number.ok_or_else(|| error!(RuntimeError, "PyTorch has no `{name}`"))
    }
}
