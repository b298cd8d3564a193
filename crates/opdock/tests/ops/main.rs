//! Ops: calling, the registry, saving, and plugins of them.

#[path = "../common/allocations.rs"]
mod allocations;
mod authored;
mod calling;
mod installed;
mod language;
mod layouts;
mod plans;
mod registered;
mod returned;
mod torchvision;

use opdock::ops::{Declaration, Op};
use opdock::{Function, Tensor};

fn op_with(
    plugin: &str,
    schema: &str,
    kernel: Function,
    adjust: impl FnOnce(&mut Declaration<Function>),
) -> Op {
    let mut declaration = Declaration::new(schema).unwrap().kernel("cpu", kernel).unwrap();
    adjust(&mut declaration);
    Op::new(plugin, "1.2.0", declaration).unwrap()
}

fn op(schema: &str, kernel: Function) -> Op {
    op_with("test", schema, kernel, |_| {})
}

fn nothing() -> Function {
    Function::variadic(|_| Ok(().into()))
}

/// The numbers from zero up, in a shape.
fn counting(shape: &[usize]) -> Tensor {
    Tensor::from_vec((0..shape.iter().product::<usize>()).map(|n| n as f32).collect(), shape)
        .unwrap()
}

/// A kernel that no call may reach.
fn unreachable() -> Function {
    Function::variadic(|_| panic!("the kernel ran"))
}

fn vector<T: opdock::Element>(elements: &[T]) -> Tensor {
    Tensor::from_vec(elements.to_vec(), &[elements.len()]).unwrap()
}

fn floats(result: opdock::Result<opdock::Value>) -> Vec<f32> {
    result.unwrap().get::<Tensor>().unwrap().to_vec().unwrap()
}
