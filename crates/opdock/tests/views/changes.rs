//! Copying back loses no write.

use crate::copies::{noise, shapes, sizes};
use crate::layouts::{bytes_dtype, cases, iota, slice_shaped};
use opdock::{Result, Tensor, TensorViewMut};
use opdock_testkit::assert_fails;
use proptest::prelude::*;

proptest! {
    #![proptest_config(cases(300))]

    #[test]
    fn only_changed_elements_are_written(
        layout in shapes().prop_flat_map(slice_shaped), size in sizes(), every in prop_oneof![Just(1), 2..700_usize],
    ) {
        let (dtype, offsets) = (bytes_dtype(size), layout.offsets());
        let mut buffer = noise(1 + layout.room() * size, 3);
        // SAFETY: the tensor is dropped at once.
        let before = unsafe { layout.over(dtype, &mut buffer[1..]) }.to_contiguous()?;
        let (mut after, mut expected) = (before.to_contiguous()?, buffer.clone());
        for (at, offset) in offsets.into_iter().enumerate() {
            // The kernel changes some elements, and another thread changes all the rest.
            let byte = at % size;
            expected[1 + offset * size + byte] ^= 1;
            match at % every {
                0 => after.as_mut_bytes()?[at * size + byte] ^= 1,
                _ => buffer[1 + offset * size + byte] ^= 1,
            }
        }
        // SAFETY: the tensor is dropped at once.
        unsafe { layout.over(dtype, &mut buffer[1..]) }.view_mut()?.write_changes(&before, &after)?;
        prop_assert!(buffer == expected);
    }
}

#[test]
fn nothing_is_written_if_an_element_changed_on_both_sides() -> Result<()> {
    let (mut target, before, mut after) = (iota(&[1000]), iota(&[1000]), iota(&[1000]));
    after.as_mut_slice::<i32>()?.iter_mut().for_each(|n| *n += 1);
    target.as_mut_slice::<i32>()?[999] += 1;
    let error = target.view_mut()?.write_changes(&before, &after).unwrap_err();
    assert!(error.kind() == "RuntimeError" && error.message().contains("another thread"));
    assert_eq!(target.as_slice::<i32>()?[..999], before.as_slice::<i32>()?[..999]);
    assert_fails(target.view_mut()?.write_changes(&before, &iota(&[999])), &["shape [999]"]);
    Ok(())
}

#[test]
fn elements_that_share_bytes_go_by_bytes() -> Result<()> {
    let of = |bytes: [u8; 3]| -> Result<Tensor> {
        let mut tensor = Tensor::zeros_of("float4_e2m1fn".parse()?, &[5])?;
        tensor.as_mut_bytes()?.copy_from_slice(&bytes);
        Ok(tensor)
    };
    let (mut target, before, after) = (of([9, 2, 3])?, of([1, 2, 3])?, of([1, 2, 7])?);
    target.view_mut()?.write_changes(&before, &after)?;
    assert_eq!(target.as_bytes()?, [9, 2, 7]);
    Ok(())
}

#[test]
fn of_threads_that_make_the_same_change_only_one_succeeds() -> Result<()> {
    const STEPS: i32 = 500;
    let target = Tensor::zeros::<i32>(&[4096])?;
    let filled = |value| Tensor::from_vec(vec![value; 4096], &[4096]).unwrap();
    let count_successes = || {
        // SAFETY: until the threads end, only `write_changes` touches the elements, under its lock.
        let mut view = unsafe { TensorViewMut::from_ref(&target) }.unwrap();
        (0..STEPS).filter(|&at| view.write_changes(&filled(at), &filled(at + 1)).is_ok()).count()
    };
    let successes: usize = std::thread::scope(|scope| {
        let threads = [(); 3].map(|()| scope.spawn(count_successes));
        threads.into_iter().map(|thread| thread.join().unwrap()).sum()
    });
    assert_eq!((successes, target.as_slice::<i32>()?), (STEPS as usize, &[STEPS; 4096][..]));
    Ok(())
}
