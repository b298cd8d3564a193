//! The names and labels of an op's metrics.

use metrics::{Key, Label, Unit};

const CALLS: &str = "opdock_op_calls_total";
const ERRORS: &str = "opdock_op_errors_total";
const SECONDS: &str = "opdock_op_seconds";
/// The keys of one op's metrics, which are slow to make.
pub(crate) struct Keys {
    pub(crate) calls: Key,
    pub(crate) errors: Key,
    pub(crate) seconds: Key,
}

impl Keys {
    pub(crate) fn of(op: &str, version: &str) -> Self {
        metrics::describe_counter!(CALLS, "Calls of an op, failed ones included");
        metrics::describe_counter!(ERRORS, "Calls of an op that failed");
        metrics::describe_histogram!(SECONDS, Unit::Seconds, "The time that a call took");
        let labels = [("op", op), ("version", version)];
        let labels = Vec::from(labels.map(|(name, value)| Label::new(name, value.to_owned())));
        let key = |name| Key::from_parts(name, labels.clone());
        Self { calls: key(CALLS), errors: key(ERRORS), seconds: key(SECONDS) }
    }
}
