//! The checker, as a plugin's own tests call it.

#![cfg(target_os = "linux")]

use opdock::{Tensor, Value};
use opdock_check::{Cases, Options, Reference, Report};
use opdock_testkit::{assert_fails, cached_plugin, scratch};

fn check(op: &str, options: Options) -> opdock::Result<Report> {
    // SAFETY: the plugin's faults are not hostile.
    unsafe { options.open(cached_plugin("tests/fixtures/ops/faulty.c", &[])) }?.check(op)
}

fn power(exponent: i32) -> Reference {
    Reference::new().function("sound", move |inputs| {
        let x: Tensor = inputs[0].get()?;
        let y = x.as_slice::<f32>()?.iter().map(|x| x.powi(exponent)).collect();
        Ok(vec![Tensor::from_vec(y, x.shape())?.into()])
    })
}

#[test]
fn a_reference_in_rust_decides_and_a_saved_case_repeats_the_fault() {
    assert!(check("sound", Options::new().reference(power(2))).unwrap().has_passed());
    let folder = scratch();
    let wrong = Options::new().reference(power(3)).save_in(folder.path());
    let fault = check("faulty.sound", wrong.clone()).unwrap().fault.unwrap();
    assert_eq!(fault.kind, "wrong result");
    assert!(
        fault.detail.contains("with x=float32[1] (") && fault.command.is_none(),
        "{}",
        fault.detail
    );
    let again = check("sound", wrong.cases(Cases::open(fault.case.unwrap()).unwrap())).unwrap();
    assert_eq!(again.fault.unwrap().detail, fault.detail);
}

#[test]
fn cases_take_the_place_of_made_up_inputs() {
    let x = |len| Value::from(Tensor::zeros::<f32>(&[len]).unwrap());
    let with = |inputs: Value| Options::new().cases(Cases::new().case("overruns", inputs));
    assert!(check("overruns", with((x(8),).into())).unwrap().has_passed());
    assert_eq!(check("overruns", with(x(7))).unwrap().fault.unwrap().kind, "out-of-bounds write");
    assert_fails(
        check("overruns", with((3,).into())),
        &["case 1 of `overruns`", "must be a tensor"],
    );
}
