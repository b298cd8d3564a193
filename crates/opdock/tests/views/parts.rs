//! `narrow`, `split` and `reshape` name the right elements, and keep the right to write.

use crate::layouts::{Layout, cases, iota, small_slice};
use opdock::{DType, Device, Result, Tensor, TensorView};
use opdock_testkit::assert_fails;
use proptest::collection::vec;
use proptest::prelude::*;

proptest! {
    #![proptest_config(cases(2000))]

    #[test]
    fn a_split_deals_out_the_elements(layout in small_slice(), axis in 0..4_usize, cut in 0..5_usize) {
        let (whole, offsets) = (layout.of(&iota(&[layout.room()])), layout.offsets());
        let Some(&len) = layout.shape.get(axis) else {
            assert_fails(whole.narrow(axis, ..), &["no axis"]);
            return Ok(());
        };
        let (cut, inner) = (cut.min(len), layout.shape[axis + 1..].iter().product::<usize>());
        let parts = whole.view().split(axis, [cut, len - cut])?;
        for (part, range) in parts.iter().zip([0..cut, cut..len]) {
            let inside = offsets.iter().enumerate().filter(|(at, _)| range.contains(&(at / inner % len)));
            let expected = Vec::from_iter(inside.map(|(_, offset)| *offset as i32));
            prop_assert_eq!(&part.to_vec::<i32>()?, &expected);
            prop_assert_eq!(whole.clone().narrow(axis, range)?.to_vec::<i32>()?, expected);
            prop_assert_eq!(part.as_raw().byte_offset, 0);
        }
        prop_assert!(!parts[0].overlaps(&parts[1]));
    }

    #[test]
    fn a_reshape_exists_exactly_when_strides_can_express_it(layout in small_slice(), axes in vec(0..4_usize, 8)) {
        let (whole, offsets) = (layout.of(&iota(&[layout.room()])), layout.offsets());
        let factors = layout.shape.iter().flat_map(|&len| if len == 4 { [2, 2] } else { [len, 1] });
        let mut shape = [1; 4];
        factors.zip(axes).for_each(|(factor, axis)| shape[axis] *= factor);
        let strides = [1, 2, 3, 4].map(|next| {
            let second = offsets.get(shape[next..].iter().product::<usize>());
            second.map_or(0, |second| *second as isize - layout.first as isize)
        });
        let is_possible = Layout::new(&shape, &strides, layout.first + (1 << 30))
            .offsets().into_iter().eq(offsets.iter().map(|at| at + (1 << 30)));
        match whole.view().reshape(&shape) {
            Ok(view) => prop_assert_eq!((view.shape(), view.to_vec::<i32>()?), (&shape[..], whole.to_vec()?)),
            Err(error) => prop_assert!(!is_possible && error.message().contains("to_contiguous")),
        }
    }
}

#[test]
fn the_parts_of_a_mutable_view_are_written_together() -> Result<()> {
    let mut qkv = iota(&[2, 6]);
    let mut view = qkv.view_mut()?.typed::<i32>()?;
    let [q, mut k, _] = view.reborrow().split(1, [4, 1, 1])?;
    let mut q = q.reshape(&[2, 2, 2])?.narrow(1, 1..)?;
    std::thread::scope(|scope| {
        scope.spawn(|| q.iter_mut().for_each(|n| *n = -1));
        k.iter_mut().for_each(|n| *n = -2);
    });
    assert_eq!(view.view().narrow(0, ..=0)?.as_slice()?, [0, 1, -1, -1, -2, 5]);
    assert_eq!(qkv.as_slice::<i32>()?[6..], [6, 7, -1, -1, -2, 11]);
    Ok(())
}

#[test]
fn each_part_of_a_writable_tensor_has_its_own_count() -> Result<()> {
    let [mut head, mut tail] = iota(&[4]).split(0, [1, 3])?;
    let (clone, window) = (head.clone(), tail.as_strided(&[2], &[1], 1)?);
    assert_fails(head.view_mut(), &["shared"]);
    assert_fails(tail.view_mut(), &["shared"]);
    assert_fails(tail.as_strided(&[2], &[-1], 0), &["outside"]);
    let mut window = window.narrow(0, 1..)?;
    assert_fails(window.view_mut(), &["shared"]);
    assert_fails(tail.view_mut(), &["shared"]);
    drop((clone, window));
    head.as_mut_slice::<i32>()?[0] = 7;
    drop(head);
    assert_eq!(tail.reshape(&[3, 1])?.as_mut_slice::<i32>()?, [1, 2, 3]);
    Ok(())
}

#[test]
fn the_parts_of_other_tensors_are_not_writable() -> Result<()> {
    let watched = iota(&[4]);
    let _weak = watched.as_object().downgrade();
    assert_fails(watched.narrow(0, 1..)?.view_mut(), &["shared"]);
    let mut whole = iota(&[4]);
    let mut part = whole.clone().narrow(0, 1..3)?;
    assert_fails(part.view_mut(), &["shared"]);
    assert_fails(whole.view_mut(), &["shared"]);
    drop(part);
    whole.view_mut()?;
    let [mut row, _] = whole.as_strided(&[2, 4], &[0, 1], 0)?.split(0, [1, 1])?;
    assert_fails(row.view_mut(), &["shared"]);
    assert_fails(iota(&[4]).into_read_only().reshape(&[2, 2])?.view_mut(), &["read-only"]);
    Ok(())
}

#[test]
fn walking_along_a_writable_tensor_keeps_it_writable() -> Result<()> {
    let mut rest = (0..100).try_fold(iota(&[101]), |rest, _| rest.narrow(0, 1..))?;
    assert_eq!(rest.as_mut_slice::<i32>()?, [100]);
    Ok(())
}

#[test]
fn a_handle_keeps_its_offset_apart() -> Result<()> {
    for (device, expected) in [(Device::cuda(0), (64 + 24, 0)), ("opencl:0".parse()?, (64, 24))] {
        let whole = Layout::new(&[3, 4], &[4, 1], 0).remote(DType::F32, 64, device);
        let part = whole.narrow(0, 1..)?.narrow(1, 2..)?;
        assert_eq!((part.as_raw().data.addr(), part.as_raw().byte_offset), expected);
    }
    Ok(())
}

#[test]
fn elements_that_share_bytes_are_cut_only_between_bytes() -> Result<()> {
    let mut packed = Tensor::zeros_of("float4_e2m1fn".parse()?, &[3, 3])?;
    packed.as_mut_bytes()?.copy_from_slice(&[1, 2, 3, 4, 5]);
    let [head, tail] = packed.view().split(0, [2, 1])?;
    assert_eq!((head.as_bytes()?, tail.as_bytes()?), (&[1, 2, 3][..], &[4, 5][..]));
    assert_eq!(packed.view().reshape(&[9])?.narrow(0, 2..6)?.as_bytes()?, [2, 3]);
    assert_fails(packed.view().narrow(0, ..1), &["whole bytes"]);
    assert_fails(packed.view().narrow(0, 1..), &["whole bytes"]);
    assert_fails(packed.view().narrow(1, ..2), &["whole bytes"]);
    Ok(())
}

#[test]
fn wrong_arguments_are_refused() -> Result<()> {
    let view = || TensorView::from_slice(&[0_u8; 6], &[2, 3]).unwrap();
    assert_fails(view().narrow(1, 2..4), &["2..4 of axis 1"]);
    assert_fails(view().narrow(1, ..=usize::MAX), &["0..3"]);
    assert_fails(view().narrow(1, 4..), &["0..3"]);
    assert_fails(view().split(1, [1, 1]), &["add up to 3"]);
    assert_fails(view().split(1, [usize::MAX, 4]), &["add up to 3"]);
    assert_fails(view().reshape(&[4]), &["needs 4 elements, but there are 6"]);
    assert_fails(view().narrow(0, 2..)?.reshape(&[0, 1 << 40, 1 << 40]), &["too large"]);
    assert_fails(view().dims::<3>(), &["rank 3, got uint8[2, 3]"]);
    assert_eq!(view().dims()?, [2, 3]);
    Ok(())
}

#[cfg(feature = "ndarray")]
#[test]
fn ndarray_is_not_asked_to_write_axes_that_interleave() -> Result<()> {
    let mut buffer = [0; 8];
    // SAFETY: only the tensor uses the buffer.
    let mut tensor = unsafe { Layout::new(&[3, 2], &[2, 3], 0).over(DType::U8, &mut buffer) };
    assert_fails(tensor.view_mut()?.typed::<u8>()?.as_mut_array(), &["interleave"]);
    Ok(())
}
