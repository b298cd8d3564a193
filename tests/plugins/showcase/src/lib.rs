//! A plugin with each kind of export, which the tests load and link.

#![forbid(unsafe_code)]

mod text_kind;

use opdock_core::{
    Function, Object, Ref, Result, Tensor, TensorView, TensorViewMut, Value, ensure, export,
    methods, registry,
};
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicI64, Ordering};

/// Adds one to each element.
#[export]
fn add_one(x: &[f32], y: &mut [f32]) {
    y.iter_mut().zip(x).for_each(|(y, x)| *y = x + 1.0);
}

#[export]
fn clear(y: &mut [f32]) {
    y.fill(0.0);
}

/// Copies between views of any strides.
#[export]
fn copy(from: TensorView<'_, f32>, mut to: TensorViewMut<'_, f32>) -> Result<()> {
    to.copy_from(&from)
}

#[export]
fn greet(name: &str, title: Option<&str>) -> String {
    format!("hello, {}{name}", title.map(|title| format!("{title} ")).unwrap_or_default())
}

#[export]
fn halve(byte: u8) -> Result<u8> {
    ensure!(byte.is_multiple_of(2), ValueError, "{byte} is odd");
    Ok(byte / 2)
}

#[export]
fn lengths(words: Vec<String>) -> BTreeMap<String, usize> {
    words.into_iter().map(|word| (word.clone(), word.len())).collect()
}

#[export]
fn twice(callback: Function, start: i64) -> Result<i64> {
    callback.call_as((callback.call((start,))?,))
}

#[export]
fn echo(value: Value) -> Value {
    value
}

/// The tensor's bytes in `to`, whatever its dtype.
#[export]
fn copy_any(from: TensorView<'_>, mut to: TensorViewMut<'_>) -> Result<()> {
    to.copy_from(&from)
}

#[export]
fn range(count: u16) -> Result<Tensor> {
    Tensor::from_vec((0..count.into()).collect::<Vec<i32>>(), &[count.into()])
}

#[export]
fn explode(reason: &str) {
    panic!("exploded: {reason}");
}

/// Sees the host's registry only if the plugin has no runtime of its own.
#[export]
fn call_global(name: &str) -> Result<Value> {
    registry::get(name)?.call(())
}

/// Text that must stay text in bindings: */ "quotes", [links] and <tags>.
///
/// ```
/// not Rust at all
/// ```
#[export(name = "match")]
fn awkward(r#type: i64, _self: i64, (a, b): (i64, i64)) -> (i64, i64) {
    (r#type + a, _self + b)
}

/// Has the name of the function that loads the library in bindings.
#[export]
fn load() -> bool {
    true
}

/// Multiplies two numbers.
#[export(global = "showcase.scale")]
fn scale(x: f64, factor: f64) -> f64 {
    x * factor
}

#[export(global = "showcase.2 \"odd\"\n-name")]
fn oddly_named() -> i64 {
    2
}

/// Counts in steps.
#[derive(Object)]
#[object(key = "showcase.Counter")]
pub struct Counter {
    /// What is counted.
    pub name: String,
    /// How much each tick adds.
    pub step: Mutex<i64>,
    total: AtomicI64,
}

#[methods]
impl Counter {
    /// Starts at zero.
    pub fn new(name: String) -> Self {
        Self { name, step: Mutex::new(1), total: AtomicI64::new(0) }
    }

    /// Adds a step, and returns the total.
    pub fn tick(&self) -> i64 {
        let step = *self.step.lock().unwrap();
        self.total.fetch_add(step, Ordering::Relaxed) + step
    }

    /// A counter with no name.
    pub fn anonymous() -> Self {
        Self::new(String::new())
    }
}

#[export]
fn total(counter: &Counter, others: Vec<Ref<Counter>>) -> i64 {
    let all = others.iter().map(|other| &**other).chain([counter]);
    all.map(|counter| counter.total.load(Ordering::Relaxed)).sum()
}
