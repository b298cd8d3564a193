//! Which of a call's buffers is which tensor of its op.

use crate::abi::{Buffer, CallFrame};
use opdock_adapter::{Loans, Memory};
use opdock_core::{Context, DType, Device, Result, ensure, error, fail};
use opdock_ops::schema::Arity;
use opdock_ops::{Invocation, Schema};
use std::collections::BTreeMap;

#[inline(always)]
fn dtype_of(buffer: &Buffer) -> Result<DType> {
    Ok(match buffer.dtype {
        1 => DType::BOOL,
        2 => DType::I8,
        3 => DType::I16,
        4 => DType::I32,
        5 => DType::I64,
        6 => DType::U8,
        7 => DType::U16,
        8 => DType::U32,
        9 => DType::U64,
        10 => DType::F16,
        11 => DType::F32,
        12 => DType::F64,
        15 => DType::COMPLEX64,
        16 => DType::BF16,
        18 => DType::COMPLEX128,
        19 => DType::F8_E5M2,
        20 => DType::F8_E4M3FN,
        23 => DType::F8_E4M3B11FNUZ,
        24 => DType::F8_E5M2FNUZ,
        25 => DType::F8_E4M3FNUZ,
        28 => DType::F8_E4M3,
        29 => DType::F8_E3M4,
        33 => DType::F8_E8M0FNU,
        // XLA does not say how it packs dtypes narrower than a byte.
        _ => fail!(TypeError, "a dtype narrower than a byte cannot come from XLA"),
    })
}

/// A buffer's position among the operands, among the results, or among both if it is aliased.
#[derive(Clone, Copy)]
enum Position {
    Read(usize),
    Written(usize, usize),
    Output(usize),
}

pub(crate) struct Buffers {
    /// For each input and output that is there: its position in the schema, and its tensors' count
    /// if it is variadic.
    params: Vec<(usize, Option<usize>)>,
    tensors: Vec<Position>,
    /// How many operands and results the tensors take.
    counts: (usize, usize),
}

impl Buffers {
    pub(crate) fn new(schema: &Schema, counts: &BTreeMap<String, usize>) -> Result<Self> {
        const MOST: usize = 1 << 20;
        let (mut params, mut tensors, mut operands, mut results) = (Vec::new(), Vec::new(), 0, 0);
        for (at, param) in schema.params().iter().enumerate() {
            let (Some(declared), Some(&count)) = (param.tensor(), counts.get(&param.name)) else {
                continue;
            };
            let is_variadic = declared.arity == Arity::Variadic;
            ensure!(
                count == 1 || is_variadic && count <= MOST,
                ValueError,
                "`{}` has {count} buffers",
                param.name
            );
            params.push((at, is_variadic.then_some(count)));
            let is_input = at < schema.inputs().len();
            for _ in 0..count {
                tensors.push(match (is_input, declared.written) {
                    (true, false) => Position::Read(operands),
                    (true, true) => Position::Written(operands, results),
                    (false, _) => Position::Output(results),
                });
                operands += usize::from(is_input);
                results += usize::from(declared.written);
            }
        }
        Ok(Self { params, tensors, counts: (operands, results) })
    }

    /// Fails unless the call has these buffers, with each written input in the place of its result.
    #[inline(always)]
    pub(crate) fn check(&self, call: &CallFrame) -> Result<()> {
        let (operands, results) = (call.operands(), call.results());
        let fits = operands.len() == self.counts.0 && results.len() >= self.counts.1;
        ensure!(fits, ValueError, "the call's buffers are not those that its attribute lists");
        for position in &self.tensors {
            if let Position::Written(operand, result) = *position {
                let (operand, result) = (operands[operand], results[result]);
                let is_aliased = operand.data == result.data || operand.shape().contains(&0);
                ensure!(is_aliased, ValueError, "a written input is not aliased to its result");
            }
        }
        Ok(())
    }

    /// Passes the tensors of a call that has been checked.
    ///
    /// # Safety
    /// The call outlives the loans, which are to the op that has this schema.
    #[inline(always)]
    pub(crate) unsafe fn lend<'a>(
        &self,
        schema: &Schema,
        call: &CallFrame,
        device: Device,
        loans: &'a Loans,
        invocation: &mut Invocation<'a>,
    ) -> Result<()> {
        let memory = |position: &Position| {
            let buffer = match *position {
                Position::Read(at) => call.operands()[at],
                Position::Written(_, at) | Position::Output(at) => call.results()[at],
            };
            Ok(Memory {
                data: buffer.data,
                shape: buffer.shape(),
                strides: None,
                dtype: dtype_of(buffer)?,
                device,
            })
        };
        let mut rest = &self.tensors[..];
        for &(at, count) in &self.params {
            let own;
            (own, rest) = rest.split_at(count.unwrap_or(1));
            // SAFETY: XLA's buffers are packed, and it gives each result memory of its own.
            let lent = unsafe {
                match (count, own) {
                    (None, [it @ Position::Output(_)]) => {
                        memory(it).and_then(|it| loans.lend_output(at, it))
                    }
                    (None, [it]) => memory(it).and_then(|it| loans.lend(at, it)),
                    _ => own
                        .iter()
                        .map(memory)
                        .collect::<Result<Vec<_>>>()
                        .and_then(|it| loans.lend_all(at, &it)),
                }
            };
            invocation.set(at, lent.context(|| format!("`{}`", schema.params()[at].name))?);
        }
        Ok(())
    }

    /// Fills the result that follows the tensors, which is in main memory.
    #[cold]
    pub(crate) fn write_sizes(&self, call: &CallFrame, sizes: &[usize]) -> Result<()> {
        let result = call.results().get(self.counts.1).filter(|it| it.shape() == [sizes.len()]);
        let result =
            result.ok_or_else(|| error!(ValueError, "the call has no result for its sizes"))?;
        for (at, &size) in sizes.iter().enumerate() {
            match (dtype_of(result)?, i32::try_from(size)) {
                // SAFETY: the result has an `int64` for each size.
                (DType::I64, _) => unsafe { result.data.cast::<i64>().add(at).write(size as i64) },
                // SAFETY: the result has an `int32` for each size.
                (DType::I32, Ok(size)) => unsafe { result.data.cast::<i32>().add(at).write(size) },
                (dtype, _) => fail!(OverflowError, "the size {size} does not fit in {dtype}"),
            }
        }
        Ok(())
    }
}
