//! torchvision's `nms` on the stand-in for PyTorch. Usage: extension _C_STABLE.so first|calls

use opdock::{Result, Tensor, plugins};
use opdock_benches::time;

fn main() -> Result<()> {
    let [library, mode] = opdock_benches::arguments();
    let corners = (0..8).flat_map(|at| [at as f32, 0.0, at as f32 + 4.0, 4.0]).collect();
    let boxes = Tensor::from_vec(corners, &[8, 4])?;
    let scores = Tensor::from_vec((0..8).map(|at| at as f32).collect(), &[8])?;
    // SAFETY: we trust torchvision's code.
    let module = unsafe { opdock::Module::load(&library) }?;
    let nms = module.function("torchvision::nms")?;
    assert_eq!(nms.call_as::<Tensor>((&boxes, &scores, 0.5))?.to_vec::<i64>()?, [7, 5, 3, 1]);
    if mode == "first" {
        // Skips unloading, which is not part of the time to the first result.
        std::process::exit(0);
    }
    // SAFETY: we trust torchvision's code.
    let op = unsafe { plugins::install(&library) }?.op("nms")?;
    time!("function", |_| drop(nms.call((&boxes, &scores, 0.5))?));
    time!("op", |_| drop(op.call((&boxes, &scores, 0.5))?));
    Ok(())
}
