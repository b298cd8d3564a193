//! Keeps the best of some boxes that overlap, and pools an image over each, with torchvision's own
//! kernels and no PyTorch.

use opdock::{Module, Result, Tensor};

fn main() -> Result<()> {
    let path = std::env::args_os().nth(1).ok_or("usage: torchvision-example _C_stable.so")?;
    // SAFETY: we trust torchvision's code, and each box below names an image that exists.
    let torchvision = unsafe { Module::load(path) }?;

    let corners = [[0.0f32, 0.0, 4.0, 4.0], [0.0, 0.0, 4.0, 5.0], [4.0, 4.0, 7.0, 7.0]];
    let boxes = Tensor::from_vec(corners.concat(), &[3, 4])?;
    let scores = Tensor::from_vec(vec![0.9f32, 0.8, 0.7], &[3])?;
    let kept: Tensor = torchvision.function("torchvision::nms")?.call_as((&boxes, &scores, 0.5))?;
    let kept = kept.to_vec::<i64>()?;
    println!("kept {kept:?}");

    // Each region is the index of its image, and then its corners.
    let regions = kept.iter().flat_map(|at| [0.0].into_iter().chain(corners[*at as usize]));
    let regions = Tensor::from_vec(regions.collect(), &[kept.len(), 5])?;
    let image = Tensor::from_vec((0..64).map(|it| it as f32).collect(), &[1, 1, 8, 8])?;
    let roi_align = torchvision.function("torchvision::roi_align")?;
    let pooled: Tensor = roi_align.call_as((&image, &regions, 1.0, 1, 1, 2, false))?;
    println!("pooled {:?}", pooled.to_vec::<f32>()?);
    Ok(())
}
