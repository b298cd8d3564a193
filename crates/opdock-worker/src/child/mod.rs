//! The processes that a host starts. A keeper runs none of a plugin's code. It forks one worker at
//! a time, and sees to it that nothing of that one is left when it ends.

pub(crate) mod entry;
pub(crate) mod faults;
mod keeper;
mod serve;
pub(crate) mod services;

/// Ends the process without running the destructors of a program whose `main` never ran.
fn exit(status: i32) -> ! {
    // SAFETY: flushing every stream and ending the process have no preconditions.
    unsafe {
        libc::fflush(std::ptr::null_mut());
        libc::_exit(status)
    }
}
