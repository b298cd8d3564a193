//! Builds the plugin beside this file, loads it and calls it: `cargo run --example hello`.

use opdock::{Module, Tensor};
use opdock_build::Build;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let library = Build::new([env!("CARGO_MANIFEST_DIR")]).flag("--profile=dev").run()?;
    // SAFETY: we have just built this library from our own code.
    let plugin = unsafe { Module::load(library) }?;

    let x = Tensor::from_vec(vec![1.0f32, 2.0, 3.0], &[3])?;
    let mut y = Tensor::zeros::<f32>(&[3])?;
    plugin.function("add_one")?.call((&x, &mut y))?;
    println!("add_one({:?}) = {:?}", x.as_slice::<f32>()?, y.as_slice::<f32>()?);
    Ok(())
}
