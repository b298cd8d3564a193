//! A backend that the manager has created, as a place where ops run.

use super::internal::lock;
use super::{Handle, Listed, Origin};
use crate::{DType, Device, Result, Tensor, TensorRef, TensorViewMut, Value, ensure};
use opdock_ops::{Executor, Isa, Op};
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

/// A backend that the manager has created. It dereferences to a [`Handle`].
///
/// Run an op on it with `op.invoke().on(&backend)`.
#[derive(Debug)]
pub struct OpenBackend {
    listed: Listed,
    handle: Handle,
    isa: Isa,
    cpu_fallback: bool,
    check_ranges: bool,
    profiling: bool,
    stats: Mutex<BTreeMap<String, OpStats>>,
}

/// How much one op has run on one [`OpenBackend`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct OpStats {
    /// How many times its kernel has run without an error.
    pub calls: u64,
    /// The time that those took. On a device, that is the time to queue them, unless
    /// [`OpenBackend::profiling`] is on.
    pub time: Duration,
}

impl OpenBackend {
    pub(super) fn new(listed: Listed, handle: Handle) -> Result<Self> {
        let named =
            if handle.device().is_cpu() { handle.info()?.get::<String>("isa") } else { None };
        let isa = named.map_or(Ok(Isa::best()), |name| name.parse().and_then(Isa::checked))?;
        let stats = Mutex::default();
        Ok(Self {
            listed,
            handle,
            isa,
            cpu_fallback: false,
            check_ranges: false,
            profiling: false,
            stats,
        })
    }

    /// The backend's name, in lower case.
    pub fn name(&self) -> &str {
        &self.listed.name
    }

    /// Where the backend came from.
    pub fn origin(&self) -> &Origin {
        &self.listed.origin
    }

    /// Runs an op that has no kernel for the device on the CPU, by copying its tensors both ways.
    pub fn cpu_fallback(self, cpu_fallback: bool) -> Self {
        Self { cpu_fallback, ..self }
    }

    /// Checks a schema's `in` and `sorted` on the device too, which waits for it at each call.
    pub fn check_ranges(self, check_ranges: bool) -> Self {
        Self { check_ranges, ..self }
    }

    /// Waits for the device before and after each kernel, so that its time is the kernel's own.
    pub fn profiling(self, profiling: bool) -> Self {
        Self { profiling, ..self }
    }

    /// Whether the op has a kernel for this device, for some dtype, and the backend accepts it.
    /// Fails if the backend does, or a kernel depends on a GPU architecture that is unknown.
    pub fn supports(&self, op: &Op) -> Result<bool> {
        let device = self.handle.device();
        for target in op.targets().filter(|it| it.device.kind() == device.kind()) {
            let runs = target
                .architecture
                .map(|it| self.compute_capability(device).map(|own| it.runs_on(own)));
            if self.isa.includes(target.isa) && runs.unwrap_or(Ok(true))? {
                return self.accepts(op.name());
            }
        }
        Ok(false)
    }

    /// The count and time of each op that has run here, by name.
    pub fn stats(&self) -> BTreeMap<String, OpStats> {
        lock(&self.stats).clone()
    }

    /// Like [`OpenBackend::stats`], and starts them again from nothing.
    pub fn take_stats(&self) -> BTreeMap<String, OpStats> {
        std::mem::take(&mut lock(&self.stats))
    }

    /// The device that it drives.
    pub fn device(&self) -> Device {
        self.handle.device()
    }

    fn record(&self, op: &str, time: Duration) {
        let mut all = lock(&self.stats);
        match all.get_mut(op) {
            Some(stats) => *stats = OpStats { calls: stats.calls + 1, time: stats.time + time },
            None => _ = all.insert(op.to_owned(), OpStats { calls: 1, time }),
        }
    }
}

impl std::ops::Deref for OpenBackend {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        &self.handle
    }
}

impl Executor for OpenBackend {
    fn device(&self) -> Option<Device> {
        Some(self.handle.device())
    }

    fn isa(&self) -> Isa {
        self.isa
    }

    fn falls_back_to_cpu(&self) -> bool {
        self.cpu_fallback
    }

    fn admits(&self, op: &Op) -> Result<bool> {
        self.accepts(op.name())
    }

    fn checks_ranges_on_device(&self) -> bool {
        self.check_ranges
    }

    fn allocate(&self, dtype: DType, shape: &[usize], device: Device) -> Result<Tensor> {
        if device.is_cpu() {
            return Tensor::zeros_of(dtype, shape);
        }
        let own = self.handle.device();
        ensure!(device == own, ValueError, "cannot allocate on {device}: the backend drives {own}");
        self.queued_zeros(dtype, shape)
    }

    fn copy(&self, source: &TensorRef, target: &mut TensorViewMut<'_>) -> Result<()> {
        self.handle.copy(source, target)
    }

    fn write_changes(
        &self,
        before: &TensorRef,
        after: &TensorRef,
        target: &mut TensorViewMut<'_>,
    ) -> Result<()> {
        match target.device().is_cpu() {
            true => target.write_changes(before, after),
            false => self.handle.write_changes(before, after, target),
        }
    }

    fn is_capturing(&self, _: Device) -> Result<bool> {
        self.handle.is_capturing()
    }

    fn launch(&self, op: &Op, kernel: &mut dyn FnMut() -> Result<Value>) -> Result<Value> {
        let wait = || if self.profiling { self.synchronize() } else { Ok(()) };
        wait()?;
        let start = Instant::now();
        let answer = self.scope(kernel)?;
        wait()?;
        self.record(op.name(), start.elapsed());
        Ok(answer)
    }
}
