//! Reports each call of an op to the program's `metrics` recorder and `tracing` subscriber.

use crate::Op;
use metrics::{Key, Label, Metadata, Unit};
use opdock_core::Result;
use std::time::Instant;
use tracing::Level;
use tracing::level_filters::LevelFilter;

const CALLS: &str = "opdock_op_calls_total";
const ERRORS: &str = "opdock_op_errors_total";
const SECONDS: &str = "opdock_op_seconds";
static METADATA: Metadata<'_> = Metadata::new("opdock", metrics::Level::INFO, None);

/// The keys of one op's metrics, which are slow to make.
pub(crate) struct Keys {
    calls: Key,
    errors: Key,
    seconds: Key,
}

impl Keys {
    fn of(op: &Op) -> Self {
        metrics::describe_counter!(CALLS, "Calls of an op, failed ones included");
        metrics::describe_counter!(ERRORS, "Calls of an op that failed");
        metrics::describe_histogram!(SECONDS, Unit::Seconds, "The time that a call took");
        let labels = [("op", op.name()), ("version", op.version())];
        let labels = Vec::from(labels.map(|(name, value)| Label::new(name, value.to_owned())));
        let key = |name| Key::from_parts(name, labels.clone());
        Self { calls: key(CALLS), errors: key(ERRORS), seconds: key(SECONDS) }
    }
}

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
    let (seconds, keys) = (start.elapsed(), op.metric_keys().get_or_init(|| Keys::of(op).into()));
    // A handle that was kept would miss a later recorder, and a metric that has expired.
    metrics::with_recorder(|recorder| {
        recorder.register_counter(&keys.calls, &METADATA).increment(1);
        recorder.register_counter(&keys.errors, &METADATA).increment(outcome.is_err().into());
        recorder.register_histogram(&keys.seconds, &METADATA).record(seconds);
    });
    outcome.inspect_err(|error| tracing::debug!(target: "opdock", "{error}"))
}
