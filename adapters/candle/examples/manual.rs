//! The example in the manual. Run it in a folder that has `libnn.so`.

use candle_core::{Device, Tensor, Var};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // SAFETY: we trust this plugin's code.
    let rms_norm = unsafe { opdock::plugins::install("libnn.so") }?.op("rms_norm")?;
    let x = Tensor::new(&[[5f32, -5.]], &Device::Cpu)?;
    let weight = Var::new(&[1f32, 2.], &Device::Cpu)?;
    let y = opdock_candle::invoke(&rms_norm).arg(&x).arg(&weight).named("eps", 0.0).call()?;
    let gradients = y.sum_all()?.backward()?;
    assert_eq!(gradients.get(&weight).unwrap().to_vec1::<f32>()?, [1., -1.]);
    Ok(())
}
