//! A copy between any two layouts equals one made element by element.

use crate::layouts::{Layout, bytes_dtype, cases, iota, slice_shaped};
use opdock::Result;
use proptest::collection::vec;
use proptest::prelude::*;

/// Bytes in which a misplaced element shows.
pub fn noise(len: usize, seed: u32) -> Vec<u8> {
    let next = |state: &u32| Some(state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223));
    std::iter::successors(Some(seed), next).map(|state| (state >> 24) as u8).take(len).collect()
}

pub fn sizes() -> impl Strategy<Value = usize> {
    proptest::sample::select(&[1, 2, 3, 4, 8, 16, 24][..])
}

/// Small ones of any rank, and ones with several tiles.
pub fn shapes() -> impl Strategy<Value = Vec<usize>> {
    prop_oneof![
        4 => vec(0..6_usize, 0..5),
        2 => (1..4_usize, 1..80_usize, 1..80_usize).prop_map(|it| <[_; 3]>::from(it).to_vec()).prop_shuffle(),
        1 => (1..12_usize, 200..1200_usize).prop_map(|it| <[_; 2]>::from(it).to_vec()).prop_shuffle(),
    ]
}

proptest! {
    #![proptest_config(cases(500))]

    #[test]
    fn any_layout_is_copied_to_any_other(
        (to, from) in shapes().prop_flat_map(|shape| (slice_shaped(shape.clone()), slice_shaped(shape))),
        size in sizes(),
    ) {
        // One byte in, no element is aligned.
        let (mut target, mut source) = (noise(1 + to.room() * size, 1), noise(1 + from.room() * size, 2));
        let (mut expected, mut packed) = (target.clone(), Vec::<u8>::new());
        for (to, from) in to.offsets().into_iter().zip(from.offsets()) {
            let element = &source[1 + from * size..][..size];
            expected[1 + to * size..][..size].copy_from_slice(element);
            packed.extend(element);
        }
        // SAFETY: each buffer is next used after its tensor's last use.
        let (mut to, from) = unsafe {
            (to.over(bytes_dtype(size), &mut target[1..]), from.over(bytes_dtype(size), &mut source[1..]))
        };
        to.view_mut()?.copy_from(&from)?;
        prop_assert!(from.to_contiguous()?.as_bytes()? == packed);
        prop_assert!(target == expected);
    }
}

#[test]
fn a_broadcast_is_copied_out() -> Result<()> {
    let copy = |strides| Layout::new(&[2, 3], strides, 0).of(&iota(&[3])).to_vec::<i32>();
    assert_eq!(copy(&[0, 1])?, [0, 1, 2, 0, 1, 2]);
    assert_eq!(copy(&[1, 0])?, [0, 0, 0, 1, 1, 1]);
    assert_eq!(copy(&[0, 0])?, [0; 6]);
    Ok(())
}
