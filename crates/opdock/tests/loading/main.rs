//! Loading, installing and reloading real libraries, and the accidents that go with that.

mod failures;
mod files;
mod limits;
mod logging;
mod plugins;
mod process;
mod rebuilds;
mod reloading;
mod stress;
mod support;
mod transactions;
mod trust;
#[cfg(feature = "watch")]
mod watching;
