//! The thread's state that a library's initialisers may change, and that a load restores.

use crate::services::cores::{Cores, THIS_THREAD};
use std::ffi::{c_int, c_void};
use std::mem::zeroed;

/// Room for the `fenv_t` of any processor.
#[repr(C, align(16))]
struct FloatState([u8; 64]);

#[link(name = "m")]
unsafe extern "C" {
    fn fegetenv(state: &mut FloatState) -> c_int;
    fn fesetenv(state: *const c_void) -> c_int;
}

pub(crate) fn reset_floating_point() {
    // SAFETY: the address -1 is `FE_DFL_ENV`, which is the state that Rust code expects.
    unsafe { fesetenv(std::ptr::without_provenance(usize::MAX)) };
}

/// The calling thread's state, which comes back when this is dropped.
///
/// Code built with `-ffast-math` turns off subnormal numbers, and OpenMP pins the thread to a core.
/// Every thread that starts later would inherit both.
pub(super) struct Surroundings {
    floats: FloatState,
    signals: libc::sigset_t,
    cores: Cores,
}

impl Surroundings {
    pub(super) fn save() -> Self {
        // SAFETY: zeros are valid for both records, which the two calls fill.
        unsafe {
            let mut saved =
                Self { floats: zeroed(), signals: zeroed(), cores: Cores::of(THIS_THREAD) };
            fegetenv(&mut saved.floats);
            libc::pthread_sigmask(libc::SIG_SETMASK, std::ptr::null(), &mut saved.signals);
            saved
        }
    }
}

impl Drop for Surroundings {
    fn drop(&mut self) {
        // SAFETY: each call is given the record that `save` filled on this thread.
        unsafe {
            fesetenv((&raw const self.floats).cast());
            libc::pthread_sigmask(libc::SIG_SETMASK, &self.signals, std::ptr::null_mut());
        }
        // Only if it changed: a thread that was never pinned follows its cpuset as that grows.
        if Cores::of(THIS_THREAD) != self.cores {
            self.cores.apply();
        }
    }
}
