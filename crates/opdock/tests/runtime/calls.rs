//! Calls to Rust closures: checks, errors, panics, and who may write to a tensor.

use crate::support::Witness;
use opdock::{Arg, Error, Function, Result, Tensor, TensorView, Value, error, registry};
use opdock_testkit::{assert_fails, is_own_process};
use std::sync::{Arc, Mutex};

fn add_one() -> Function {
    Function::new(|x: &[f32], y: &mut [f32]| y.iter_mut().zip(x).for_each(|(y, x)| *y = x + 1.0))
}

fn zeros() -> Tensor {
    Tensor::zeros::<f32>(&[4]).unwrap()
}

#[test]
fn arguments_are_counted_and_checked() -> Result<()> {
    registry::register("calls.repeat", |text: &str, times: u8| text.repeat(times.into()))?;
    let repeat = registry::get("calls.repeat")?;
    assert_eq!(repeat.call_as::<String>(&["ab".into(), Value::from(2)][..])?, "abab");
    assert_fails(repeat.call(("ab",)), &["calls.repeat: expected 2 arguments, got 1"]);
    assert_fails(repeat.call(("ab", 300)), &["argument 1: 300 does not fit in u8"]);
    assert_fails(repeat.call((1, 1)), &["argument 0: expected str, got int"]);
    let integers = Tensor::zeros::<i32>(&[4])?;
    assert_fails(add_one().call((&integers, &mut zeros())), &["float32", "int32"]);
    Ok(())
}

#[test]
fn a_panic_becomes_an_error() {
    let panics = Function::new(|index: usize| [1][index]);
    assert_fails(panics.call((1,)), &["panicked", "index out of bounds"]);
    assert_eq!(panics.call_as::<i32>((0,)).unwrap(), 1);
}

#[test]
fn a_panic_in_a_destructor_stops_at_the_abi() {
    struct Grumpy(Witness);
    impl Drop for Grumpy {
        fn drop(&mut self) {
            panic!("dropped while held: {}", self.0.is_held());
        }
    }
    let witness = Witness::default();
    let grumpy = Grumpy(witness.clone());
    drop(Function::new(move || size_of_val(&grumpy)));
    assert!(!witness.is_held());
}

#[test]
fn an_error_keeps_its_kind_and_cause_and_has_no_backtrace() {
    if is_own_process(&[("OPDOCK_BACKTRACE", "")]) {
        let fail = || Err::<(), _>(error!(KeyError, "no key").caused_by("no map".into()));
        let error = Function::new(fail).call(()).unwrap_err();
        assert_eq!(format!("{error:?}"), "KeyError: no key\ncaused by RuntimeError: no map");
    }
}

#[test]
fn a_backtrace_is_captured_on_request() {
    if is_own_process(&[("OPDOCK_BACKTRACE", "1")]) {
        let error = Error::from("failed");
        assert!(error.backtrace().contains("a_backtrace_is_captured_on_request"), "{error:?}");
        assert_eq!(error.to_string(), "failed");
    }
}

#[test]
fn a_caller_gets_its_own_copy_of_a_shared_error() {
    let cached = error!(KeyError, "cached");
    let shared = cached.clone();
    let raised = Function::new(move || Err::<(), _>(shared.clone())).call(()).unwrap_err();
    assert!(raised.as_object().is_unique());
    assert_eq!((raised.kind(), raised.message()), (cached.kind(), cached.message()));
}

#[test]
fn only_an_exclusive_borrow_is_written() -> Result<()> {
    let (x, mut y) = (zeros(), zeros());
    assert_fails(add_one().call((&x, &y)), &["argument 1", "`&mut`"]);
    assert_fails(add_one().call((&x, y.clone())), &["argument 1", "`&mut`"]);
    assert_fails(add_one().call((&x, &y.view())), &["argument 1", "`&mut`"]);
    assert_fails(add_one().call((y.clone(), &mut y)), &["argument 1", "shared"]);
    assert_fails(add_one().call((&x, &mut zeros().into_read_only())), &["read-only"]);
    let passes_on = Function::variadic(|call| add_one().call(call.args()));
    assert_fails(passes_on.call((&x, &mut y)), &["`&mut`"]);
    assert_eq!(y.as_slice::<f32>()?, [0.0; 4]);

    add_one().call((&x, &mut y.view_mut()?))?;
    assert_eq!(y.as_slice::<f32>()?, [1.0; 4]);
    Ok(())
}

#[test]
fn a_caller_in_c_cannot_alias_a_written_tensor() -> Result<()> {
    let whole = zeros();
    let part = |offset| whole.as_strided(&[2], &[1], offset).unwrap();
    // SAFETY: nothing else uses the tensor.
    unsafe {
        assert_fails(add_one().call_unchecked((&part(0), &part(1))), &["overlaps argument 0"]);
        assert_fails(add_one().call_unchecked((&whole, &zeros().into_read_only())), &["read-only"]);
        add_one().call_unchecked((&part(0), &part(2)))?;
    }
    assert_eq!(whole.as_slice::<f32>()?, [0.0, 0.0, 1.0, 1.0]);
    Ok(())
}

#[test]
fn a_prepared_argument_is_not_written_once_its_tensor_is_shared() -> Result<()> {
    let (x, mut y) = (zeros(), zeros());
    let arg = Arg::new(&mut y)?;
    let alias: Tensor = arg.value().get()?;
    assert_fails(add_one().call((&x, arg)), &["argument 1", "shared"]);
    drop(alias);

    let passed_on = Value::from(zeros());
    // SAFETY: nothing else uses the tensor yet.
    let arg = unsafe { Arg::writable(&passed_on) };
    let _alias = arg.value().clone();
    assert_fails(add_one().call((&x, arg)), &["argument 1", "shared"]);

    let kept = Arc::new(Mutex::new(None));
    let slot = kept.clone();
    let keep = Function::new(move |_: &Value, y: Tensor| *slot.lock().unwrap() = Some(y));
    let mut args = [Arg::new(&x)?, Arg::new(&mut y)?];
    keep.call(&mut args[..])?;
    assert_fails(add_one().call(&mut args[..]), &["argument 1", "shared"]);
    *kept.lock().unwrap() = None;
    add_one().call(&mut args[..]).map(drop)
}

#[test]
fn a_prepared_list_is_not_written_while_a_view_of_an_item_lives() -> Result<()> {
    let fill = Function::new(|all: Vec<&mut [f32]>| all.into_iter().for_each(|it| it.fill(1.0)));
    let mut tensors = [zeros()];
    let mut args = [Arg::new(&mut tensors)?];
    let view = args[0].value().get::<Vec<Tensor>>()?.remove(0).narrow(0, 0..1)?;
    assert_fails(fill.call(&mut args[..]), &["argument 0", "shared"]);
    assert_eq!(view.as_slice::<f32>()?, [0.0]);
    drop(view);
    fill.call(&mut args[..]).map(drop)
}

#[test]
fn a_borrowed_tensor_cannot_be_kept() -> Result<()> {
    let view = TensorView::from_slice(&[1.0f32], &[1])?;
    assert_fails(Function::new(|kept: Value| kept).call((&view,)), &["cannot be kept"]);
    assert_fails(Function::new(|kept: Tensor| kept).call((&view,)), &["expected Tensor"]);
    let clone = Function::new(|borrowed: &Value| borrowed.clone()).call((&view,))?;
    assert!(clone.as_tensor().is_none());
    Ok(())
}

#[test]
fn a_lookup_and_a_call_allocate_nothing() -> Result<()> {
    registry::register("calls.fill", |y: &mut [f32], with: f32, _: &str| y.fill(with))?;
    let mut y = zeros();
    let mut fill = |with| registry::get("calls.fill")?.call((&mut y, with, "short"));
    fill(1.0)?;
    let before = crate::allocations::count();
    fill(2.0)?;
    assert_eq!(crate::allocations::count(), before);
    assert_eq!(y.to_vec::<f32>()?, [2.0; 4]);
    assert!(crate::allocations::count() > before);
    Ok(())
}
