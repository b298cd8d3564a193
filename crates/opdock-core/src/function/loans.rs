//! The tensors that safe Rust has lent to foreign code for reading.
//!
//! A caller's mark of writable arguments is lost in a C frame. C may pass a tensor on to a Rust
//! function, in another binary, on another thread, and under a new `DLTensor`. So a process-wide
//! ledger lists each such call into foreign code while it runs, and a Rust function that gets no
//! mark checks the ledger before it writes.

use super::call::{SAFE_CALLER, is_marked_writable};
use super::call_handle;
use crate::error::raised::status;
use crate::{Context, Result, TensorRef, Value, registry};
use opdock_abi::*;
use std::collections::HashSet;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32};

/// The global function that gives the ledger's address. Binaries of any release share the layouts
/// below, so a change to them needs another name.
pub const LEDGER: &str = "opdock.GetLoanLedger";

/// A running call that lends tensors to foreign code. It lives on its caller's stack.
#[repr(C)]
struct Loan {
    args: *const Value,
    count: usize,
    mark: u64,
    next: AtomicPtr<Loan>,
    /// How many threads are reading the arguments. The call does not return until that is zero.
    readers: AtomicU32,
}

/// A list of loans. There are many, so that threads seldom share one.
#[repr(C, align(64))]
struct Page {
    is_locked: AtomicBool,
    first: AtomicPtr<Loan>,
}

#[repr(C)]
struct Ledger {
    /// A bit for each page that has ever had a loan.
    used: AtomicU32,
    pages: [Page; u32::BITS as usize],
}

static OWN: Ledger = Ledger {
    used: AtomicU32::new(0),
    pages: [const { Page { is_locked: AtomicBool::new(false), first: AtomicPtr::new(null_mut()) } };
        _],
};

/// The address of this binary's ledger, for a host to offer as [`LEDGER`].
pub fn own_ledger() -> *mut c_void {
    /// After a `fork`, forgets all loans: their threads are gone, and the stacks may be reused.
    #[cfg(unix)]
    extern "C" fn in_child() {
        for page in &OWN.pages {
            page.first.store(null_mut(), Relaxed);
            page.is_locked.store(false, Relaxed);
        }
    }
    #[cfg(unix)]
    {
        static IS_WATCHING: AtomicBool = AtomicBool::new(false);
        if !IS_WATCHING.swap(true, Relaxed) {
            // SAFETY: the handler only stores to atomics, which a child may do.
            unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
        }
    }
    (&raw const OWN).cast_mut().cast()
}

/// The host's ledger, or this binary's own where the host is not opdock.
#[inline]
fn ledger() -> &'static Ledger {
    static CHOSEN: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
    #[cold]
    fn choose() -> *mut c_void {
        let offered = registry::find(LEDGER).and_then(|address| address.call_as(()).ok());
        let address = offered.unwrap_or_else(own_ledger);
        CHOSEN.store(address, Relaxed);
        address
    }
    let address = Some(CHOSEN.load(Relaxed)).filter(|it| !it.is_null()).unwrap_or_else(choose);
    // SAFETY: safe code cannot register `LEDGER`, so this is a `Ledger` in a static of ours or of
    // the host, which stays mapped.
    unsafe { &*address.cast() }
}

impl Page {
    /// Runs `access` under the lock. It must not panic, or run code from outside this module.
    #[inline]
    fn locked<R>(&self, access: impl FnOnce() -> R) -> R {
        while self.is_locked.swap(true, Acquire) {
            std::thread::yield_now();
        }
        let result = access();
        self.is_locked.store(false, Release);
        result
    }

    /// The link to each loan, and then the one that ends the list.
    ///
    /// # Safety
    /// The page stays locked while the links are in use.
    unsafe fn links(&self) -> impl Iterator<Item = &AtomicPtr<Loan>> {
        // SAFETY: a loan is alive while it is in the list, which it leaves only under the lock.
        let follow = |link: &&AtomicPtr<Loan>| Some(&unsafe { link.load(Relaxed).as_ref() }?.next);
        std::iter::successors(Some(&self.first), follow)
    }
}

impl Loan {
    #[inline]
    fn during<R>(&self, call: impl FnOnce() -> R) -> R {
        let (ledger, address) = (ledger(), std::ptr::from_ref(self).cast_mut());
        // Stacks lie far apart, so this tells threads apart without a thread-local.
        let at = ((address.addr() >> 16) as u32).wrapping_mul(0x9e37_79b9) >> 27;
        if ledger.used.load(Relaxed) & 1 << at == 0 {
            ledger.used.fetch_or(1 << at, Relaxed);
        }
        let page = &ledger.pages[at as usize];
        page.locked(|| {
            self.next.store(page.first.load(Relaxed), Relaxed);
            page.first.store(address, Relaxed);
        });
        let result = call();
        let was_listed = page.locked(|| {
            // SAFETY: the page is locked until this closure ends.
            let link = unsafe { page.links() }.find(|link| link.load(Relaxed) == address);
            link.inspect(|link| link.store(self.next.load(Relaxed), Relaxed)).is_some()
        });
        while was_listed && self.readers.load(Acquire) != 0 {
            std::thread::yield_now();
        }
        result
    }
}

/// Counts as one of a loan's readers, so the loan cannot end before this is dropped.
struct Reading(*const Loan);

impl Reading {
    fn shared_args(&self) -> impl Iterator<Item = &Value> {
        // SAFETY: the call cannot return while it has a reader, so its arguments are alive.
        let (args, mark) =
            unsafe { (slice_or_empty((*self.0).args, (*self.0).count), (*self.0).mark) };
        let is_shared = move |(at, _): &(usize, &Value)| !is_marked_writable(mark, *at);
        args.iter().enumerate().filter(is_shared).map(|(_, value)| value)
    }
}

impl Drop for Reading {
    fn drop(&mut self) {
        // SAFETY: the loan is alive until this count drops.
        unsafe { &(*self.0).readers }.fetch_sub(1, Release);
    }
}

fn is_container(value: &Value) -> bool {
    [kTVMFFIArray, kTVMFFIList, kTVMFFIMap, kTVMFFIDict].contains(&value.type_index())
}

/// Whether `root` is a tensor that shares an element with `target`, or has one inside it.
fn reaches(root: &Value, target: &TensorRef) -> bool {
    let is_it = |value: &Value| value.as_tensor().is_some_and(|it| it.overlaps(target));
    if !is_container(root) {
        return is_it(root);
    }
    let (mut pending, mut seen) = (vec![root.clone()], HashSet::new());
    while let Some(container) = pending.pop() {
        let items = container.items().unwrap_or_default();
        let entries = container.entries().unwrap_or_default();
        for part in items.iter().chain(entries.iter().flat_map(|(key, value)| [key, value])) {
            if is_it(part) {
                return true;
            } else if is_container(part) && seen.insert(part.as_raw().v_uint64) {
                pending.push(part.clone());
            }
        }
    }
    false
}

/// Whether safe Rust has passed this memory as `&` to a foreign function that is still running.
#[inline]
pub(super) fn is_lent(tensor: &TensorRef) -> bool {
    let ledger = ledger();
    let mut used = ledger.used.load(Relaxed);
    while used != 0 {
        let page = &ledger.pages[used.trailing_zeros() as usize];
        if !page.first.load(Relaxed).is_null() && is_lent_on(page, tensor) {
            return true;
        }
        used &= used - 1;
    }
    false
}

#[inline(never)]
fn is_lent_on(page: &Page, tensor: &TensorRef) -> bool {
    // SAFETY: the page is locked until the closure ends, and a listed loan is alive.
    let loans: Vec<Reading> = page.locked(|| unsafe {
        let loans = page.links().filter_map(|link| link.load(Relaxed).as_ref());
        loans.inspect(|loan| _ = loan.readers.fetch_add(1, Relaxed)).map(|it| Reading(it)).collect()
    });
    loans.iter().flat_map(Reading::shared_args).any(|value| reaches(value, tensor))
}

/// Whether a call with these arguments might lend a tensor. It folds away for scalars.
#[inline(always)]
pub(super) fn might_lend(args: &[TVMFFIAny], mark: &TVMFFIAny) -> bool {
    let is_plain = |arg: &TVMFFIAny| {
        arg.type_index != kTVMFFIDLTensorPtr && arg.type_index < kTVMFFIStaticObjectBegin
    };
    mark.type_index == SAFE_CALLER && !args.iter().all(is_plain)
}

/// Calls a foreign function for safe Rust. It checks the tensors first, and lists the loan.
///
/// # Safety
/// `function` is alive, `args` are valid and fit an `i32`, and `result` holds their mark.
#[inline(never)]
pub(super) unsafe fn call_foreign(
    function: TVMFFIObjectHandle,
    args: &[TVMFFIAny],
    result: &mut TVMFFIAny,
) -> Result<()> {
    // SAFETY: the arguments are valid until this returns.
    let (values, mark, mut lends) = (unsafe { Value::borrow_raw(args) }, result.v_uint64, false);
    for (at, value) in values.iter().enumerate() {
        let is_read = !is_marked_writable(mark, at);
        if let Some(tensor) = value.as_tensor() {
            tensor.check_for_kernel(is_read).context(|| format!("argument {at}"))?;
        }
        lends |= is_read && (value.as_tensor().is_some() || is_container(value));
    }
    // SAFETY: the function is alive and the arguments valid. It cannot unwind, so the loan ends.
    let mut call = || unsafe { call_handle(function, args.as_ptr(), args.len() as i32, result) };
    let (next, readers) = Default::default();
    let loan = Loan { args: values.as_ptr(), count: values.len(), mark, next, readers };
    status(if lends { loan.during(call) } else { call() })
}
