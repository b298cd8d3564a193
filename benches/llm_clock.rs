//! llm.py adds this to a copy of the plugin of examples/llm, and starts a `Body` in each kernel.

use std::cell::Cell;
use std::time::{Duration, Instant};

thread_local! {
    /// When this step began, and the time and the number of its kernels so far.
    static STEP: Cell<(Instant, Duration, u32)> = Cell::new((Instant::now(), Duration::ZERO, 0));
}

pub struct Body(&'static str, Instant);

impl Body {
    pub fn start(kernel: &'static str) -> Self {
        Self(kernel, Instant::now())
    }
}

impl Drop for Body {
    fn drop(&mut self) {
        let Self(kernel, start) = *self;
        let (body, (began, kernels, calls)) = (start.elapsed(), STEP.get());
        let (kernels, calls) = (kernels + body, calls + 1);
        STEP.set((began, kernels, calls));
        if kernel == "sample" {
            let (step, kernels) = (began.elapsed().as_nanos(), kernels.as_nanos());
            eprintln!("step {step} kernels {kernels} calls {calls}");
            STEP.set((Instant::now(), Duration::ZERO, 0));
        }
    }
}
