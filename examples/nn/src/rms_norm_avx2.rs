//! RMSNorm with AVX2 and FMA.

use opdock_core::{Result, export, fail};

/// `rms_norm` for processors with AVX2.
#[export]
pub(crate) fn rms_norm_avx2(x: &[f32], weight: &[f32], eps: f64, y: &mut [f32]) -> Result<()> {
    // The op only picks this kernel where it can run, but an export can be called directly.
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
        let length = weight.len().max(1);
        for (x, y) in x.chunks(length).zip(y.chunks_mut(length)) {
            // SAFETY: the processor has both features.
            unsafe { x86::normalise_row(x, weight, eps as f32, y) };
        }
        return Ok(());
    }
    _ = (x, weight, eps, y);
    fail!(NotImplementedError, "this processor does not have AVX2 and FMA")
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    #[target_feature(enable = "avx2,fma")]
    fn sum_of_squares(row: &[f32]) -> f32 {
        // Four sums at once hide the latency of each multiply-add.
        let mut sums = [_mm256_setzero_ps(); 4];
        let (blocks, rest) = row.as_chunks::<32>();
        for block in blocks {
            for (sum, eight) in sums.iter_mut().zip(block.as_chunks::<8>().0) {
                // SAFETY: there are eight elements.
                let x = unsafe { _mm256_loadu_ps(eight.as_ptr()) };
                *sum = _mm256_fmadd_ps(x, x, *sum);
            }
        }
        let sum = _mm256_add_ps(_mm256_add_ps(sums[0], sums[1]), _mm256_add_ps(sums[2], sums[3]));
        let mut lanes = [0.0; 8];
        // SAFETY: there is room for eight elements.
        unsafe { _mm256_storeu_ps(lanes.as_mut_ptr(), sum) };
        lanes.into_iter().chain(rest.iter().map(|x| x * x)).sum()
    }

    #[target_feature(enable = "avx2,fma")]
    pub(super) fn normalise_row(x: &[f32], weight: &[f32], eps: f32, y: &mut [f32]) {
        let scale = (sum_of_squares(x) / x.len() as f32 + eps).sqrt().recip();
        // The compiler vectorises this loop by itself.
        for ((y, x), weight) in y.iter_mut().zip(x).zip(weight) {
            *y = x * scale * weight;
        }
    }
}
