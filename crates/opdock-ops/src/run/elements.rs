//! Checks that the elements of index tensors are in their ranges, and sorted.

use super::Run;
use crate::plan::unchecked;
use crate::rules::TensorRule;
use crate::schema::{Arity, Dim, ValueRange, join};
use opdock_core::{Context, DType, Device, Element, Result, TensorRef, Value, error, fail};
use std::ops::Range;

/// The first element that breaks a rule, by its position in row-major order.
enum Fault {
    OutOfRange { at: usize, value: i128 },
    Unsorted { at: usize, value: i128, before: i128 },
}

fn scan<T>(tensor: &TensorRef, range: &Range<i128>, must_be_sorted: bool) -> Result<Option<Fault>>
where
    T: Element + Ord + Into<i128>,
{
    let is_usable = tensor.is_contiguous() && tensor.data_ptr().cast::<T>().is_aligned();
    let copy = (!is_usable).then(|| tensor.to_contiguous()).transpose()?;
    let elements: &[T] = copy.as_deref().unwrap_or(tensor).as_slice()?;
    let Some(&first) = elements.first() else { return Ok(None) };
    let is_outside = |element: &T| !range.contains(&(*element).into());
    // Finding the extremes needs no branches, so only a call that fails pays for a search.
    let (least, most) = elements.iter().fold((first, first), |(a, b), &it| (a.min(it), b.max(it)));
    if is_outside(&least) || is_outside(&most) {
        let at = elements.iter().position(is_outside);
        return Ok(at.map(|at| Fault::OutOfRange { at, value: elements[at].into() }));
    } else if !must_be_sorted {
        return Ok(None);
    }
    let length = tensor.shape().last().copied().unwrap_or(1);
    let at = (1..elements.len()).find(|&at| elements[at] < elements[at - 1] && at % length != 0);
    Ok(at.map(|at| Fault::Unsorted {
        at,
        value: elements[at].into(),
        before: elements[at - 1].into(),
    }))
}

/// `ids[1, 3]`, for a position in row-major order.
fn element_name(tensor_name: &str, shape: &[usize], mut at: usize) -> String {
    let mut index = shape.to_vec();
    for size in index.iter_mut().rev() {
        (*size, at) = (at % *size, at / *size);
    }
    if index.is_empty() { format!("`{tensor_name}`") } else { format!("`{tensor_name}{index:?}`") }
}

impl Run<'_> {
    #[inline(never)]
    pub(super) fn check_elements(&self, values: &[Value]) -> Result<()> {
        let has_rule = |rule: &&TensorRule| rule.declared.range.is_some() || rule.declared.sorted;
        for rule in self.op.rules().inputs().iter().filter(has_rule) {
            for (item, (_, tensor)) in values[rule.at].tensors().enumerate() {
                self.check_tensor(rule, item, tensor)?;
            }
        }
        Ok(())
    }

    fn check_tensor(&self, rule: &TensorRule, item: usize, tensor: &TensorRef) -> Result<()> {
        let name = || self.op.quoted_name(rule.at);
        let scan = match tensor.dtype() {
            DType::I8 => scan::<i8>,
            DType::I16 => scan::<i16>,
            DType::I32 => scan::<i32>,
            DType::I64 => scan::<i64>,
            DType::U8 => scan::<u8>,
            DType::U16 => scan::<u16>,
            DType::U32 => scan::<u32>,
            DType::U64 => scan::<u64>,
            other => fail!(TypeError, "{} is {other}, but must hold integers", name()),
        };
        let downloaded = match tensor.device() {
            _ if tensor.is_empty() => return Ok(()),
            device if device.is_cpu() => None,
            device if self.place(device).is_cpu() || self.executor().checks_ranges_on_device() => {
                Some(self.copy_of(tensor, Device::CPU).context(name)?)
            }
            _ => return Ok(()),
        };
        let range = self.limits(rule)?;
        match scan(downloaded.as_deref().unwrap_or(tensor), &range, rule.declared.sorted)? {
            Some(fault) => Err(self.wrong_element(rule, item, tensor.shape(), &fault)),
            None => Ok(()),
        }
    }

    fn limits(&self, rule: &TensorRule) -> Result<Range<i128>> {
        let Some(range @ ValueRange { start, end, .. }) = &rule.declared.range else {
            return Ok(i128::MIN..i128::MAX);
        };
        let (bindings, name) = (&self.decisions.bindings, &self.op.schema().params()[rule.at].name);
        let value = |dim: &Dim| match dim.value(&|slot| bindings.dim(slot)) {
            Some(value) => Ok(i128::from(value)),
            None if !bindings.knows(dim) => Err(unchecked("the range", name)),
            None => Err(error!(
                ValueError,
                "the range {range} of `{name}` has no value{}",
                self.origins(range)
            )),
        };
        Ok(value(start)?..end.as_ref().map_or(Ok(i128::MAX), value)?)
    }

    fn origins(&self, range: &ValueRange) -> String {
        let slots = [&range.start].into_iter().chain(&range.end).flat_map(Dim::slots).collect();
        match join(self.decisions.bindings.origins(self.op.schema(), slots), " and ") {
            origins if origins.is_empty() => origins,
            origins => format!(", and {origins}"),
        }
    }

    #[cold]
    fn wrong_element(
        &self,
        rule: &TensorRule,
        item: usize,
        shape: &[usize],
        fault: &Fault,
    ) -> opdock_core::Error {
        let mut name = self.op.schema().params()[rule.at].name.clone();
        if rule.declared.arity == Arity::Variadic {
            name += &format!("[{item}]");
        }
        let element = |at| element_name(&name, shape, at);
        match *fault {
            Fault::OutOfRange { at, value } => {
                let range =
                    rule.declared.range.iter().map(|it| format!("{it}{}", self.origins(it)));
                error!(ValueError, "{} is {value}, but must be in {}", element(at), join(range, ""))
            }
            Fault::Unsorted { at, value, before } => error!(
                ValueError,
                "{} is {value}, but `{name}` must be sorted, and {} is {before}",
                element(at),
                element(at - 1)
            ),
        }
    }
}
