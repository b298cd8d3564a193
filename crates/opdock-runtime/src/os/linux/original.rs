//! A library finds what lies beside it by asking `dladdr` for its own path. For a copy, the answer
//! must be the original's. So the libraries that we load get these in place of that function.

use libc::{Dl_info, c_int, c_void};
use std::ffi::{CStr, CString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicPtr, Ordering};

/// A node of a list that only grows, so that a signal handler may read it too.
struct Copied {
    name: CString,
    original: CString,
    earlier: Option<&'static Copied>,
}

static LATEST: AtomicPtr<Copied> = AtomicPtr::new(std::ptr::null_mut());

fn latest() -> Option<&'static Copied> {
    // SAFETY: a node is never changed or freed once it is in the list.
    unsafe { LATEST.load(Ordering::Acquire).as_ref() }
}

/// Records the original's path for the copy loaded as `name`. The caller holds the loader's lock.
pub(super) fn remember(name: &Path, original: &Path) {
    let [name, original] =
        [name, original].map(|path| CString::new(path.as_os_str().as_bytes()).unwrap_or_default());
    let link = Box::new(Copied { name, original, earlier: latest() });
    LATEST.store(Box::into_raw(link), Ordering::Release);
}

/// # Safety
/// If `is_found` is not zero, the system's loader has just filled `info`.
unsafe fn corrected(is_found: c_int, info: *mut Dl_info) -> c_int {
    // SAFETY: the record is filled, and its name is null or ends in NUL.
    unsafe {
        if is_found != 0 && !(*info).dli_fname.is_null() {
            let name = CStr::from_ptr((*info).dli_fname);
            let mut copies = std::iter::successors(latest(), |copy| copy.earlier);
            if let Some(copy) = copies.find(|copy| *copy.name == *name) {
                (*info).dli_fname = copy.original.as_ptr();
            }
        }
    }
    is_found
}

unsafe extern "C" fn dladdr(address: *const c_void, info: *mut Dl_info) -> c_int {
    // SAFETY: the C caller passes a writable `info`, which `dladdr` fills if it returns non-zero.
    unsafe { corrected(libc::dladdr(address, info), info) }
}

unsafe extern "C" fn dladdr1(
    address: *const c_void,
    info: *mut Dl_info,
    extra: *mut *mut c_void,
    flags: c_int,
) -> c_int {
    // SAFETY: the C caller passes a writable `info` and `extra`, and success fills `info`.
    unsafe { corrected(libc::dladdr1(address, info, extra, flags), info) }
}

pub(super) fn redirects() -> [(&'static str, *mut c_void); 2] {
    [("dladdr", dladdr as *mut c_void), ("dladdr1", dladdr1 as *mut c_void)]
}
