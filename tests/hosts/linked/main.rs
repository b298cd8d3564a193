//! Runs linked-in C, C++, Rust and TVM code, and then the plugin that its argument names.

use opdock::{Module, Object, Result, Tensor, registry};
use showcase as _;

opdock::link_symbols!();

fn show(label: &str, module: &Module, name: &str) -> Result<()> {
    let x = Tensor::from_vec(vec![1.0f32, 2.0, 3.0], &[3])?;
    let mut y = Tensor::zeros::<f32>(&[3])?;
    module.function(name)?.call((&x, &mut y))?;
    println!("{label} {name} {:?}", y.as_slice::<f32>()?);
    Ok(())
}

fn compiled_kernels() -> Result<()> {
    let kernels = Module::system_lib("demo_")?;
    registry::register("demo.callback", |x: &[f32], y: &mut [f32]| {
        y.iter_mut().zip(x).for_each(|(y, x)| *y = -x);
    })?;
    for name in ["add_one", "double_rev", "via_callback"] {
        show("tvm", &kernels, name)?;
    }
    let x = Tensor::from_vec((0..128 * 128).map(|at| (at % 7) as f32).collect(), &[128, 128])?;
    let mut y = Tensor::zeros::<f32>(&[128, 128])?;
    kernels.function("matmul_par")?.call((&x, &x, &mut y))?;
    println!("tvm matmul_par {}", y.as_slice::<f32>()?.iter().map(|y| *y as i64).sum::<i64>());
    Ok(())
}

fn main() -> Result<()> {
    compiled_kernels()?;
    for prefix in ["c_", "cpp_", "showcase_"] {
        show(prefix, &Module::system_lib(prefix)?, "add_one")?;
    }
    let rust = Module::system_lib("showcase_")?;
    println!("{}", rust.doc("add_one")?.unwrap_or_default());
    println!("{}", rust.function("explode")?.call(("linked",)).is_err());
    println!("{:?}", registry::get("showcase.scale")?.call((2.0, 3.5))?);
    println!("{:?}", Object::construct("showcase.Counter", ("sheep",))?.call_method("tick", ())?);

    let path = std::env::args_os().nth(1).ok_or("usage: linked-host PLUGIN")?;
    // SAFETY: the test names its own plugin.
    show("loaded", &unsafe { Module::load(path) }?, "add_one")
}
