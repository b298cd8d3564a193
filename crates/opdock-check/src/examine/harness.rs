//! In the worker: functions that go around a kernel, and give it guarded or device copies.

use super::guard::{self, Block, Placement, Stray};
use crate::case::map_tensors;
use opdock::backends::{self, OpenBackend};
use opdock::ops::schema::Layout;
use opdock::{Arg, Call, DType, Error, Function, Result, Tensor, TensorRef, Value};
use opdock_worker::{Argument, Role, SERVICES, Service, linkme};
use rustix::process::{Resource, Rlimit, setrlimit};
use std::sync::OnceLock;

/// The kinds of the errors by which a harness reports.
pub(super) const STRAY_WRITE: &str = "out-of-bounds write";
pub(super) const STRAY_READ: &str = "out-of-bounds read";
pub(super) const INPUT_CHANGED: &str = "input changed";

static BACKEND: OnceLock<OpenBackend> = OnceLock::new();

/// Takes a backend's config, or none. Gives its device, and its compute capability if it has one.
#[linkme::distributed_slice(SERVICES)]
#[linkme(crate = linkme)]
pub(super) static PREPARE: Service = Service::new(|call| {
    // Crashes are expected, and the standard output is the report's.
    _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    _ = rustix::stdio::dup2_stdout(rustix::stdio::stderr());
    // SAFETY: `mend` is async-signal-safe: it uses only atomics, `mprotect` and `memset`.
    unsafe { opdock_worker::on_fault(guard::mend) };
    // SAFETY: the caller of the unsafe `Options::open` chose this backend, and trusts its code.
    let backend =
        unsafe { backends::create(call.arg::<Option<String>>(0)?.as_deref().unwrap_or("cpu")) }?;
    let (device, backend) = (backend.device(), BACKEND.get_or_init(|| backend));
    Ok((device, opdock::ops::Executor::compute_capability(backend, device).ok()).into())
});

/// How one call of a kernel is set up.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Setting {
    /// What each byte of the outputs and the workspace holds beforehand.
    pub(super) filler: u8,
    /// Each tensor ends at a guard page. Otherwise it starts at one.
    pub(super) is_at_end: bool,
    /// Each tensor has gaps where the kernel allows them.
    pub(super) has_gaps: bool,
}

impl Setting {
    /// The arguments of [`HARNESS`].
    pub(super) fn for_harness(
        self,
        kernel: Function,
        is_on_device: bool,
        alignment: usize,
        arguments: &[Argument],
    ) -> Vec<Value> {
        let describe = |it: &Argument| {
            let layout = if self.has_gaps { it.layout } else { Layout::Packed };
            (it.name.clone(), it.role as usize, layout as usize, it.on_cpu)
        };
        let arguments: Vec<_> = arguments.iter().map(describe).collect();
        vec![
            kernel.into(),
            is_on_device.into(),
            (self.filler, self.is_at_end, alignment).into(),
            arguments.into(),
        ]
    }
}

struct Slot {
    name: String,
    role: Role,
    placement: Placement,
    on_cpu: bool,
}

impl Slot {
    fn change_of_input(&self) -> String {
        format!("it wrote to `{}`, which the schema does not mark `mut`", self.name)
    }
}

/// Gives a function that calls a kernel on copies of its tensors.
#[linkme::distributed_slice(SERVICES)]
#[linkme(crate = linkme)]
pub(super) static HARNESS: Service = Service::new(|call| {
    let (kernel, is_on_device) = (call.arg::<Function>(0)?, call.arg::<bool>(1)?);
    let (filler, is_at_end, alignment) = call.arg(2)?;
    let slot = |(name, role, layout, on_cpu): (String, usize, usize, bool)| {
        let layout = [Layout::Packed, Layout::Rows, Layout::Strided][layout];
        let role = [Role::Input, Role::Mut, Role::Output, Role::Scratch][role];
        Slot { name, role, placement: Placement { is_at_end, layout, alignment }, on_cpu }
    };
    let slots: Vec<Slot> = call.arg::<Vec<_>>(3)?.into_iter().map(slot).collect();
    let harness = Function::variadic(move |call| {
        fill(&slots, call, filler);
        match BACKEND.get().filter(|_| is_on_device) {
            Some(backend) => on_device(backend, &kernel, &slots, call),
            None => under_guard(&kernel, &slots, call),
        }
    });
    Ok(harness.into())
});

/// Each of a call's tensors, with what is known of it.
fn tensors<'a>(
    slots: &'a [Slot],
    args: &'a [Value],
) -> impl Iterator<Item = (&'a Slot, &'a TensorRef)> {
    slots
        .iter()
        .zip(args)
        .flat_map(|(slot, arg)| arg.tensors().map(move |(_, tensor)| (slot, tensor)))
}

fn fill(slots: &[Slot], call: Call<'_>, filler: u8) {
    // A PyTorch extension allocates its own outputs, so the stand-in must fill those.
    opdock::runtime::internal::set_filler(filler);
    for (_, tensor) in
        tensors(slots, &call).filter(|(slot, _)| matches!(slot.role, Role::Output | Role::Scratch))
    {
        // A bool that is neither 0 nor 1 would be refused before its kernel could write it.
        let byte = if tensor.dtype() == DType::BOOL { filler & 1 } else { filler };
        // SAFETY: the host passes each of these as a packed copy, for this call to write.
        unsafe { tensor.data_ptr().write_bytes(byte, tensor.byte_len()) };
    }
}

fn call_on(kernel: &Function, slots: &[Slot], copies: &[Value]) -> Result<Value> {
    let arg = |(slot, copy): (&Slot, _)| match slot.role {
        Role::Input => Arg::new(copy),
        // SAFETY: its tensors were made for this call.
        _ => Ok(unsafe { Arg::writable(copy) }),
    };
    kernel.call(slots.iter().zip(copies).map(arg).collect::<Result<Vec<_>>>()?)
}

fn under_guard(kernel: &Function, slots: &[Slot], call: Call<'_>) -> Result<Value> {
    let mut blocks = Vec::new();
    let guard = |(slot, arg): (&Slot, &Value)| {
        map_tensors(arg, |tensor| {
            let (block, copy) = Block::new(tensor, slot.placement, blocks.len())?;
            blocks.push(block);
            Ok(copy)
        })
    };
    let copies = slots.iter().zip(call.iter()).map(guard).collect::<Result<Vec<_>>>()?;
    // What a kernel returns may be a view of a guarded copy.
    let answer =
        call_on(kernel, slots, &copies).and_then(|it| with_results(it, TensorRef::to_contiguous));

    let mut strays = Vec::new();
    for (((slot, given), (_, copy)), block) in
        tensors(slots, &call).zip(tensors(slots, &copies)).zip(&blocks)
    {
        if slot.role != Role::Input {
            let mut result = Tensor::zeros_of(given.dtype(), given.shape())?;
            // SAFETY: all three are apart, and are this call's to write. The block gets its earlier
            // elements back, so that any difference that is left is a stray write.
            unsafe {
                result.view_mut()?.copy_bits_from(copy)?;
                copy.copy_bits_from(given)?;
                given.copy_bits_from(&result)?;
            }
        }
        let name = if slot.role == Role::Scratch {
            "the workspace".to_owned()
        } else {
            format!("`{}`", slot.name)
        };
        strays.extend(block.stray(slot.role != Role::Input).map(|stray| match stray {
            Stray::Write(place) => (0, STRAY_WRITE, format!("it wrote {place} {name}")),
            Stray::ChangedInput => (1, INPUT_CHANGED, slot.change_of_input()),
            Stray::Read(place) => (2, STRAY_READ, format!("it read {place} {name}")),
        }));
    }
    strays
        .into_iter()
        .min_by_key(|(rank, ..)| *rank)
        .map_or(answer, |(_, kind, detail)| Err(Error::new(kind, &detail)))
}

fn on_device(
    backend: &OpenBackend,
    kernel: &Function,
    slots: &[Slot],
    call: Call<'_>,
) -> Result<Value> {
    let upload = |(slot, arg): (&Slot, &Value)| {
        map_tensors(arg, |it| if slot.on_cpu { it.to_contiguous() } else { backend.upload(it) })
    };
    let copies = slots.iter().zip(call.iter()).map(upload).collect::<Result<Vec<_>>>()?;
    let answer = backend.scope(|| call_on(kernel, slots, &copies))?;
    backend.synchronize()?;
    for ((slot, given), (_, copy)) in tensors(slots, &call).zip(tensors(slots, &copies)) {
        let result = if slot.on_cpu { copy.to_contiguous() } else { backend.download(copy) }?;
        if slot.role != Role::Input {
            // SAFETY: the host passes it for this call to write, and `result` is new.
            unsafe { given.copy_bits_from(&result) }?;
        } else if result.as_bytes()? != given.as_bytes()? {
            return Err(Error::new(INPUT_CHANGED, &slot.change_of_input()));
        }
    }
    with_results(answer, |it| backend.download(it))
}

/// An answer with a copy of each tensor in it.
fn with_results(answer: Value, copy: impl Fn(&TensorRef) -> Result<Tensor>) -> Result<Value> {
    let one =
        |it: &Value| it.as_tensor().map_or_else(|| Ok(it.clone()), |it| copy(it).map(Value::from));
    let Some(items) = answer.items() else { return one(&answer) };
    items.iter().map(one).collect::<Result<Vec<_>>>().map(Value::from)
}
