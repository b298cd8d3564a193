//! Loading, installing and reloading real libraries, and the accidents that go with that.

mod failures;
mod files;
mod limits;
mod logging;
mod own_code;
mod plugins;
mod process;
mod protection;
mod rebuilds;
mod reloading;
mod stress;
mod support;
mod surroundings;
mod transactions;
mod trust;
#[cfg(feature = "watch")]
mod watching;
mod wear;
