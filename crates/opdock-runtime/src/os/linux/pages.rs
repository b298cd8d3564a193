//! Moves a loaded library's pages off its file.
//!
//! Overwriting a file empties every page that is mapped from it, changed ones too. So pages are
//! swapped for others with the same contents. That loses a write that is made meanwhile, and so the
//! writable ones move before any of the library's code has run. The others can move at any time.

use crate::os::Source;
use libc::{
    Elf64_Phdr, MAP_ANONYMOUS, MAP_FAILED, MAP_PRIVATE, PF_R, PF_W, PF_X, PROT_EXEC, PROT_READ,
    PROT_WRITE, PT_GNU_RELRO, PT_LOAD, c_int, c_void,
};
use opdock_core::{Result, ensure};
use std::ffi::{CStr, OsStr, OsString};
use std::io::Error;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;

const WRITABLE: c_int = PROT_READ | PROT_WRITE;

/// Calls `visit` with the base and the segments of each loaded library, until it gives an answer.
pub(crate) fn find_image<T, F: FnMut(&libc::dl_phdr_info, &[Elf64_Phdr]) -> Option<T>>(
    visit: F,
) -> Option<T> {
    unsafe extern "C" fn step<T, F: FnMut(&libc::dl_phdr_info, &[Elf64_Phdr]) -> Option<T>>(
        info: *mut libc::dl_phdr_info,
        _: usize,
        state: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid record, and `state` is the pair in `find_image`.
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

/// The name by which the system's loader knows a library.
pub(crate) fn name_of(info: &libc::dl_phdr_info) -> &OsStr {
    // SAFETY: the loader's record always has a name that ends in NUL, though it may be empty.
    OsStr::from_bytes(unsafe { CStr::from_ptr(info.dlpi_name) }.to_bytes())
}

fn page_size() -> usize {
    // SAFETY: `sysconf` takes a plain number, and touches no memory of ours.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// # Safety
/// The pages are mapped, and nothing accesses them in a way that `protection` forbids.
unsafe fn protect(pages: &Range<usize>, protection: c_int) -> Result<()> {
    let start = std::ptr::with_exposed_provenance_mut(pages.start);
    // SAFETY: the caller passes mapped pages, which nothing uses beyond what `protection` allows.
    let status = unsafe { libc::mprotect(start, pages.len(), protection) };
    if status == 0 { Ok(()) } else { Err(Error::last_os_error().into()) }
}

/// Copies through the kernel, as a sanitizer would object to reading the gaps between variables.
///
/// # Safety
/// As many bytes as `to` has can be read at `from`.
unsafe fn read_memory(from: usize, to: &mut [u8]) {
    let (from, size) = (std::ptr::with_exposed_provenance_mut::<c_void>(from), to.len());
    let [local, remote] =
        [to.as_mut_ptr().cast(), from].map(|iov_base| libc::iovec { iov_base, iov_len: size });
    // SAFETY: both ranges have `size` bytes.
    unsafe {
        if libc::process_vm_readv(libc::getpid(), &local, 1, &remote, 1, 0) != size as isize {
            local.iov_base.copy_from_nonoverlapping(from, size);
        }
    }
}

/// New pages, which are unmapped again unless they take the place of others.
struct Spare(Range<usize>);

impl Spare {
    fn map(size: usize, protection: c_int, file: Option<(&Source, u64)>) -> Result<Self> {
        let (flags, descriptor, offset) = match file {
            Some((source, offset)) => (MAP_PRIVATE, source.file.as_raw_fd(), offset as i64),
            None => (MAP_PRIVATE | MAP_ANONYMOUS | libc::MAP_POPULATE, -1, 0),
        };
        // SAFETY: the system chooses an address that is free.
        let start = unsafe {
            libc::mmap(std::ptr::null_mut(), size, protection, flags, descriptor, offset)
        };
        ensure!(start != MAP_FAILED, MemoryError, "{}", Error::last_os_error());
        Ok(Self(start.expose_provenance()..start.addr() + size))
    }

    /// Fills a part of these pages from the same part of `original`.
    ///
    /// # Safety
    /// These pages are writable, and as many can be read at `original`.
    unsafe fn fill(&mut self, part: Range<usize>, original: usize) {
        let start = std::ptr::with_exposed_provenance_mut(self.0.start + part.start);
        // SAFETY: only `self` has these writable pages, and as many are readable at `original`.
        unsafe {
            read_memory(original + part.start, std::slice::from_raw_parts_mut(start, part.len()))
        }
    }

    /// Takes the place of the pages at `start`, in one step. A refusal changes nothing.
    ///
    /// # Safety
    /// Those have the same contents, and nothing writes them meanwhile.
    unsafe fn replace(self, start: usize, protection: c_int) -> Result<()> {
        let [from, to] = [self.0.start, start].map(std::ptr::with_exposed_provenance_mut::<c_void>);
        let (size, flags) = (self.0.len(), libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED);
        // SAFETY: nothing uses these pages yet, and those they replace have the same contents.
        let moved = unsafe {
            protect(&self.0, protection)?;
            libc::mremap(from, size, size, flags, to)
        };
        ensure!(moved != MAP_FAILED, MemoryError, "{}", Error::last_os_error());
        std::mem::forget(self);
        Ok(())
    }
}

impl Drop for Spare {
    fn drop(&mut self) {
        // SAFETY: the pages are this value's own.
        unsafe { libc::munmap(std::ptr::with_exposed_provenance_mut(self.0.start), self.0.len()) };
    }
}

/// # Safety
/// The pages are mapped and readable, and nothing writes them meanwhile.
unsafe fn move_to_memory(pages: &Range<usize>, protection: c_int) -> Result<()> {
    if pages.is_empty() {
        return Ok(());
    }
    let mut spare = Spare::map(pages.len(), WRITABLE, None)?;
    // SAFETY: the new pages are writable, and the old are readable and not written meanwhile.
    unsafe {
        spare.fill(0..pages.len(), pages.start);
        spare.replace(pages.start, protection)
    }
}

/// # Safety
/// The pages are mapped and readable, and nothing writes them meanwhile.
unsafe fn move_to_file(
    pages: &Range<usize>,
    protection: c_int,
    file: (&Source, u64),
) -> Result<()> {
    const CHUNK: usize = 1 << 16;
    let mut spare = Spare::map(pages.len(), protection, Some(file))?;
    let mut live = vec![0; CHUNK];
    for start in (0..pages.len()).step_by(CHUNK) {
        let at = file.1 + start as u64;
        let left = file.0.metadata.len().saturating_sub(at);
        let stored = file.0.read::<u8>(at, left.min(CHUNK.min(pages.len() - start) as u64))?;
        let live = &mut live[..stored.len()];
        // SAFETY: the chunk is within the old pages, and nothing uses the new ones yet.
        unsafe {
            read_memory(pages.start + start, live);
            // A debugger's breakpoints are in memory alone.
            if *live != stored {
                protect(&spare.0, WRITABLE)?;
                spare.fill(start..start + stored.len(), pages.start);
            }
        }
    }
    // SAFETY: the new pages now have the old ones' contents, which nothing writes meanwhile.
    unsafe { spare.replace(pages.start, protection) }
}

/// Where the system's loader has put a library.
pub(crate) struct Mapping {
    pub(crate) name: OsString,
    base: usize,
    segments: Vec<Elf64_Phdr>,
}

impl Mapping {
    pub(super) fn new(info: &libc::dl_phdr_info, segments: &[Elf64_Phdr]) -> Self {
        let (name, base) = (name_of(info).to_owned(), info.dlpi_addr as usize);
        Self { name, base, segments: segments.to_vec() }
    }

    fn page_of(&self, address: u64) -> usize {
        self.base.wrapping_add(address as usize) / page_size() * page_size()
    }

    /// The pages that come from the file, for the writable segments or for the others.
    fn pages(&self, writable: bool) -> impl Iterator<Item = (Range<usize>, c_int, u64)> {
        let is_wanted = move |it: &&Elf64_Phdr| {
            it.p_type == PT_LOAD && it.p_filesz > 0 && (it.p_flags & PF_W != 0) == writable
        };
        self.segments.iter().filter(is_wanted).map(|segment| {
            let page = page_size() as u64;
            let end = self.page_of(segment.p_vaddr + segment.p_filesz + page - 1);
            let protection = PROT_READ | if segment.p_flags & PF_X != 0 { PROT_EXEC } else { 0 };
            (self.page_of(segment.p_vaddr)..end, protection, segment.p_offset / page * page)
        })
    }

    /// The pages that the loader writes, and then makes read-only.
    fn sealed(&self) -> Range<usize> {
        let sealed = self.segments.iter().find(|segment| segment.p_type == PT_GNU_RELRO);
        sealed.map_or(0..0, |it| self.page_of(it.p_vaddr)..self.page_of(it.p_vaddr + it.p_memsz))
    }

    /// Moves the writable pages off the file.
    ///
    /// # Safety
    /// The library has just been relocated, and none of its code has run.
    pub(super) unsafe fn detach_data(&self) -> Result<()> {
        let is_readable = |it: &Elf64_Phdr| it.p_type != PT_LOAD || it.p_flags & PF_R != 0;
        ensure!(self.segments.iter().all(is_readable), OSError, "its code cannot be read");
        let sealed = self.sealed();
        for (pages, protection, _) in self.pages(true) {
            let [from, to] = [sealed.start, sealed.end].map(|at| at.clamp(pages.start, pages.end));
            // SAFETY: the pages are readable, and no thread knows of them yet.
            unsafe {
                move_to_memory(&(pages.start..from), protection | PROT_WRITE)?;
                move_to_memory(&(from..to), protection)?;
                move_to_memory(&(to..pages.end), protection | PROT_WRITE)?;
            }
        }
        Ok(())
    }

    /// Moves the read-only pages to a copy of the file, or else to memory.
    ///
    /// # Safety
    /// The library is still mapped, and its data has been detached.
    pub(crate) unsafe fn detach_code(&self, copy: Option<&Source>) -> Result<()> {
        // SAFETY: `detach_data` has seen that the pages are readable, and they are not writable.
        self.pages(false).try_for_each(|(pages, protection, offset)| unsafe {
            match copy {
                Some(copy) => move_to_file(&pages, protection, (copy, offset)),
                None => move_to_memory(&pages, protection),
            }
        })
    }

    /// Writes addresses into import slots, each given as its offset from the library's base.
    ///
    /// # Safety
    /// As for `detach_data`, and each slot is one in which the loader has put an import's address.
    pub(super) unsafe fn rebind(&self, slots: &[(u64, *mut c_void)]) -> Result<()> {
        let sealed = self.sealed();
        // SAFETY: no thread knows of the library yet, and its slots are in its writable segments.
        unsafe {
            protect(&sealed, WRITABLE)?;
            for (slot, address) in slots {
                let slot = self.base.wrapping_add(*slot as usize);
                if self.pages(true).any(|(pages, ..)| pages.contains(&slot)) {
                    std::ptr::with_exposed_provenance_mut::<*mut c_void>(slot)
                        .write_unaligned(*address);
                }
            }
            protect(&sealed, PROT_READ)
        }
    }
}
