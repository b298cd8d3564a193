//! One operator: its schema, and the choice among its kernels.

use crate::schema::{Schema, Type};
use crate::{Extension, Provider, cxx, stand_in};
use opdock_core::{Context, Device, Result, error};
use opdock_torch_abi::{Handle, Kernel, ask};
use std::cell::RefCell;
use std::fmt;
use std::sync::{Arc, Weak};

pub(crate) struct Operator {
    pub(crate) provider: &'static Provider,
    pub(crate) name: String,
    /// Its schema from the opening parenthesis on, unless it has only kernels.
    pub(crate) text: Option<String>,
    schema: Result<Schema>,
    cpu: Option<Kernel>,
    cuda: Option<Kernel>,
    composite: Option<Kernel>,
    pub(crate) extension: Weak<Extension>,
}

thread_local! {
    static RUNNING: RefCell<Weak<Extension>> = const { RefCell::new(Weak::new()) };
}

/// The extension whose kernel this thread is in.
pub(crate) fn running_extension() -> Option<Arc<Extension>> {
    RUNNING.try_with(|it| it.borrow().upgrade()).ok()?
}

impl Operator {
    pub(crate) fn new(provider: &'static Provider, name: String, text: Option<&str>) -> Self {
        let schema = match text {
            Some(text) => Schema::parse(text).context(|| "its schema"),
            None => Err(error!(
                NotImplementedError,
                "it has kernels, but no schema: first load the extension that defines it"
            )),
        };
        let text = text.map(|it| it.split_whitespace().collect::<Vec<_>>().join(" "));
        let (cpu, cuda, composite, extension) = Default::default();
        Self { provider, name, text, schema, cpu, cuda, composite, extension }
    }

    /// Ignores the dispatch keys for other devices, for tracing and for gradients.
    pub(crate) fn add_kernel(&mut self, key: &str, kernel: Kernel) {
        match key {
            "CPU" => self.cpu = Some(kernel),
            "CUDA" => self.cuda = Some(kernel),
            "CompositeExplicitAutograd" | "CompositeExplicitAutogradNonFunctional" => {
                self.composite = Some(kernel)
            }
            "" | "CatchAll" | "CompositeImplicitAutograd" => {
                _ = self.composite.get_or_insert(kernel)
            }
            _ => {}
        }
    }

    pub(crate) fn schema(&self) -> Result<&Schema> {
        self.schema.as_ref().map_err(Clone::clone)
    }

    /// The kinds of device that it has a kernel for.
    pub(crate) fn devices(&self) -> Vec<&'static str> {
        let own = [("cpu", self.cpu), ("cuda", self.cuda)].into_iter();
        own.filter(|(_, kernel)| kernel.or(self.composite).is_some())
            .map(|(name, _)| name)
            .collect()
    }

    /// The kernel for `device`, which is `None` if no argument names a device.
    pub(crate) fn kernel_for(&self, device: Option<Device>) -> Result<Kernel> {
        let kernel = match device {
            None => self.composite.or(self.cpu).or(self.cuda),
            Some(device) if device.is_cpu() => self.cpu.or(self.composite),
            Some(_) => self.cuda.or(self.composite),
        };
        kernel.ok_or_else(|| match (device, &self.devices()[..]) {
            (Some(device), [other]) => {
                error!(NotImplementedError, "it has no kernel for {device}, only for {other}")
            }
            _ => error!(NotImplementedError, "it has no kernel for the CPU or for CUDA"),
        })
    }

    /// # Safety
    /// The kernel is this operator's. The stack holds the arguments, and has room for the results.
    pub(crate) unsafe fn launch(&self, kernel: Kernel, stack: *mut u64) -> Result<()> {
        let Schema { arguments, results } = self.schema()?;
        let swap = |extension| RUNNING.try_with(|it| it.replace(extension)).unwrap_or_default();
        let outer = swap(self.extension.clone());
        stand_in::take_failure();
        // SAFETY: the caller's stack has the schema's arguments, and room for its results.
        let outcome = unsafe { cxx::try_kernel(kernel, stack, arguments.len(), results.len()) };
        swap(outer);
        // An extension for a release before 2.13 cannot ask why a function has failed.
        outcome.map_err(|error| match stand_in::take_failure() {
            Some(cause) if !error.message().contains(&*cause.message()) => {
                error.with_note(cause.message())
            }
            _ => error,
        })
    }

    /// Runs a call that an extension makes.
    ///
    /// # Safety
    /// The stack holds the arguments, which are given up, and has room for the results.
    pub(crate) unsafe fn dispatch(&self, stack: *mut u64) -> Result<()> {
        let arguments = self.schema().context(|| &self.name)?.arguments.iter().enumerate();
        // SAFETY: each argument is of its type. It is freed only if no kernel takes it.
        unsafe {
            let arguments = arguments.map(|(at, slot)| (&slot.kind, *stack.add(at)));
            let devices = arguments.clone().map(|(kind, raw)| self.device_of(kind, raw));
            match self.kernel_for(place_of(devices.flatten())) {
                Ok(kernel) => self.launch(kernel, stack),
                Err(error) => {
                    arguments.for_each(|(kind, raw)| {
                        drop(crate::values::Item::take(self.provider, kind, raw))
                    });
                    Err(error.prefixed(&self.name))
                }
            }
        }
    }

    /// # Safety
    /// `raw` is of this type.
    unsafe fn device_of(&self, kind: &Type, raw: u64) -> Option<Device> {
        let torch = &self.provider.torch;
        // SAFETY: the type says which layers `raw` has, and none is freed.
        unsafe {
            match kind {
                Type::Tensor => {
                    ask!(torch, aoti_torch_is_defined(raw as Handle)).ok().filter(|it| *it)?;
                    let kind = ask!(torch, aoti_torch_get_device_type(raw as Handle)).ok()?;
                    let index = ask!(torch, aoti_torch_get_device_index(raw as Handle)).ok()?;
                    torch.device_of(kind, index).ok()
                }
                Type::Optional(inner) => self.device_of(inner, *(raw as *const u64).as_ref()?),
                Type::List(inner) if *inner.item() == Type::Tensor => place_of(
                    torch.items(raw).ok()?.into_iter().filter_map(|it| self.device_of(inner, it)),
                ),
                _ => None,
            }
        }
    }
}

/// Where a call with tensors on these devices runs. As in PyTorch, any other outranks the CPU.
pub(crate) fn place_of(devices: impl Iterator<Item = Device>) -> Option<Device> {
    devices.reduce(|best, next| if best.is_cpu() { next } else { best })
}

impl fmt::Display for Operator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.name, self.text.as_deref().unwrap_or_default())
    }
}
