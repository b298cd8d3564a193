//! The memory of loaded libraries.
//!
//! Overwriting a file empties every page that is mapped from it, changed ones too. A library stays
//! mapped after its module is dropped, when its user has every right to think the file free. So a
//! small library's pages are swapped for private ones with the same contents: its data right after
//! loading, when no other thread can be writing it, and the rest when its module goes.

use crate::os::unix::global_symbol;
use libc::{
    Elf64_Phdr, PF_W, PF_X, PROT_EXEC, PROT_READ, PROT_WRITE, PT_GNU_RELRO, PT_LOAD, c_int, c_void,
};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

/// A larger library stays mapped from its file, and shares those pages with other processes.
const MAX_DETACHED_BYTES: u64 = 16 << 20;

/// Calls `visit` with the base and the segments of each loaded library, until it gives an answer.
fn find_image<T, F: FnMut(&libc::dl_phdr_info, &[Elf64_Phdr]) -> Option<T>>(visit: F) -> Option<T> {
    unsafe extern "C" fn step<T, F: FnMut(&libc::dl_phdr_info, &[Elf64_Phdr]) -> Option<T>>(
        info: *mut libc::dl_phdr_info,
        _: usize,
        state: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid record, and `state` is the pair below.
        unsafe {
            let (visit, answer) = &mut *state.cast::<(F, Option<T>)>();
            *answer = visit(
                &*info,
                opdock_abi::slice_or_empty((*info).dlpi_phdr, (*info).dlpi_phnum.into()),
            );
            answer.is_some().into()
        }
    }
    let mut state = (visit, None);
    // SAFETY: `step` is given the state that it expects.
    unsafe { libc::dl_iterate_phdr(Some(step::<T, F>), (&raw mut state).cast()) };
    state.1
}

/// How many bytes follow `address` in its segment, if it is in one.
pub(crate) fn bytes_in_segment_from(address: *mut c_void) -> Option<usize> {
    find_image(|info, segments| {
        segments.iter().filter(|segment| segment.p_type == PT_LOAD).find_map(|segment| {
            let within = (address.addr() as u64)
                .checked_sub(info.dlpi_addr.wrapping_add(segment.p_vaddr))?;
            segment.p_memsz.checked_sub(within).filter(|left| *left > 0).map(|left| left as usize)
        })
    })
}

/// Swaps pages for private ones with the same contents, in one step. A refusal changes nothing.
///
/// # Safety
/// The pages are mapped and readable, and nothing writes them meanwhile.
unsafe fn make_private(pages: &Range<usize>, protection: c_int) {
    let (start, size) = (std::ptr::with_exposed_provenance_mut::<c_void>(pages.start), pages.len());
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_POPULATE;
    // SAFETY: the caller's promise. The copy is ours until it takes the original's place.
    unsafe {
        let copy = libc::mmap(std::ptr::null_mut(), size, PROT_READ | PROT_WRITE, flags, -1, 0);
        if copy == libc::MAP_FAILED {
            return;
        }
        // The kernel copies, as a sanitizer would object to reading the gaps between variables.
        let (to, from) = (
            libc::iovec { iov_base: copy, iov_len: size },
            libc::iovec { iov_base: start, iov_len: size },
        );
        if libc::syscall(
            libc::SYS_process_vm_readv,
            libc::getpid(),
            &to,
            1_usize,
            &from,
            1_usize,
            0_usize,
        ) != size as i64
        {
            copy.copy_from_nonoverlapping(start, size);
        }
        let moved = (protection == PROT_READ | PROT_WRITE
            || libc::mprotect(copy, size, protection) == 0)
            && libc::mremap(copy, size, size, libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED, start)
                != libc::MAP_FAILED;
        if !moved {
            libc::munmap(copy, size);
        }
    }
}

/// The state of the process before a load, to tell afterwards whether the library is ours alone.
pub(super) struct LoadWatch {
    bases: Vec<usize>,
    threads: Option<u64>,
}

/// The read-only pages of a library whose data is already private.
pub(super) struct Detachable(Vec<(Range<usize>, c_int)>);

/// glibc 2.34 and later show their own count to debuggers. The first question to `/proc` costs a
/// quarter as much as the system's loader takes for a small library.
fn count_threads() -> Option<u64> {
    match global_symbol(b"__nptl_nthreads") {
        // SAFETY: it is an `unsigned int` that glibc changes atomically.
        Some(count) => Some(unsafe { AtomicU32::from_ptr(count.cast()) }.load(SeqCst).into()),
        None => std::fs::metadata("/proc/self/task").ok().map(|tasks| tasks.nlink()),
    }
}

impl LoadWatch {
    pub(super) fn start() -> Self {
        let mut bases = Vec::new();
        find_image(|info, _| {
            bases.push(info.dlpi_addr as usize);
            None::<()>
        });
        Self { bases, threads: count_threads() }
    }

    /// Does nothing if the library was already loaded, or may have started a thread.
    pub(super) fn detach_data(self, base: usize) -> Option<Detachable> {
        if self.bases.contains(&base) || count_threads()? != self.threads? {
            return None;
        }
        let segments = find_image(|info, segments| {
            (info.dlpi_addr as usize == base).then(|| segments.to_vec())
        })?;
        let loaded = || segments.iter().filter(|segment| segment.p_type == PT_LOAD);
        if loaded().map(|segment| segment.p_filesz).sum::<u64>() > MAX_DETACHED_BYTES
            || loaded().any(|segment| segment.p_flags & libc::PF_R == 0)
        {
            return None;
        }
        // SAFETY: any name may be asked for.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let floor = |address: u64| base.wrapping_add(address as usize) / page * page;
        let sealed = segments.iter().find(|segment| segment.p_type == PT_GNU_RELRO);
        let sealed = sealed
            .map_or(0..0, |sealed| floor(sealed.p_vaddr)..floor(sealed.p_vaddr + sealed.p_memsz));
        let mut read_only = Vec::new();
        for segment in loaded().filter(|segment| segment.p_filesz > 0) {
            let mut pages =
                floor(segment.p_vaddr)..floor(segment.p_vaddr + segment.p_filesz + page as u64 - 1);
            let protection = PROT_READ | if segment.p_flags & PF_X != 0 { PROT_EXEC } else { 0 };
            if segment.p_flags & PF_W == 0 {
                read_only.push((pages, protection));
                continue;
            }
            if sealed.contains(&pages.start) {
                read_only.push((pages.start..sealed.end.min(pages.end), protection));
                pages.start = sealed.end;
            }
            if !pages.is_empty() {
                // SAFETY: the library is new, its load is not yet visible, and it has no thread.
                unsafe { make_private(&pages, protection | PROT_WRITE) };
            }
        }
        Some(Detachable(read_only))
    }
}

impl Detachable {
    pub(super) fn detach_code(&self) {
        for (pages, protection) in &self.0 {
            // SAFETY: the library is still mapped, and these pages are read-only.
            unsafe { make_private(pages, *protection) };
        }
    }
}
