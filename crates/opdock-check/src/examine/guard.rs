//! In the worker: tensors between pages that nothing may touch.

use opdock::ops::schema::Layout;
use opdock::{Device, Result, Tensor, TensorRef, ensure};
use rustix::mm::{self, MapFlags, MprotectFlags, ProtFlags};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

/// The addresses on each side in which a stray access is caught, and does no harm.
const GUARD: usize = 4 << 20;
/// The bytes that fill margins. As floats they are small numbers, which arithmetic changes. Each
/// tensor gets a different one, so that a copy from one margin to another shows too.
const MARGIN_BYTES: [u8; 7] = [0x3c, 0x3d, 0x3e, 0xbc, 0xbd, 0xbe, 0x3b];

/// What the fault handler knows of a block.
struct Watch {
    start: AtomicUsize,
    end: AtomicUsize,
    /// The first page that was touched below the block, and the first above it.
    touched: [AtomicUsize; 2],
}

static WATCHES: [Watch; 256] = [const {
    Watch {
        start: AtomicUsize::new(0),
        end: AtomicUsize::new(0),
        touched: [const { AtomicUsize::new(0) }; 2],
    }
}; _];

fn margin_byte(index: usize) -> u8 {
    MARGIN_BYTES[index % MARGIN_BYTES.len()]
}

/// Opens the guard page that a kernel has touched, so that it goes on. What the page holds
/// afterwards tells a write from a read. A signal handler may call this.
pub(super) fn mend(address: usize) -> bool {
    let holds = |it: &Watch| (it.start.load(SeqCst)..it.end.load(SeqCst)).contains(&address);
    let Some(index) = WATCHES.iter().position(holds) else { return false };
    let (watch, size) = (&WATCHES[index], rustix::param::page_size());
    let (page, is_above) = (address & !(size - 1), address >= watch.start.load(SeqCst) + GUARD);
    _ = watch.touched[usize::from(is_above)].compare_exchange(0, page, SeqCst, SeqCst);
    let page = std::ptr::with_exposed_provenance_mut::<u8>(page);
    // SAFETY: the page is among a live block's guards, which hold nothing.
    unsafe {
        let opened = mm::mprotect(page.cast(), size, MprotectFlags::READ | MprotectFlags::WRITE);
        opened.map(|()| page.write_bytes(margin_byte(index), size)).is_ok()
    }
}

/// Pages, with a guard on each side. A tensor that a kernel keeps holds on to them.
struct Pages(Range<usize>);

impl Pages {
    fn new(bytes: usize) -> std::io::Result<Self> {
        let len = bytes.next_multiple_of(rustix::param::page_size());
        // SAFETY: the system chooses free addresses, and only some of those are then opened.
        unsafe {
            let reserved = mm::mmap_anonymous(
                std::ptr::null_mut(),
                len + 2 * GUARD,
                ProtFlags::empty(),
                MapFlags::PRIVATE,
            )?;
            let start = reserved.byte_add(GUARD);
            let pages = Self(start.expose_provenance()..start.addr() + len);
            mm::mprotect(start, len, MprotectFlags::READ | MprotectFlags::WRITE)?;
            Ok(pages)
        }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        let reserved = std::ptr::with_exposed_provenance_mut(self.0.start - GUARD);
        // SAFETY: this is the range that `new` reserved, and no tensor is left in it.
        _ = unsafe { mm::munmap(reserved, self.0.len() + 2 * GUARD) };
    }
}

/// # Safety
/// The addresses are accessible pages of a live block, which no kernel is using.
unsafe fn bytes_at<'a>(addresses: Range<usize>) -> &'a mut [u8] {
    // SAFETY: the caller passes accessible pages of a live block, which no kernel is using.
    unsafe {
        std::slice::from_raw_parts_mut(
            std::ptr::with_exposed_provenance_mut(addresses.start),
            addresses.len(),
        )
    }
}

/// Strides with gaps, which differ for each `index`. For `Strided`, the first axis is the densest.
fn spread(shape: &[usize], layout: Layout, index: usize) -> Vec<isize> {
    let (mut strides, mut next) =
        (vec![0; shape.len()], if layout == Layout::Strided { 2 + index % 2 } else { 1 });
    let mut axes: Vec<usize> = (0..shape.len()).collect();
    if layout != Layout::Strided {
        axes.reverse();
    }
    for axis in axes {
        strides[axis] = next.cast_signed();
        next = next * shape[axis].max(1) + if layout == Layout::Packed { 0 } else { 1 + index % 3 };
    }
    strides
}

/// Where a tensor is put.
#[derive(Clone, Copy)]
pub(super) struct Placement {
    /// It ends at a guard. Otherwise it starts at one.
    pub(super) is_at_end: bool,
    pub(super) layout: Layout,
    pub(super) alignment: usize,
}

/// What a kernel did near a tensor.
pub(super) enum Stray {
    Read(&'static str),
    Write(&'static str),
    ChangedInput,
}

const BELOW: &str = "before the start of";
const ABOVE: &str = "past the end of";

/// A guarded copy of a tensor.
pub(super) struct Block {
    pages: Arc<Pages>,
    index: usize,
    /// The addresses from its first element to the end of its last.
    span: Range<usize>,
    /// What the pages held before the call.
    earlier: Vec<u8>,
}

impl Block {
    /// `index` counts the blocks of this call.
    pub(super) fn new(
        contents: &TensorRef,
        placement: Placement,
        index: usize,
    ) -> Result<(Self, Tensor)> {
        ensure!(
            index < WATCHES.len(),
            ValueError,
            "a call of over {} tensors cannot be checked",
            WATCHES.len()
        );
        let (dtype, shape) = (contents.dtype(), contents.shape());
        let is_packed =
            placement.layout == Layout::Packed || dtype.bits() < 8 || contents.is_empty();
        let strides = (!is_packed).then(|| spread(shape, placement.layout, index));
        let len = Tensor::without_data(shape, strides.as_deref(), dtype, Device::CPU)?.span().len();
        // A kernel that takes any strides must add the byte offset too.
        let offset = if !is_packed && placement.layout == Layout::Strided { 64 } else { 0 };
        let pages = Arc::new(Pages::new(len + 64 + offset * dtype.size())?);
        let alignment = placement.alignment.max(usize::from(dtype.bits() / 8).clamp(1, 8));
        let first = match placement.is_at_end || offset > 0 {
            true => (pages.0.end - len) & !(alignment - 1),
            false => pages.0.start,
        };
        let data = std::ptr::with_exposed_provenance_mut(first - offset * dtype.size());
        // SAFETY: the pages are new, and the tensor lies within them and keeps them alive.
        let (tensor, earlier) = unsafe {
            bytes_at(pages.0.clone()).fill(margin_byte(index));
            let over = |shape: &[usize], strides| {
                Tensor::from_raw_parts(data, shape, strides, dtype, Device::CPU, pages.clone())
            };
            let tensor = match &strides {
                Some(strides) if offset > 0 => over(&[offset + len / dtype.size()], None)?
                    .as_strided(shape, strides, offset)?,
                _ => over(shape, strides.as_deref())?,
            };
            tensor.copy_bits_from(contents)?;
            (tensor, bytes_at(pages.0.clone()).to_vec())
        };
        let watch = &WATCHES[index];
        watch.touched.iter().for_each(|page| page.store(0, SeqCst));
        watch.start.store(pages.0.start - GUARD, SeqCst);
        watch.end.store(pages.0.end + GUARD, SeqCst);
        Ok((Self { pages, index, span: first..first + len, earlier }, tensor))
    }

    /// The worst stray access to it. The caller has restored the elements that may be written.
    pub(super) fn stray(&self, is_written: bool) -> Option<Stray> {
        // SAFETY: the kernel has returned, and the handler has opened each page that it noted.
        let bytes = |addresses| unsafe { &*bytes_at(addresses) };
        let touched = WATCHES[self.index].touched.iter().map(|page| page.load(SeqCst));
        let mut touched = touched.zip([BELOW, ABOVE]).filter(|(page, _)| *page != 0);
        let is_changed = |page: usize| {
            bytes(page..page + rustix::param::page_size())
                .iter()
                .any(|it| *it != margin_byte(self.index))
        };
        if let Some((_, side)) = touched.clone().find(|(page, _)| is_changed(*page)) {
            return Some(Stray::Write(side));
        }
        let now = bytes(self.pages.0.clone());
        let changed = (*now != *self.earlier)
            .then(|| now.iter().zip(&self.earlier).position(|(a, b)| a != b));
        Some(match changed.flatten().map(|at| self.pages.0.start + at) {
            Some(address) if address < self.span.start => Stray::Write(BELOW),
            Some(address) if address >= self.span.end => Stray::Write(ABOVE),
            Some(_) if is_written => Stray::Write("between the elements of"),
            Some(_) => Stray::ChangedInput,
            None => Stray::Read(touched.next()?.1),
        })
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        WATCHES[self.index].end.store(0, SeqCst);
    }
}
