//! One custom call in a compiled program. Its shapes never change, so it is planned once.

use crate::abi::CallFrame;
use crate::buffers::Buffers;
use crate::cuda::on_gpu;
use opdock_adapter::{Following, Frame};
use opdock_core::{Context, Device, FromValue, Map, Result, Value, ensure, error, registry};
use opdock_ops::{Executor, Op, Plan, Schema};
use std::collections::BTreeMap;
use std::sync::Mutex;

const FORMAT: i64 = 1;
const MOST_DEVICES: usize = 16;

pub(crate) struct Site {
    name: String,
    schema: Schema,
    is_pure: bool,
    params: BTreeMap<String, Value>,
    buffers: Buffers,
    /// One program runs on each of a mesh's devices.
    by_device: [Following<Planned>; MOST_DEVICES],
}

struct Planned {
    plan: Plan,
    /// The tensors of the last run, which the next one points at its own buffers.
    spare: Mutex<Option<Frame>>,
}

fn field<T: FromValue>(call: &Map, key: &str) -> Result<T> {
    call.get(key)?.unwrap_or(&Value::NONE).get().context(|| format!("the call's `{key}`"))
}

impl Site {
    pub(crate) fn from_json(json: &str) -> Result<Self> {
        let call: Map = registry::get("ffi.json.Parse")?.call_as((json,))?;
        let format: i64 = field(&call, "format")?;
        ensure!(
            format == FORMAT,
            ValueError,
            "the call has format {format}, and this opdock reads format {FORMAT}"
        );
        let schema: Schema = field::<String>(&call, "schema")?.parse()?;
        Ok(Self {
            name: field(&call, "op")?,
            is_pure: field(&call, "pure")?,
            params: field(&call, "params")?,
            buffers: Buffers::new(&schema, &field(&call, "tensors")?)?,
            by_device: Default::default(),
            schema,
        })
    }

    #[inline(always)]
    pub(crate) fn execute(&self, call: &CallFrame, is_cuda: bool) -> Result<()> {
        self.buffers.check(call)?;
        if !is_cuda {
            return self.run(call, Device::CPU, None);
        }
        let is_bounded = !self.schema.bounds().is_empty();
        ensure!(
            !is_bounded,
            ValueError,
            "{}: the data decides its sizes, so JAX runs it only on the CPU",
            self.name
        );
        let device = Device::cuda(call.device_ordinal()?);
        on_gpu(call, device, |executor| self.run(call, device, Some(executor)))
    }

    #[inline(always)]
    fn run(&self, call: &CallFrame, device: Device, executor: Option<&dyn Executor>) -> Result<()> {
        let following = self.by_device.get(device.index() as usize);
        let following = following
            .ok_or_else(|| error!(ValueError, "a process can use {MOST_DEVICES} devices"))?;
        let planned =
            following.get(|| opdock_ops::get(&self.name), |op| self.plan(&op, call, device))?;
        let Planned { plan, spare } = &*planned;

        // Another thread may be running the same program.
        let (mut held, mut own) = (spare.try_lock().ok(), None);
        let place = held.as_deref_mut().unwrap_or(&mut own);
        let frame = match place {
            Some(frame) => frame,
            None => place.insert(self.buffers.frame(&self.schema, call, device)?),
        };
        let start = executor.into_iter().fold(plan.invoke(), |it, executor| it.on(executor));
        // SAFETY: a site's buffers are always alike and packed, and XLA gives a result memory of its own.
        match unsafe { frame.run_again(plan.op(), start, self.buffers.addresses(call)) } {
            Ok(sizes) if sizes.is_empty() => Ok(()),
            Ok(sizes) => self.buffers.write_sizes(call, &sizes),
            Err(error) => {
                *place = None;
                Err(error)
            }
        }
    }

    #[cold]
    fn plan(&self, op: &Op, call: &CallFrame, device: Device) -> Result<Planned> {
        ensure!(
            op.schema().to_string() == self.schema.to_string() && op.is_pure() == self.is_pure,
            RuntimeError,
            "{} has changed since it was traced as {}: call `jax.clear_caches()`",
            self.name,
            self.schema
        );
        let frame = self.buffers.frame(&self.schema, call, device).context(|| &self.name)?;
        let mut invocation =
            self.params.iter().fold(op.invoke(), |it, (name, value)| it.named(name, value));
        frame.describe(&mut invocation);
        Ok(Planned { plan: invocation.plan()?, spare: Mutex::new(None) })
    }
}
