//! The order in which a kernel takes its arguments.

use crate::error::{fail, hint};
use crate::{Result, Schema};

/// One argument of a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KernelArg {
    /// The input or output at this position in the schema.
    Param(usize),
    /// The value of the name at this position among the dimension names.
    Size(usize),
    /// The scratch tensor.
    Workspace,
    /// What the op's set-up returned.
    State,
}

impl Schema {
    /// The name by which `args` knows an argument. Panics if its position is not in this schema.
    pub fn name_of(&self, arg: KernelArg) -> &str {
        match arg {
            KernelArg::Param(at) => &self.params[at].name,
            KernelArg::Size(slot) => &self.dim_names[slot],
            KernelArg::Workspace => "workspace",
            KernelArg::State => "state",
        }
    }

    /// A kernel's arguments: those that `names` lists, or else the state, the inputs, the outputs
    /// and the workspace. A kernel that returns its outputs does not take them. Fails if `names`
    /// has an unknown or repeated name, or leaves out a tensor that the kernel must write.
    pub fn kernel_args(
        &self,
        names: Option<&[String]>,
        has_state: bool,
        has_workspace: bool,
        returns_outputs: bool,
    ) -> Result<Vec<KernelArg>> {
        let params = if returns_outputs { self.inputs() } else { self.params() };
        let mut all: Vec<KernelArg> = (has_state.then_some(KernelArg::State).into_iter())
            .chain((0..params.len()).map(KernelArg::Param))
            .chain(has_workspace.then_some(KernelArg::Workspace))
            .collect();
        let Some(names) = names else { return Ok(all) };
        let (mut args, known) = (Vec::new(), self.determined_dims());
        all.extend((0..known.len()).filter(|slot| known[*slot]).map(KernelArg::Size));
        for name in names {
            let Some(arg) = all.iter().find(|arg| self.name_of(**arg) == name) else {
                let hint = hint(name, all.iter().map(|arg| self.name_of(*arg)));
                fail!("`args` names `{name}`, which the op does not have{hint}");
            };
            if args.contains(arg) {
                fail!("`args` names `{name}` twice");
            }
            args.push(*arg);
        }
        match params.iter().find(|param| param.is_written() && !names.contains(&param.name)) {
            Some(param) => fail!("`args` leaves out `{}`, which the kernel must write", param.name),
            None => Ok(args),
        }
    }

    /// Finds a function's parameter that has the name of another of the kernel's `args`, and so
    /// would be given the wrong one. Gives its position, and says what is wrong. Panics if one of
    /// `args` is not in this schema.
    pub fn find_misplaced(&self, args: &[KernelArg], names: &[String]) -> Option<(usize, String)> {
        // A leading `_` only says that a Rust parameter is unused.
        let is_called = |arg: &KernelArg, name: &str| {
            self.name_of(*arg).trim_start_matches('_') == name.trim_start_matches('_')
        };
        let (at, (arg, name)) = args.iter().zip(names).enumerate().find(|(_, (arg, name))| {
            !is_called(arg, name) && args.iter().any(|other| is_called(other, name))
        })?;
        let order = crate::join(args.iter().map(|arg| self.name_of(*arg)), ", ");
        let given = self.name_of(*arg);
        Some((
            at,
            format!("`{name}` would be given `{given}`: the kernel's arguments are ({order})"),
        ))
    }
}
