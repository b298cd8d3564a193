//! What an op's declaration means for its calls, worked out once.

use crate::Declaration;
use crate::parameter::Parameter;
use crate::schema::{Condition, Dim, KernelArg, Layout, TensorType};
use opdock_core::{Context, Result};

pub(crate) struct Rules {
    pub(crate) parameters: Vec<Parameter>,
    /// The tensors among the inputs, and then the outputs.
    pub(crate) tensors: Vec<TensorRule>,
    pub(crate) input_tensor_count: usize,
    /// The places in a call: the inputs, the outputs, and the workspace if there is one.
    pub(crate) slot_count: usize,
    /// A bit for each of those places that the kernel writes.
    pub(crate) written: u64,
    pub(crate) workspace: Option<Dim>,
    /// The `when` of each kernel.
    pub(crate) conditions: Vec<Option<Condition>>,
    /// A kernel's arguments. `None` if they are the call's places in order, and no hook runs.
    pub(crate) kernel_args: Option<Vec<KernelArg>>,
    /// Whether some tensor has a range, or must be sorted.
    pub(crate) checks_elements: bool,
    /// Whether only the kernel knows the outputs.
    pub(crate) are_outputs_open: bool,
}

pub(crate) struct TensorRule {
    /// Its position in the schema.
    pub(crate) at: usize,
    pub(crate) declared: TensorType,
    pub(crate) layout: Layout,
    /// The bytes to which its kernels need it aligned, if that is more than an element.
    pub(crate) alignment: usize,
    /// Its declared dimensions, the position of `...` among them, and how many that may stand for.
    pub(crate) dims: Vec<Dim>,
    pub(crate) batch_at: usize,
    pub(crate) most_batch_axes: usize,
}

impl Rules {
    /// The schema gains the names that only the workspace and the kernels' conditions use.
    pub(crate) fn of<F>(declared: &mut Declaration<F>) -> Result<Self> {
        declared.check()?;
        let schema = &mut declared.schema;
        let workspace = declared.workspace.as_ref().map(|size| schema.expression(size));
        let workspace = workspace.transpose().context(|| "in `workspace`")?;
        let conditions = declared.kernels.iter().map(|(target, _)| {
            let condition = target.when.as_ref().map(|when| schema.condition(when));
            condition
                .transpose()
                .context(|| format!("in the `when` of the kernel `{}`", target.place()))
        });
        let conditions = conditions.collect::<Result<_>>()?;

        let (params, usual) = (declared.schema.params(), declared.usual_layout());
        let tensors: Vec<TensorRule> = (params.iter().enumerate())
            .filter_map(|(at, param)| Some((at, param.tensor()?.clone())))
            .map(|(at, tensor)| TensorRule {
                at,
                layout: tensor.layout.unwrap_or(usual),
                dims: tensor.dims.clone().unwrap_or_default(),
                batch_at: tensor.batch_at.unwrap_or(0),
                most_batch_axes: match (&tensor.dims, tensor.batch_at) {
                    (Some(_), None) => 0,
                    _ => i32::MAX as usize,
                },
                declared: tensor,
                alignment: declared.alignment.unwrap_or(1),
            })
            .collect();
        let written = tensors.iter().filter(|rule| rule.declared.written).map(|rule| rule.at);
        let written = written.chain(workspace.as_ref().map(|_| params.len()));

        let args = declared.kernel_args()?;
        let slots = (0..params.len()).map(KernelArg::Param);
        let slots = slots.chain(workspace.as_ref().map(|_| KernelArg::Workspace));
        let has_hooks =
            [&declared.setup, &declared.before, &declared.after].iter().any(|it| it.is_some());
        let is_plain = !has_hooks && slots.clone().eq(args.iter().copied());
        let mut parameters: Vec<_> = params.iter().enumerate().filter_map(Parameter::new).collect();
        if declared.isolated {
            // An object parameter's type exists only in the worker, which checks it there.
            parameters.iter_mut().for_each(|parameter| parameter.declared.type_key = None);
        }
        Ok(Self {
            parameters,
            input_tensor_count: tensors.len() - declared.schema.outputs().len(),
            slot_count: slots.count(),
            written: written.fold(0, |bits, at| bits | 1 << at),
            kernel_args: (!is_plain).then_some(args),
            checks_elements: tensors
                .iter()
                .any(|it| it.declared.range.is_some() || it.declared.sorted),
            are_outputs_open: declared.check_outputs_are_known().is_err(),
            tensors,
            workspace,
            conditions,
        })
    }

    #[inline]
    pub(crate) fn inputs(&self) -> &[TensorRule] {
        &self.tensors[..self.input_tensor_count]
    }

    #[inline]
    pub(crate) fn outputs(&self) -> &[TensorRule] {
        &self.tensors[self.input_tensor_count..]
    }
}
