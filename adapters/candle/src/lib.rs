//! Calls opdock's ops on candle's CPU tensors, with no copy and with gradients.
//!
//! ```no_run
//! use candle_core::{Device, Tensor, Var};
//!
//! // SAFETY: we trust this plugin's code.
//! let rms_norm = unsafe { opdock::plugins::install("libnn.so") }?.op("rms_norm")?;
//! let x = Tensor::new(&[[5f32, -5.]], &Device::Cpu)?;
//! let weight = Var::new(&[1f32, 2.], &Device::Cpu)?;
//! let y = opdock_candle::invoke(&rms_norm).arg(&x).arg(&weight).named("eps", 0.0).call()?;
//! let gradients = y.sum_all()?.backward()?;
//! assert_eq!(gradients.get(&weight).unwrap().to_vec1::<f32>()?, [1., -1.]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod argument;
mod gradients;
mod graph;
mod locks;
mod run;
mod storage;

pub use argument::Argument;

use candle_core::{Error, Result, Tensor};
use opdock::internal::did_you_mean;
use opdock::ops::Op;
use opdock::{ensure, error};
use run::Arguments;

/// Starts a call.
#[inline]
pub fn invoke(op: &Op) -> Call<'_> {
    Call { op, arguments: Arguments::new(), failure: None }
}

/// A call that is being put together. An argument that cannot be passed fails the call.
#[must_use = "nothing happens until `call` or `outputs`"]
pub struct Call<'a> {
    op: &'a Op,
    arguments: Arguments<'a>,
    failure: Option<opdock::Error>,
}

impl<'a> Call<'a> {
    /// Passes the first input that has no value yet. `()` leaves out an optional one.
    #[inline]
    pub fn arg(self, value: impl Into<Argument<'a>>) -> Self {
        let free = (0..self.op.schema().inputs().len()).find(|at| !self.has(*at));
        self.with(free.ok_or_else(|| error!(TypeError, "it got too many arguments")), value.into())
    }

    /// Passes an input by name, or `true` to ask for an optional output.
    #[inline]
    pub fn named(self, name: &str, value: impl Into<Argument<'a>>) -> Self {
        let (schema, value) = (self.op.schema(), value.into());
        let place = || {
            let hint = || did_you_mean(name, schema.params().iter().map(|it| &it.name));
            let at = schema.position(name).ok_or_else(|| {
                error!(TypeError, "it has no input `{name}`{}\n  {schema}", hint())
            })?;
            ensure!(!self.has(at), TypeError, "`{name}` is given twice");
            let is_flag = value.tensors().is_empty();
            ensure!(
                at < schema.inputs().len() || is_flag,
                TypeError,
                "`{name}` is an output, which candle allocates"
            );
            Ok(at)
        };
        let place = place();
        self.with(place, value)
    }

    #[inline]
    fn has(&self, at: usize) -> bool {
        self.arguments.iter().any(|(given, _)| *given == at)
    }

    #[inline]
    fn with(mut self, place: opdock::Result<usize>, value: Argument<'a>) -> Self {
        match place {
            Ok(at) => self.arguments.push((at, value)),
            Err(error) => _ = self.failure.get_or_insert(error),
        }
        self
    }

    /// Runs an op that has one output. Fails as [`Call::outputs`] does, and if the op has another
    /// number of outputs, or this call leaves its output out.
    #[inline]
    pub fn call(mut self) -> Result<Tensor> {
        let (op, count) = (self.op, self.op.schema().outputs().len());
        if count != 1 {
            self.failure = Some(error!(TypeError, "it has {count} outputs: use `outputs`"));
        }
        let left_out =
            || Error::wrap(error!(ValueError, "{}: this call gives no output", op.name()));
        self.run()?.pop().flatten().ok_or_else(left_out)
    }

    /// Runs the op, and gives each output. An optional one that the call leaves out is `None`.
    /// A `mut` input is written in place, as by `Tensor::slice_set`.
    ///
    /// Fails if the op's call does, if a tensor is not on the CPU or has a dtype that one side
    /// lacks, or if the op has a `mut` input while any input is tracked for gradients.
    #[inline]
    pub fn outputs(mut self) -> Result<Vec<Option<Tensor>>> {
        self.run().map(smallvec::SmallVec::into_vec)
    }

    #[inline]
    fn run(&mut self) -> Result<run::Outputs<Tensor>> {
        match self.failure.take() {
            Some(error) => Err(Error::wrap(error.prefixed(self.op.name()))),
            None => gradients::call(self.op, &self.arguments),
        }
    }
}
