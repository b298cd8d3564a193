//! Finds the process's one runtime, and calls it through its table of entry points.

use crate::Result;
use opdock_abi::*;
use std::sync::OnceLock;

/// Holds the runtime's table when that crate is linked into the same binary, so empty in a plugin.
#[linkme::distributed_slice]
pub static HOST: [fn() -> Api];

/// The prefix of the symbols with which opdock overrides some entry points, when another TVM FFI
/// runtime owns the process.
pub const REDIRECTED: &str = "opdock_guest_";

static API: OnceLock<Api> = OnceLock::new();

/// The entry points of the runtime in use, if there is one.
#[inline]
pub fn api() -> Option<&'static Api> {
    API.get().or_else(connect)
}

#[cold]
fn connect() -> Option<&'static Api> {
    let api = HOST.first().map(|host| host()).or_else(find_loaded_runtime)?;
    Some(API.get_or_init(|| api))
}

/// The entry points of a runtime that some other part of the process has loaded.
#[cfg(unix)]
pub fn find_loaded_runtime() -> Option<Api> {
    use std::ptr::NonNull;
    let name = if cfg!(target_os = "macos") { c"libtvm_ffi.dylib" } else { c"libtvm_ffi.so" };
    // SAFETY: the names end in NUL, `RTLD_NOLOAD` runs no code, and a symbol with an entry point's
    // name has its signature.
    unsafe {
        let mut scope = libc::RTLD_DEFAULT;
        if libc::dlsym(scope, c"TVMFFIFunctionGetGlobal".as_ptr()).is_null() {
            scope = libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            if scope.is_null() {
                libc::dlerror();
                return None;
            }
        }
        let find = |scope, symbol: &str| NonNull::new(libc::dlsym(scope, symbol.as_ptr().cast()));
        Some(Api::resolve(|symbol| {
            let redirected = find(libc::RTLD_DEFAULT, &format!("{REDIRECTED}{symbol}"));
            redirected.or_else(|| find(scope, symbol)).map_or(std::ptr::null_mut(), NonNull::as_ptr)
        }))
    }
}

/// The entry points of a runtime that some other part of the process has loaded.
#[cfg(windows)]
pub fn find_loaded_runtime() -> Option<Api> {
    const KEEP_LOADED: u32 = 1;
    #[link(name = "kernel32")]
    unsafe extern "system" {
        fn GetModuleHandleExA(flags: u32, name: *const c_char, out: *mut *mut c_void) -> c_int;
        fn GetProcAddress(module: *mut c_void, name: *const c_char) -> *mut c_void;
    }
    // SAFETY: the names end in NUL, no code is loaded, and the exports have the ABI's signatures.
    unsafe {
        let mut module = std::ptr::null_mut();
        (GetModuleHandleExA(KEEP_LOADED, c"tvm_ffi.dll".as_ptr(), &mut module) != 0)
            .then(|| Api::resolve(|name| GetProcAddress(module, name.as_ptr().cast())))
    }
}

/// C++'s `operator delete`, found as a plugin would find it. A plugin that carries its own copy of
/// the C++ runtime allocates with `malloc`, so the last resort is `free`.
pub(crate) fn operator_delete() -> TVMFFIDeleter {
    #[cfg(unix)]
    {
        use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
        static FOUND: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
        // SAFETY: the names end in NUL, `RTLD_NOLOAD` runs no code but pins the library, and the
        // symbol's name gives its signature.
        unsafe {
            let loaded = [c"libstdc++.so.6", c"libc++.so.1"]
                .into_iter()
                .map(|name| libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD))
                .filter(|library| !library.is_null());
            let scopes = std::iter::once(libc::RTLD_DEFAULT).chain(loaded);
            let lookups = scopes.map(|scope| libc::dlsym(scope, c"_ZdlPv".as_ptr()));
            let mut candidates = std::iter::once(FOUND.load(Relaxed)).chain(lookups);
            if let Some(address) = candidates.find(|address| !address.is_null()) {
                FOUND.store(address, Relaxed);
                return std::mem::transmute::<*mut c_void, TVMFFIDeleter>(address);
            }
        }
    }
    libc::free
}

#[cold]
fn unavailable<T>(name: &str) -> Result<T> {
    match api() {
        Some(_) => fail!(RuntimeError, "the TVM FFI runtime in this process is too old for {name}"),
        None => fail!(
            RuntimeError,
            "this process has no runtime for {name}: add `opdock` as a dependency and name it \
             in the code (`use opdock as _;`)"
        ),
    }
}

macro_rules! checked_calls {
    ($(fn $name:ident($($arg:ident: $type:ty),*) -> $ret:ty;)*) => {$(
        /// Calls the runtime's function of this name. Fails if there is none.
        ///
        /// # Safety
        /// The arguments meet the contract of the C function of this name.
        #[inline]
        pub unsafe fn $name($($arg: $type),*) -> Result<$ret> {
            match api().and_then(|api| api.$name) {
                // SAFETY: the arguments meet the contract of the entry point of this name.
                Some(function) => Ok(unsafe { function($($arg),*) }),
                None => unavailable(stringify!($name)),
            }
        }
    )*};
}

#[allow(non_snake_case, reason = "these keep their C names")]
pub(crate) mod calls {
    use super::*;
    entry_points!(checked_calls);
}
