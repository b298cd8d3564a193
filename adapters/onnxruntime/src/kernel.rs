//! One node of a session.

use crate::api::{Api, ask};
use crate::definition::Definition;
use crate::{attributes, ports};
use opdock::ops::schema::Arity;
use opdock::ops::{self, Instance, Op};
use opdock::{Arg, Context, DType, Device, Result, Tensor, Value, ensure, error};
use opdock_adapter::{Following, Memory, lending};
use ort_sys::{OrtKernelContext, OrtKernelInfo};
use std::ffi::c_void;
use std::sync::Arc;

pub(crate) struct Kernel {
    pub(crate) definition: &'static Definition,
    params: Vec<(&'static str, Value)>,
    /// The positions in the schema of the optional outputs that the node names.
    wanted: Vec<usize>,
    /// The position in the schema of each tensor input, its arity, and whether it is written.
    inputs: Vec<(usize, Arity, bool)>,
    input_count: usize,
    instance: Following<Instance>,
}

impl Kernel {
    /// # Safety
    /// `info` is that of one of the definition's nodes.
    pub(crate) unsafe fn new(
        definition: &'static Definition,
        info: *const OrtKernelInfo,
    ) -> Result<Self> {
        let Definition { api, name, schema, .. } = definition;
        definition.check()?;
        let (mut params, mut wanted) = (Vec::new(), Vec::new());
        // SAFETY: `info` is a node's, and only outputs that it has are asked about.
        let input_count = unsafe {
            for (param, declared) in
                schema.inputs().iter().filter_map(|it| Some((&*it.name, it.scalar()?)))
            {
                let value = attributes::read(*api, info, param, declared);
                params
                    .extend(value.context(|| format!("{name}: `{param}`"))?.map(|it| (param, it)));
            }
            let count = ask!(api, KernelInfo_GetOutputCount(info))?;
            for (port, (at, tensor)) in ports::outputs(schema).enumerate().take(count) {
                let read =
                    |text, size| (api.table().KernelInfo_GetOutputName)(info, port, text, size);
                if tensor.arity == Arity::Optional
                    && at >= schema.inputs().len()
                    && !api.text(read)?.is_empty()
                {
                    wanted.push(at);
                }
            }
            ask!(api, KernelInfo_GetInputCount(info))?
        };
        let inputs = ports::inputs(schema).map(|(at, it)| (at, it.arity, it.written)).collect();
        let kernel = Self {
            definition,
            params,
            wanted,
            inputs,
            input_count,
            instance: Following::default(),
        };
        kernel.instance().map(|_| kernel)
    }

    #[inline]
    fn instance(&self) -> Result<Arc<Instance>> {
        let Definition { name, schema, .. } = self.definition;
        let make = |op: Op| {
            ensure!(
                op.schema().to_string() == schema.to_string(),
                RuntimeError,
                "{name} has changed since it was registered as {schema}: register it with new session options"
            );
            op.instance(self.params.iter().cloned())
        };
        self.instance.get(|| ops::get(name), make)
    }

    /// # Safety
    /// The context is of a run of this node.
    #[inline]
    pub(crate) unsafe fn compute(&self, context: *mut OrtKernelContext) -> Result<()> {
        let Definition { api, name, schema, .. } = self.definition;
        let (instance, mut outputs) =
            (self.instance()?, Outputs { api: *api, context, unnamed: Vec::new() });
        let input = |port: usize| {
            // SAFETY: the node has this input, which is absent or a tensor that outlives the run.
            unsafe {
                let value = ask!(api, KernelContext_GetInput(context, port))?;
                (!value.is_null()).then(|| api.memory(value)).transpose()
            }
        };
        lending(instance.op(), |loans| {
            let (mut invocation, mut written) = (instance.invoke(), 0);
            for (port, &(at, arity, is_written)) in self.inputs.iter().enumerate() {
                // SAFETY: the run's tensors outlive the loans, and one that is written is a copy.
                let mut lend = || unsafe {
                    if arity == Arity::Variadic {
                        let present = |port| {
                            input(port)?
                                .ok_or_else(|| error!(TypeError, "one of its tensors is absent"))
                        };
                        return loans.lend_all(
                            at,
                            &(port..self.input_count).map(present).collect::<Result<Vec<_>>>()?,
                        );
                    }
                    match if port < self.input_count { input(port)? } else { None } {
                        Some(memory) if is_written => {
                            loans.lend(at, outputs.copy_of(written, memory)?)
                        }
                        Some(memory) => loans.lend(at, memory),
                        None => Arg::new(()),
                    }
                };
                invocation
                    .set(at, lend().context(|| format!("{name}: `{}`", schema.params()[at].name))?);
                written += usize::from(is_written);
            }
            self.wanted.iter().for_each(|at| invocation.set(*at, true));
            let allocate = |index, dtype, shape: &[usize], device: Device| {
                ensure!(
                    device.is_cpu(),
                    ValueError,
                    "it is on {device}, but ops run only on the CPU in ONNX Runtime"
                );
                outputs.allocate(written + index, dtype, shape)
            };
            // SAFETY: each output is packed main memory of its own, which outlives the loans.
            unsafe { loans.run(instance.op(), &mut invocation, None, allocate) }
        })
    }
}

/// The outputs of one run.
struct Outputs {
    api: Api,
    context: *mut OrtKernelContext,
    /// Memory for those that the op gives and the node leaves out.
    unnamed: Vec<Tensor>,
}

impl Outputs {
    #[inline]
    fn allocate(&mut self, port: usize, dtype: DType, shape: &[usize]) -> Result<*mut c_void> {
        let Self { api, context, .. } = *self;
        // SAFETY: the context is a run's, and gives a tensor, or null for an output that it lacks.
        let memory = unsafe {
            let value = match port < ask!(api, KernelContext_GetOutputCount(context))? {
                true => ask!(
                    api,
                    KernelContext_GetOutput(context, port, shape.as_ptr().cast(), shape.len())
                )?,
                false => std::ptr::null_mut(),
            };
            (!value.is_null()).then(|| api.memory(value)).transpose()?
        };
        let Some(Memory { data, dtype: theirs, .. }) = memory else {
            self.unnamed.push(Tensor::zeros_of(dtype, shape)?);
            return Ok(self.unnamed[self.unnamed.len() - 1].data_ptr());
        };
        ensure!(
            theirs == dtype,
            TypeError,
            "it is {dtype}, but ONNX Runtime has taken it for {theirs}"
        );
        Ok(data)
    }

    /// A graph's values never change, so the op writes a copy, which is an output.
    ///
    /// # Safety
    /// The input is packed, and its memory is there.
    unsafe fn copy_of<'a>(&mut self, port: usize, input: Memory<'a>) -> Result<Memory<'a>> {
        let data = self.allocate(port, input.dtype, input.shape)?;
        let bytes = input.shape.iter().product::<usize>() * input.dtype.size();
        if bytes > 0 {
            // SAFETY: both have this many bytes.
            unsafe { data.cast::<u8>().copy_from(input.data.cast(), bytes) };
        }
        Ok(Memory { data, ..input })
    }
}
