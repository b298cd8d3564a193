//! The CUDA backend on a strict mock of the driver: `tests/fixtures/cuda/driver.cc`.
//! `scripts/test-gpu` uses a real one.

#![cfg(target_os = "linux")]

mod capture;
mod compiling;
mod graphs;
mod launching;
mod mock;
mod order;
mod serving;
