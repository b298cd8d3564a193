//! The recorder behind `opdock.metrics`.

use arc_swap::ArcSwap;
use foldhash::HashMap;
use metrics::{Counter, Gauge, Histogram, HistogramFn, Key, KeyName, Metadata, SharedString, Unit};
use pyo3::prelude::*;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

/// A number for each key. It takes no lock, which a `fork` could leave taken.
struct Table<T>(ArcSwap<HashMap<Key, Arc<T>>>);

impl<T: Default> Table<T> {
    #[allow(clippy::mutable_key_type, reason = "a key changes only what it caches")]
    fn get(&self, key: &Key) -> Arc<T> {
        loop {
            if let Some(known) = self.0.load().get(key) {
                return known.clone();
            }
            self.0.rcu(|all| {
                let mut all = HashMap::clone(all);
                all.entry(key.clone()).or_default();
                all
            });
        }
    }
}

/// The sum of a histogram, as the bits of a float. Its count is that of the calls.
#[derive(Default)]
struct Sum(AtomicU64);

impl HistogramFn for Sum {
    fn record(&self, value: f64) {
        metrics::GaugeFn::increment(&self.0, value);
    }
}

struct Totals {
    counts: Table<AtomicU64>,
    sums: Table<Sum>,
}

static TOTALS: LazyLock<Totals> =
    LazyLock::new(|| Totals { counts: Table(ArcSwap::default()), sums: Table(ArcSwap::default()) });

impl metrics::Recorder for Totals {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(self.counts.get(key))
    }

    fn register_gauge(&self, _: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::noop()
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::from_arc(self.sums.get(key))
    }
}

#[pyfunction]
pub fn record_metrics() {
    // It fails only if this has been called before.
    _ = metrics::set_global_recorder(&*TOTALS);
}

type Sample = (String, Vec<(String, String)>, f64);

#[pyfunction]
pub fn read_metrics() -> Vec<Sample> {
    let sample = |key: &Key, suffix: &str, value| {
        let labels = key.labels().map(|it| (it.key().to_owned(), it.value().to_owned()));
        (format!("{}{suffix}", key.name()), labels.collect(), value)
    };
    let (counts, sums) = (TOTALS.counts.0.load(), TOTALS.sums.0.load());
    let counts = counts.iter().map(|(key, it)| sample(key, "", it.load(Relaxed) as f64));
    let sums = sums.iter().map(|(key, it)| sample(key, "_sum", f64::from_bits(it.0.load(Relaxed))));
    counts.chain(sums).collect()
}
