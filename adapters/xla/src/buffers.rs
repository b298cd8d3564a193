//! Which of a call's buffers is which tensor of its op.

use crate::abi::{Buffer, CallFrame};
use opdock_adapter::{Frame, Memory};
use opdock_core::{Context, DType, Device, Result, Value, ensure, error, fail};
use opdock_ops::Schema;
use opdock_ops::schema::Arity;
use std::collections::BTreeMap;
use std::ffi::c_void;

/// XLA's numbers. It does not say how it packs a type narrower than a byte, so those are left out.
const DTYPES: [(i32, &str); 23] = [
    (1, "bool"),
    (2, "int8"),
    (3, "int16"),
    (4, "int32"),
    (5, "int64"),
    (6, "uint8"),
    (7, "uint16"),
    (8, "uint32"),
    (9, "uint64"),
    (10, "float16"),
    (11, "float32"),
    (12, "float64"),
    (15, "complex64"),
    (16, "bfloat16"),
    (18, "complex128"),
    (19, "float8_e5m2"),
    (20, "float8_e4m3fn"),
    (23, "float8_e4m3b11fnuz"),
    (24, "float8_e5m2fnuz"),
    (25, "float8_e4m3fnuz"),
    (28, "float8_e4m3"),
    (29, "float8_e3m4"),
    (33, "float8_e8m0fnu"),
];

fn dtype_of(buffer: &Buffer) -> Result<DType> {
    let found = DTYPES.iter().find(|(number, _)| *number == buffer.dtype);
    found
        .ok_or_else(|| error!(TypeError, "a dtype narrower than a byte cannot come from XLA"))?
        .1
        .parse()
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

    /// The buffers of a call that has been checked, in the order of the tensors.
    #[inline(always)]
    fn of<'a>(&'a self, call: &'a CallFrame) -> impl Iterator<Item = &'a Buffer> {
        self.tensors.iter().map(|position| match *position {
            Position::Read(at) => call.operands()[at],
            Position::Written(_, at) | Position::Output(at) => call.results()[at],
        })
    }

    #[inline(always)]
    pub(crate) fn addresses<'a>(
        &'a self,
        call: &'a CallFrame,
    ) -> impl Iterator<Item = *mut c_void> {
        self.of(call).map(|buffer| buffer.data)
    }

    /// The call's tensors, with no data yet.
    pub(crate) fn frame(&self, schema: &Schema, call: &CallFrame, device: Device) -> Result<Frame> {
        let mut tensors = self.of(call).map(|buffer| {
            let (shape, dtype) = (buffer.shape(), dtype_of(buffer)?);
            // SAFETY: it has no memory, and goes into the frame.
            unsafe {
                Memory { data: std::ptr::null_mut(), shape, strides: None, dtype, device }.lend()
            }
        });
        let mut frame = Frame::default();
        for &(at, count) in &self.params {
            let value = match count {
                Some(count) => {
                    tensors.by_ref().take(count).collect::<Result<Vec<_>>>().map(Value::from)
                }
                None => tensors.next().transpose().map(Value::from),
            };
            frame.push(at, value.context(|| format!("`{}`", schema.params()[at].name))?);
        }
        Ok(frame)
    }

    /// Fills the result that follows the tensors, which is in main memory.
    #[cold]
    pub(crate) fn write_sizes(&self, call: &CallFrame, sizes: &[usize]) -> Result<()> {
        let result = call.results().get(self.counts.1).filter(|it| it.shape() == [sizes.len()]);
        let result =
            result.ok_or_else(|| error!(ValueError, "the call has no result for its sizes"))?;
        for (at, &size) in sizes.iter().enumerate() {
            // SAFETY: the result has an element of this dtype for each size.
            match (dtype_of(result)?, i32::try_from(size)) {
                (DType::I64, _) => unsafe { result.data.cast::<i64>().add(at).write(size as i64) },
                // SAFETY: likewise, of this dtype.
                (DType::I32, Ok(size)) => unsafe { result.data.cast::<i32>().add(at).write(size) },
                (dtype, _) => fail!(OverflowError, "the size {size} does not fit in {dtype}"),
            }
        }
        Ok(())
    }
}
