//! A host that loads and calls, to be weighed. Usage: host KERNELS.so

use opdock::{Module, Result};

fn main() -> Result<()> {
    let [kernels] = opdock_benches::arguments();
    // SAFETY: this is our own library.
    let kernels = unsafe { Module::load(kernels) }?;
    println!("sum {}", kernels.function("add")?.call_as::<i64>((20, 22))?);
    Ok(())
}
