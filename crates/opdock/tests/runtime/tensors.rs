//! Tensors in the safe API: no copies, no aliased writes, and nothing out of bounds.

use crate::support::Witness;
use opdock::{DType, Device, Result, Tensor, TensorView, TensorViewMut};
use opdock_testkit::assert_fails;
use proptest::prelude::*;

fn iota(len: usize) -> Tensor {
    Tensor::from_vec(Vec::from_iter(0..len as i32), &[len]).unwrap()
}

#[test]
fn vectors_and_slices_are_not_copied() -> Result<()> {
    let mut numbers = vec![1.0f64; 6];
    let address = numbers.as_mut_ptr().cast();
    assert_eq!(TensorView::from_slice(&numbers, &[2, 3])?.data_ptr(), address);
    assert_eq!(TensorViewMut::from_slice(&mut numbers, &[6])?.data_ptr(), address);
    assert_fails(TensorView::from_slice(&numbers, &[7]), &["needs 7 elements, but there are 6"]);
    let tensor = Tensor::from_vec_unaligned(numbers, &[3, 2])?;
    assert_eq!((tensor.data_ptr(), &*tensor.strides()), (address, &[2, 1][..]));
    Ok(())
}

#[test]
fn new_memory_is_zeroed_and_aligned() -> Result<()> {
    for len in [0, 1, 100, 5000] {
        Tensor::zeros::<u8>(&[len])?.as_mut_bytes()?.fill(0xff);
        let tensor = Tensor::zeros::<u8>(&[len])?;
        assert_eq!(tensor.as_bytes()?, vec![0; len]);
        assert!(tensor.data_ptr().addr().is_multiple_of(64));
    }
    assert_eq!(Tensor::zeros::<f32>(&[])?.as_slice::<f32>()?, [0.0]);
    assert_eq!(Tensor::zeros_of("float4_e2m1fn".parse()?, &[5])?.as_bytes()?.len(), 3);
    assert_fails(Tensor::zeros::<f32>(&[1 << 40, 1 << 40]), &["too large"]);
    assert_fails(Tensor::zeros::<f32>(&[0, 1 << 40, 1 << 40]), &["too large"]);
    assert_fails(Tensor::zeros::<u8>(&[1 << 60]), &["out of memory"]);
    Ok(())
}

#[test]
fn a_vector_is_aligned_for_tvms_kernels() -> Result<()> {
    let tensors: Vec<Tensor> = (0..100).chain([1 << 20]).map(iota).collect();
    for mut tensor in tensors {
        assert!(tensor.data_ptr().addr().is_multiple_of(64));
        assert!(tensor.as_mut_slice::<i32>()?.iter().zip(0..).all(|(element, at)| *element == at));
    }
    Ok(())
}

#[test]
fn long_chains_of_tensors_are_dropped_on_a_small_stack() {
    const STEPS: usize = 20_000;
    let walk = || -> Result<()> {
        let whole = iota(STEPS + 1);
        let mut rest = whole.as_strided(&[STEPS], &[1], 1)?;
        let first = rest.as_object().downgrade();
        while rest.len() > 1 {
            rest = rest.as_strided(&[rest.len() - 1], &[1], 1)?;
        }
        assert!(first.upgrade().is_none());
        for _ in 0..STEPS {
            // SAFETY: the tensor was just exported.
            rest = unsafe { Tensor::from_dlpack(rest.into_dlpack()) }?;
        }
        assert_eq!(rest.as_slice::<i32>()?, [STEPS as i32]);
        drop(rest);
        assert!(whole.as_object().is_unique());
        Ok(())
    };
    std::thread::Builder::new().stack_size(256 << 10).spawn(walk).unwrap().join().unwrap().unwrap();
}

#[test]
fn padded_elements_are_refused() -> Result<()> {
    let import_as_padded = |dtype: &str| {
        let managed = Tensor::zeros_of(dtype.parse()?, &[4])?.into_dlpack();
        // SAFETY: the tensor was just exported, and is still ours after an error.
        unsafe {
            (*managed).flags |= opdock::abi::DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED;
            Tensor::from_dlpack(managed).inspect_err(|_| (*managed).deleter.unwrap()(managed))
        }
    };
    assert_fails(import_as_padded("float4_e2m1fn"), &["float4_e2m1fn", "pads"]);
    import_as_padded("uint8").map(drop)
}

#[test]
fn no_second_reference_gets_a_mutable_slice() -> Result<()> {
    let mut tensor = iota(4);
    let mut clone = tensor.clone();
    assert_fails(tensor.as_mut_slice::<i32>(), &["shared"]);
    assert_fails(clone.view_mut(), &["shared"]);
    drop(clone);

    let mut part = tensor.as_strided(&[2], &[1], 0)?;
    assert_fails(tensor.as_mut_bytes(), &["shared"]);
    assert_fails(part.as_mut_slice::<i32>(), &["shared"]);
    drop(part);

    let weak = tensor.as_object().downgrade();
    assert_fails(tensor.as_mut_slice::<i32>(), &["shared"]);
    drop(weak);
    tensor.as_mut_slice::<i32>()?[0] = 9;
    assert_eq!(tensor.as_slice::<i32>()?, [9, 1, 2, 3]);
    Ok(())
}

#[test]
fn a_strided_view_keeps_its_tensor_alive() -> Result<()> {
    let reversed = iota(4).as_strided(&[4], &[-1], 3)?;
    assert_fails(reversed.as_slice::<i32>(), &["contiguous"]);
    assert_eq!(reversed.to_vec::<i32>()?, [3, 2, 1, 0]);
    Ok(())
}

#[test]
fn a_bool_that_is_neither_true_nor_false_is_never_read() -> Result<()> {
    let mut flags = Tensor::from_vec(vec![true, false], &[2])?;
    flags.as_mut_bytes()?[1] = 2;
    assert_fails(flags.as_slice::<bool>(), &["neither 0 nor 1"]);
    assert_fails(flags.view().typed::<bool>(), &["neither 0 nor 1"]);
    let mut target = [false; 2];
    assert_fails(TensorViewMut::from_slice(&mut target, &[2])?.copy_from(&flags), &["neither"]);
    Ok(())
}

#[test]
fn raw_memory_is_checked_before_it_is_read() -> Result<()> {
    let (witness, mut words) = (Witness::default(), [0_u32; 4]);
    let data = words.as_mut_ptr().cast::<std::ffi::c_void>();
    // SAFETY: each tensor lies within `words`, and one exists at a time.
    let wrap = |data, strides, device| unsafe {
        Tensor::from_raw_parts(data, &[2], strides, DType::U32, device, witness.clone())
    };
    assert_fails(
        wrap(data.wrapping_byte_add(1), None, Device::CPU)?.as_slice::<u32>(),
        &["aligned"],
    );
    assert_fails(wrap(data, Some(&[0]), Device::CPU)?.view_mut(), &["overlap"]);
    let remote = wrap(data, None, Device::cuda(1))?;
    assert_fails(remote.as_slice::<u32>(), &["on cuda:1"]);
    assert!(witness.is_held());
    drop(remote);
    assert!(!witness.is_held());
    Ok(())
}

#[cfg(feature = "ndarray")]
#[test]
fn ndarrays_of_any_layout_are_not_copied() -> Result<()> {
    use ndarray::{Array2, array, s};
    let mut array = Array2::from_shape_fn((3, 4), |(row, column)| (row * 10 + column) as i32);
    let part = array.slice(s![..;-2, 1..3]).reversed_axes();
    let view = TensorView::try_from(part)?;
    assert_eq!(view.data_ptr().addr(), part.as_ptr().addr());
    assert_eq!((view.to_vec()?, view.as_array()?), (vec![21, 1, 22, 2], part.into_dyn()));

    TensorViewMut::try_from(array.slice_mut(s![..;-1, 0]))?.as_mut_array()?[[0]] = -1;
    array.slice_collapse(s![1.., ..;3]);
    let address = array.as_ptr().addr();
    let mut tensor = Tensor::try_from(array)?;
    tensor.view_mut()?.typed::<i32>()?.iter_mut().for_each(|n| *n *= 2);
    assert_eq!(tensor.data_ptr().addr(), address);
    assert_eq!(tensor.as_array::<i32>()?, array![[20, 26], [-2, 46]].into_dyn());

    let mut empty = Tensor::zeros::<i32>(&[3, 0, 2])?;
    assert_eq!(empty.view_mut()?.typed::<i32>()?.as_mut_array()?.shape(), [3, 0, 2]);
    Ok(())
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    /// Each element of `iota` is its own offset, so plain arithmetic says what a view must hold.
    #[test]
    fn a_strided_view_exists_exactly_when_it_is_in_bounds(
        axes in proptest::collection::vec(
            (0..4_usize, prop_oneof![9 => -7..8_isize, 1 => Just(isize::MAX), 1 => Just(isize::MIN)]),
            0..4,
        ),
        offset in 0..26_usize,
    ) {
        let offsets = axes.iter().fold(vec![offset as i128], |starts, &(dim, stride)| {
            let along = |start| (0..dim).map(move |at| start + at as i128 * stride as i128);
            starts.into_iter().flat_map(along).collect()
        });
        let (shape, strides): (Vec<_>, Vec<_>) = axes.into_iter().unzip();
        let view = iota(24).as_strided(&shape, &strides, offset);
        prop_assert_eq!(view.is_ok(), offset <= 24 && offsets.iter().all(|at| (0..24).contains(at)));
        if let Ok(view) = view {
            let expected = Vec::from_iter(offsets.iter().map(|at| *at as i32));
            prop_assert_eq!(&view.to_vec::<i32>()?, &expected);
            prop_assert!(view.view().typed::<i32>()?.iter().eq(expected.iter().copied()));
            #[cfg(feature = "ndarray")]
            prop_assert!(view.as_array::<i32>()?.iter().eq(&expected));
            let repeats = std::collections::HashSet::<&i32>::from_iter(&expected).len() < expected.len();
            prop_assert!(view.overlaps_itself() || !repeats);
        }
    }
}
