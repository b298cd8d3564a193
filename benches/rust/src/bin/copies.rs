//! Copies out of a strided tensor and into it. Each argument is "name dtype shape strides".

use opdock::{DType, Device, Result, Tensor};
use std::hint::black_box;
use std::time::Instant;

/// Prints the nanoseconds of a copy of `bytes`, the best of 7 rounds.
fn time(name: String, bytes: usize, mut copy: impl FnMut() -> Result<()>) -> Result<()> {
    let (repeats, mut best) = ((1_usize << 21).div_ceil(bytes), f64::INFINITY);
    for _ in 0..7 {
        let start = Instant::now();
        (0..repeats).try_for_each(|_| copy())?;
        best = best.min(start.elapsed().as_secs_f64() * 1e9 / repeats as f64);
    }
    println!("{name} {best:.2}");
    Ok(())
}

fn numbers(list: &str) -> Vec<usize> {
    list.split(',').map(|number| number.parse().expect("a number")).collect()
}

fn strided(dtype: DType, shape: &[usize], strides: &[usize]) -> Result<Tensor> {
    let last: usize = shape.iter().zip(strides).map(|(len, stride)| (len - 1) * stride).sum();
    let mut buffer = Tensor::zeros_of(dtype, &[last + 1])?;
    buffer.as_mut_bytes()?.fill(1);
    let (data, strides) =
        (buffer.data_ptr(), Vec::from_iter(strides.iter().map(|it| *it as isize)));
    // SAFETY: the buffer holds every element, and only the tensor has it.
    unsafe { Tensor::from_raw_parts(data, shape, Some(&strides), dtype, Device::CPU, buffer) }
}

fn main() -> Result<()> {
    for case in std::env::args().skip(1) {
        let [name, dtype, shape, strides] = Vec::from_iter(case.split(' '))[..] else {
            panic!("run this through scripts/bench");
        };
        let mut tensor = strided(dtype.parse()?, &numbers(shape), &numbers(strides))?;
        let bytes = tensor.byte_len();
        time(format!("{name}_out"), bytes, || {
            tensor.to_contiguous().map(|it| drop(black_box(it)))
        })?;
        let packed = tensor.to_contiguous()?;
        time(format!("{name}_in"), bytes, || tensor.view_mut()?.copy_from(black_box(&packed)))?;
    }
    Ok(())
}
