//! Rows are the slices along the last axis.

use crate::allocations;
use crate::layouts::{cases, iota, small_slice};
use opdock::Result;
use opdock_testkit::assert_fails;
use proptest::prelude::*;

proptest! {
    #![proptest_config(cases(2000))]

    #[test]
    fn rows_hold_the_elements_in_order(layout in small_slice()) {
        let tensor = layout.of(&iota(&[layout.room()]));
        let view = tensor.view().typed::<i32>()?;
        let expected = Vec::from_iter(layout.offsets().into_iter().map(|at| at as i32));
        prop_assert_eq!(&Vec::from_iter(view.iter()), &expected);
        let (&width, leading) = layout.shape.split_last().unwrap_or((&1, &[]));
        if width > 1 && !expected.is_empty() && layout.strides.last() != Some(&1) {
            assert_fails(view.rows(), &["last axis"]);
            assert_fails(view.row(0), &["last axis"]);
            return Ok(());
        }
        let count = leading.iter().product();
        prop_assert_eq!((view.rows()?.len(), view.rows()?.count()), (count, count));
        for (at, row) in view.rows()?.enumerate() {
            prop_assert_eq!(row, &expected[at * width..][..width]);
            prop_assert_eq!(row, view.row(at)?);
        }
        assert_fails(view.row(count), &["no row"]);
    }
}

#[test]
fn rows_are_written_on_other_threads() -> Result<()> {
    let mut tensor = iota(&[3, 3]);
    let mut view = tensor.view_mut()?.typed::<i32>()?.narrow(1, 1..)?;
    let rows = view.rows_mut()?;
    std::thread::scope(|scope| _ = scope.spawn(|| rows.for_each(<[i32]>::reverse)));
    view.row_mut(2)?[0] = -1;
    assert_eq!(tensor.as_slice::<i32>()?, [0, 2, 1, 3, 5, 4, 6, -1, 7]);
    Ok(())
}

#[test]
fn walking_allocates_nothing() -> Result<()> {
    let tensor = iota(&[2, 3, 3, 3]).narrow(1, 1..)?.narrow(2, 1..)?.narrow(3, 1..)?;
    let (view, before) = (tensor.view().typed::<i32>()?, allocations::count());
    assert_eq!((view.view().iter().count(), view.rows()?.count()), (16, 8));
    assert_eq!(view.row(7)?, [52, 53]);
    assert_eq!(allocations::count(), before);
    Ok(())
}
