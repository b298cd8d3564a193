//! Reports each call of an op to the program's `metrics` recorder and `tracing` subscriber.

use crate::Op;
use metrics::Metadata;
use opdock_core::Result;
use std::time::Instant;
use tracing::Level;
use tracing::level_filters::LevelFilter;

static METADATA: Metadata<'_> = Metadata::new("opdock", metrics::Level::INFO, None);

#[inline(always)]
pub(crate) fn is_observed() -> bool {
    // `metrics` does not say whether it has a recorder, but the one that does nothing has no size.
    metrics::with_recorder(|it| size_of_val(it) != 0) || Level::DEBUG <= LevelFilter::current()
}

#[inline(never)]
pub(crate) fn observe(op: &Op, call: &mut dyn FnMut() -> Result<()>) -> Result<()> {
    let _span =
        tracing::debug_span!(target: "opdock", "op", op = op.name(), version = op.version())
            .entered();
    let start = Instant::now();
    let outcome = call();
    let (seconds, keys) = (start.elapsed(), op.metric_keys());
    // A handle that was kept would miss a later recorder, and a metric that has expired.
    metrics::with_recorder(|recorder| {
        recorder.register_counter(&keys.calls, &METADATA).increment(1);
        recorder.register_counter(&keys.errors, &METADATA).increment(outcome.is_err().into());
        recorder.register_histogram(&keys.seconds, &METADATA).record(seconds);
    });
    outcome.inspect_err(|error| tracing::debug!(target: "opdock", "{error}"))
}
