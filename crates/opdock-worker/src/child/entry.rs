//! Before `main`, turns this process into a keeper if a host has started it as one.

use crate::link::socket::Socket;
use rustix::net::sockopt::socket_peercred;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// Set to [`Binary::mark`] for a keeper, whose standard input is its host's socket.
pub(crate) const MARK: &str = "OPDOCK_WORKER";
/// What `LD_PRELOAD` was in the host, if anything.
pub(crate) const HOST_PRELOAD: &str = "OPDOCK_WORKER_PRELOAD";

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = on_load;

/// The program or the library that holds this code.
pub(crate) struct Binary {
    /// Tells it from other binaries in the process that hold this crate.
    pub(crate) mark: String,
    base: usize,
}

fn base_of(address: usize) -> usize {
    // SAFETY: zeros are a valid record, and any address may be asked about.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(std::ptr::without_provenance(address), &mut found);
        found.dli_fbase.addr()
    }
}

impl Binary {
    pub(crate) fn this() -> Self {
        let address = (&raw const ON_LOAD).addr();
        let base = base_of(address);
        Self { mark: format!("{:x}", address - base), base }
    }

    pub(crate) fn is_program(&self) -> bool {
        // SAFETY: this only reads what the system passed to the process.
        self.base == base_of(unsafe { libc::getauxval(libc::AT_PHDR) } as usize)
    }

    /// The file that it is mapped from. Linux appends ` (deleted)` if that has been removed.
    pub(crate) fn path(&self) -> std::io::Result<PathBuf> {
        let (maps, start) = (std::fs::read("/proc/self/maps")?, format!("{:08x}-", self.base));
        let line = maps.split(|byte| *byte == b'\n').find(|it| it.starts_with(start.as_bytes()));
        let path = line.and_then(|line| line.get(line.iter().position(|byte| *byte == b'/')?..));
        Ok(OsStr::from_bytes(path.ok_or(std::io::ErrorKind::NotFound)?).into())
    }
}

/// Whether the program has rights that whoever ran it may lack.
pub(crate) fn is_privileged() -> bool {
    // SAFETY: this only reads what the system passed to the process.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

extern "C" fn on_load() {
    if std::env::var_os(MARK).is_none_or(|mark| mark != *Binary::this().mark) || is_privileged() {
        return;
    }
    let host = socket_peercred(rustix::stdio::stdin()).map(|peer| peer.pid);
    let Some(host) = host.ok().filter(|host| Some(*host) == rustix::process::getppid()) else {
        // The host has exited already, and the program's own `main` must not run.
        super::exit(1)
    };
    // SAFETY: `main` has not begun, so no other thread of the program reads the environment.
    unsafe {
        match std::env::var_os(HOST_PRELOAD) {
            Some(libraries) => std::env::set_var("LD_PRELOAD", libraries),
            None => std::env::remove_var("LD_PRELOAD"),
        }
        [MARK, HOST_PRELOAD].into_iter().for_each(|name| std::env::remove_var(name));
    }
    let keep = || -> std::io::Result<()> {
        // SAFETY: the program that might own these descriptors will never run.
        unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) };
        let socket = Socket(rustix::stdio::stdin().try_clone_to_owned()?);
        rustix::stdio::dup2_stdin(std::fs::File::open("/dev/null")?)?;
        super::keeper::keep(socket, host)
    };
    super::exit(keep().inspect_err(|error| eprintln!("opdock's worker: {error}")).is_err().into())
}
