//! A minimal host that loads and calls, for measuring its footprint. Usage: host KERNELS.so

use opdock::{Module, Result};

fn main() -> Result<()> {
    let [kernels] = opdock_benches::arguments();
    // SAFETY: the library is the benchmarks' own, and keeps to the ABI.
    let kernels = unsafe { Module::load(kernels) }?;
    println!("sum {}", kernels.function("add")?.call_as::<i64>((20, 22))?);
    Ok(())
}
