//! PyTorch passes a kernel no user data, so each operator gets its own function from a table.

use crate::connection::torch;
use crate::signature::TorchSchema;
use opdock_adapter::{Following, without_panics};
use opdock_core::internal::lock;
use opdock_core::{Error, Result, ensure, error};
use opdock_ops::Op;
use opdock_torch_abi::{Kernel, VERSION, ask, c_text};
use std::sync::{Arc, Mutex};

/// Whoever has declared an operator to PyTorch.
pub trait Owner: Send + Sync + 'static {
    /// The op to run. It is asked again whenever that may have been reloaded, and fails if the op
    /// no longer is what PyTorch has been told.
    fn op(&self) -> Result<Op>;

    /// Receives each error of a call, since PyTorch's exception carries only its text.
    fn failed(&self, error: &Error);
}

struct Operator {
    signature: TorchSchema,
    owner: Box<dyn Owner>,
    op: Following<Op>,
}

const SLOT_COUNT: usize = 16 * 16 * 16;

/// The name of the operator in each slot that has been given out.
static NAMES: Mutex<Vec<String>> = Mutex::new(Vec::new());
static SLOTS: [Mutex<Option<Arc<Operator>>>; SLOT_COUNT] = [const { Mutex::new(None) }; SLOT_COUNT];

/// An array of `kernel::<SLOT>` for each slot, with one level of 16 for each `x`.
macro_rules! kernels {
    ([] $slot:expr) => { kernel::<{ $slot }> };
    ([x $($depth:tt)*] $high:expr) => { kernels!(@ [$($depth)*] $high; 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15) };
    (@ $depth:tt $high:expr; $($digit:literal)*) => { [$(kernels!($depth $high * 16 + $digit)),*] };
}

#[allow(clippy::identity_op, clippy::erasing_op, reason = "the digits are generated")]
static KERNELS: [[[Kernel; 16]; 16]; 16] = kernels!([x x x] 0);

unsafe extern "C-unwind" fn kernel<const SLOT: usize>(
    stack: *mut u64,
    arguments: u64,
    results: u64,
) {
    // SAFETY: PyTorch has called the kernel of the operator in this slot.
    unsafe { enter(stack, arguments as usize, results as usize, SLOT) }
}

/// # Safety
/// These are the arguments with which PyTorch called the slot's kernel.
#[inline(never)]
unsafe fn enter(stack: *mut u64, arguments: usize, results: usize, slot: usize) {
    let (Some(operator), Ok(torch)) = (lock(&SLOTS[slot]).clone(), torch()) else { return };
    let Operator { signature, owner, op } = &*operator;
    let outcome = without_panics(|| {
        let fits = (arguments, results) == (signature.arguments.len(), signature.results.len());
        ensure!(fits, RuntimeError, "the operator was called while it was being registered again");
        // SAFETY: the stack has room for the arguments and for the results, and is the signature's.
        unsafe {
            let stack = std::slice::from_raw_parts_mut(stack, arguments.max(results));
            crate::call::call(torch, signature, op.get(|| owner.op(), Ok), stack)
        }
    });
    if let Err(error) = outcome {
        owner.failed(&error);
        // SAFETY: only this frame and the `C-unwind` kernel lie before PyTorch's. Both can unwind.
        unsafe { torch.throw(&error) };
    }
}

/// Fails with a `RuntimeError` unless this many more operators can be given kernels.
pub fn check_room(more: usize) -> Result<()> {
    let fits = lock(&NAMES).len() + more <= SLOT_COUNT;
    ensure!(fits, RuntimeError, "a process can register at most {SLOT_COUNT} operators");
    Ok(())
}

/// Gives `namespace::name` a kernel for every backend, or gives that kernel a new owner. The kernel
/// is never taken away, which keeps PyTorch's handles to the operator valid while it is redefined.
/// Fails if PyTorch is not connected or refuses the kernel, or there are too many operators.
///
/// # Safety
/// Whenever the operator is called, PyTorch has it defined by this signature.
pub unsafe fn implement(
    namespace: &str,
    name: &str,
    signature: TorchSchema,
    owner: impl Owner,
) -> Result<()> {
    let (torch, full_name) = (torch()?, format!("{namespace}::{name}"));
    let mut names = lock(&NAMES);
    let slot = names.iter().position(|it| *it == full_name).unwrap_or(names.len());
    let kernel = KERNELS.as_flattened().as_flattened().get(slot);
    let kernel = *kernel.ok_or_else(|| error!(RuntimeError, "there are too many operators"))?;
    let operator = Operator { signature, owner: Box::new(owner), op: Following::default() };
    let _earlier = lock(&SLOTS[slot]).replace(Arc::new(operator));
    if slot == names.len() {
        // PyTorch keeps the pointer to the namespace, and the library is never deleted.
        let (namespace, key) = (c_text(namespace).into_raw(), c"CompositeExplicitAutograd");
        // SAFETY: the strings are valid, and the kernel follows the conventions of `VERSION`.
        unsafe {
            let library = ask!(
                torch,
                aoti_torch_library_init_impl(namespace, key.as_ptr(), c"opdock".as_ptr(), 0)
            )?;
            if (torch.functions.torch_library_impl)(library, c_text(name).as_ptr(), kernel, VERSION)
                != 0
            {
                return Err(torch.failure("torch_library_impl"));
            }
        }
        names.push(full_name);
    }
    drop(names);
    Ok(())
}
