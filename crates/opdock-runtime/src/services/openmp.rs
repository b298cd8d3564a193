//! The process's OpenMP runtimes: which cores they know of, and keeping them usable after `fork`.

use crate::os;
use libloading::os::unix::Library;
use std::cell::RefCell;
use std::ffi::{CStr, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// `omp_pause_soft`, which keeps the runtime's settings.
const PAUSE_SOFT: c_int = 1;

/// A runtime that is loaded, and stays so while this exists.
pub(super) struct Runtime(Library);

/// The paths of the loaded libraries that have a runtime's name, to which a wheel adds a hash.
fn paths() -> Vec<PathBuf> {
    let mut all = Vec::new();
    os::find_image(|info, _| {
        let path = os::name_of(info);
        let name = path.as_bytes().rsplit(|byte| *byte == b'/').next().unwrap_or_default();
        let name = String::from_utf8_lossy(name);
        if ["libgomp", "libomp", "libiomp"].iter().any(|known| name.contains(known)) {
            all.push(path.into());
        }
        None::<()>
    });
    all
}

impl Runtime {
    fn all() -> impl Iterator<Item = Self> {
        // SAFETY: `RTLD_NOLOAD` runs no code.
        let open = |path| unsafe { Library::open(Some(path), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
        paths().into_iter().flat_map(open).map(Self)
    }

    /// The loaded runtimes that may have pinned a thread.
    pub(super) fn binding() -> Vec<Self> {
        const REQUESTS: [&str; 4] =
            ["OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY"];
        let (mut gnu, llvm): (Vec<_>, Vec<_>) = Self::all().partition(Self::is_gnu);
        // Any query initialises LLVM's runtime, and initialising a second copy of it aborts.
        if llvm.len() == 1 && REQUESTS.iter().any(|name| std::env::var_os(name).is_some()) {
            gnu.extend(llvm);
        }
        gnu
    }

    /// # Safety
    /// `F` is the function's type.
    unsafe fn function<F: Copy>(&self, name: &CStr) -> Option<F> {
        // SAFETY: the caller makes `F` the type of the function `name`.
        unsafe { self.0.get::<F>(name.to_bytes_with_nul()) }.ok().map(|function| *function)
    }

    fn is_gnu(&self) -> bool {
        // SAFETY: the function is not called.
        unsafe { self.function::<extern "C" fn()>(c"__kmpc_fork_call") }.is_none()
    }

    /// The cores that it binds threads to, and how many cores the process had before it did.
    pub(super) fn places(&self) -> Option<(Vec<usize>, usize)> {
        // SAFETY: the types are OpenMP's, and each list has the length that the runtime gave.
        unsafe {
            let places: extern "C" fn() -> c_int = self.function(c"omp_get_num_places")?;
            let processors: extern "C" fn() -> c_int = self.function(c"omp_get_num_procs")?;
            let size: extern "C" fn(c_int) -> c_int = self.function(c"omp_get_place_num_procs")?;
            let list: unsafe extern "C" fn(c_int, *mut c_int) =
                self.function(c"omp_get_place_proc_ids")?;
            let mut cores = Vec::new();
            for place in 0..places() {
                let mut ids = vec![0; size(place).try_into().ok()?];
                list(place, ids.as_mut_ptr());
                cores.extend(ids.into_iter().flat_map(usize::try_from));
            }
            Some((cores, processors().try_into().ok()?))
        }
    }

    /// Ends the calling thread's team, if it can. The next parallel region starts another.
    fn pause(&self) -> bool {
        // SAFETY: OpenMP declares `int omp_pause_resource_all(omp_pause_resource_t)`.
        let pause =
            unsafe { self.function::<extern "C" fn(c_int) -> c_int>(c"omp_pause_resource_all") };
        pause.is_some_and(|pause| pause(PAUSE_SOFT) == 0)
    }
}

/// In the child of a `fork`, GNU's runtime would wait for ever for the forking thread's team. So
/// the team is ended first. A runtime too old for that runs the child's regions on one thread.
/// LLVM's runtime sees to this itself.
pub(super) fn watch_forks() {
    type SetLevels = extern "C" fn(c_int);

    thread_local! {
        static UNPAUSED: RefCell<Vec<(SetLevels, Runtime)>> = const { RefCell::new(Vec::new()) };
    }

    extern "C" fn before() {
        let may_have_team =
            |runtime: &Runtime| runtime.is_gnu() && super::cores::threads().len() > 1;
        for runtime in Runtime::all().filter(may_have_team).filter(|runtime| !runtime.pause()) {
            // SAFETY: OpenMP declares `void omp_set_max_active_levels(int)`.
            if let Some(set_levels) = unsafe { runtime.function(c"omp_set_max_active_levels") } {
                _ = UNPAUSED.try_with(|all| all.borrow_mut().push((set_levels, runtime)));
            }
        }
    }

    extern "C" fn in_parent() {
        _ = UNPAUSED.try_with(RefCell::take);
    }

    extern "C" fn in_child() {
        for (set_levels, _runtime) in UNPAUSED.try_with(RefCell::take).unwrap_or_default() {
            set_levels(0);
        }
    }

    os::around_fork(before, in_parent, in_child);
}
