//! A node of candle's graph with any number of inputs and outputs.
//!
//! candle's own nodes have at most three inputs and one output. So each input gets a link node, the
//! links are joined in a hub node, and each output is a node on the hub. The gradients of the links
//! and the hub are only tickets: numbers under which the real gradients wait in the `Node`. So
//! backward passes may run at once, and one that fails leaves nothing for the next to find.

use candle_core::{CpuStorage, CustomOp1, Device, Layout, Result, Shape, Tensor};
use opdock::internal::lock;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

/// What a node computes in a backward pass.
pub(crate) trait Backward: Send + Sync + 'static {
    /// Each input's gradient, from each output and its gradient, if it has one. An error counts
    /// only if the pass needs that gradient.
    fn gradients(
        &self,
        outputs: &[Option<Tensor>],
        gradients: Vec<Option<Tensor>>,
    ) -> Result<Vec<Result<Tensor>>>;
}

struct Node {
    backward: Box<dyn Backward>,
    /// Detached, or the graph would be a cycle.
    outputs: OnceLock<Vec<Option<Tensor>>>,
    /// The last ticket that was given out, and what waits for each.
    waiting: Mutex<(u64, HashMap<u64, Result<Tensor>>)>,
}

impl Node {
    fn leave(&self, gradient: Result<Tensor>) -> f64 {
        let (last, waiting) = &mut *lock(&self.waiting);
        *last += 1;
        waiting.insert(*last, gradient);
        *last as f64
    }

    fn fetch(&self, ticket: f64) -> Result<Option<Tensor>> {
        lock(&self.waiting).1.remove(&(ticket as u64)).transpose()
    }
}

enum Role {
    Link,
    Hub,
    Output(usize),
}

struct Part {
    node: Arc<Node>,
    role: Role,
    result: Mutex<Option<(CpuStorage, Shape)>>,
}

impl CustomOp1 for Part {
    fn name(&self) -> &'static str {
        "opdock"
    }

    fn cpu_fwd(&self, _: &CpuStorage, _: &Layout) -> Result<(CpuStorage, Shape)> {
        lock(&self.result)
            .take()
            .ok_or_else(|| candle_core::Error::msg("an op's result was taken twice"))
    }

    fn bwd(&self, before: &Tensor, _: &Tensor, gradient: &Tensor) -> Result<Option<Tensor>> {
        let node = &self.node;
        let tickets: Vec<f64> = match self.role {
            Role::Link => return node.fetch(gradient.to_vec1()?[0]),
            Role::Hub => {
                let arrived = gradient
                    .to_vec1()?
                    .into_iter()
                    .map(|it| node.fetch(it))
                    .collect::<Result<_>>()?;
                let gradients =
                    node.backward.gradients(node.outputs.get().map_or(&[], |it| it), arrived)?;
                gradients.into_iter().map(|it| node.leave(it)).collect()
            }
            Role::Output(index) => {
                let ticket = node.leave(Ok(gradient.clone()));
                (0..before.elem_count()).map(|at| if at == index { ticket } else { 0.0 }).collect()
            }
        };
        Tensor::new(tickets, &Device::Cpu).map(Some)
    }
}

pub(crate) fn untracked((storage, shape): (CpuStorage, Shape)) -> Tensor {
    Tensor::from_storage(
        candle_core::Storage::Cpu(storage),
        shape,
        candle_core::op::BackpropOp::none(),
        false,
    )
}

/// Makes tensors of results that were computed from `inputs`, of which there is at least one.
pub(crate) fn attach(
    inputs: &[&Tensor],
    results: impl ExactSizeIterator<Item = Option<(CpuStorage, Shape)>>,
    backward: impl Backward,
) -> Result<Vec<Option<Tensor>>> {
    use candle_core::backend::BackendStorage;
    let node = Arc::new(Node {
        backward: Box::new(backward),
        outputs: OnceLock::new(),
        waiting: Mutex::default(),
    });
    let part = |role, result| Part { node: node.clone(), role, result: Mutex::new(Some(result)) };
    let zeros = |count: usize| (CpuStorage::F64(vec![0.0; count]), Shape::from(count));

    let links = inputs.iter().map(|input| input.apply_op1(part(Role::Link, zeros(1))));
    let hub = Tensor::cat(&links.collect::<Result<Vec<_>>>()?, 0)?
        .apply_op1(part(Role::Hub, zeros(results.len())))?;
    let output = |index, result: (CpuStorage, Shape)| match result.0.dtype().is_float() {
        true => hub.apply_op1(part(Role::Output(index), result)),
        false => Ok(untracked(result)),
    };
    let outputs = results.enumerate().map(|(index, it)| it.map(|it| output(index, it)).transpose());
    let outputs = outputs.collect::<Result<Vec<_>>>()?;
    node.outputs.get_or_init(|| outputs.iter().map(|it| it.as_ref().map(Tensor::detach)).collect());
    Ok(outputs)
}
