//! One custom call in a compiled program. Its shapes never change, so it is planned once.

use crate::abi::CallFrame;
use crate::buffers::Buffers;
use crate::cuda::on_gpu;
use opdock_adapter::{Following, lending};
use opdock_core::{Context, Device, FromValue, Map, Result, Value, ensure, error, registry};
use opdock_ops::{Executor, Op, Plan, Schema};
use std::collections::BTreeMap;

const FORMAT: i64 = 1;
const MOST_DEVICES: usize = 16;

pub(crate) struct CallSite {
    name: String,
    schema: Schema,
    is_pure: bool,
    params: BTreeMap<String, Value>,
    buffers: Buffers,
    /// One program runs on each of a mesh's devices.
    by_device: [Following<Plan>; MOST_DEVICES],
}

fn field<T: FromValue>(call: &Map, key: &str) -> Result<T> {
    call.get(key)?.unwrap_or(&Value::NONE).get().context(|| format!("the call's `{key}`"))
}

impl CallSite {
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
        let plan =
            following.get(|| opdock_ops::get(&self.name), |op| self.plan(&op, call, device))?;
        let sizes = lending(plan.op(), |loans| {
            let mut invocation = plan.invoke();
            if let Some(executor) = executor {
                invocation = invocation.on(executor);
            }
            // SAFETY: the call outlives the loans, and the plan's op has this schema.
            unsafe { self.buffers.lend(&self.schema, call, device, loans, &mut invocation) }?;
            invocation.sizes()
        })?;
        if sizes.is_empty() { Ok(()) } else { self.buffers.write_sizes(call, &sizes) }
    }

    #[cold]
    fn plan(&self, op: &Op, call: &CallFrame, device: Device) -> Result<Plan> {
        ensure!(
            op.schema().to_string() == self.schema.to_string() && op.is_pure() == self.is_pure,
            RuntimeError,
            "{} has changed since it was traced as {}: call `jax.clear_caches()`",
            self.name,
            self.schema
        );
        lending(op, |loans| {
            let mut invocation =
                self.params.iter().fold(op.invoke(), |it, (name, value)| it.named(name, value));
            // SAFETY: the call outlives the loans, and the op has this schema.
            unsafe { self.buffers.lend(&self.schema, call, device, loans, &mut invocation) }
                .context(|| &self.name)?;
            invocation.plan()
        })
    }
}
