//! Ways in which safe Rust might cause undefined behaviour, each of which must be refused.

use crate::support::{global, load, relay};
use opdock::ops::{Declaration, Op};
use opdock::plugins::InstallOptions;
use opdock::registry::{self, Global};
use opdock::{Function, List, Object, Result, Tensor, Value};
use opdock_testkit::{assert_fails, rust_plugin, scratch};

const WAYS: [&str; 3] = ["as_it_is", "described_again", "on_another_thread"];

fn fill() -> Function {
    Function::new(|y: &mut [f32]| y.fill(7.0))
}

fn zeros() -> Tensor {
    Tensor::zeros::<f32>(&[4]).unwrap()
}

#[test]
fn a_callback_behind_c_writes_only_what_was_passed_as_mut() -> Result<()> {
    let declared = Declaration::new("fill(mut y: float32[N]) -> ()")?.kernel("cpu", fill())?;
    let op = Function::from(Op::new("soundness", "1.0.0", declared)?);
    for (way, callback) in WAYS.into_iter().flat_map(|way| [(way, fill()), (way, op.clone())]) {
        let (relay, mut y) = (relay(way), zeros());
        assert_fails(relay.call((&callback, &y)), &["`&mut`"]);
        assert_fails(relay.call((&callback, &y.view())), &["`&mut`"]);
        assert_eq!(y.as_slice::<f32>()?, [0.0; 4]);
        relay.call((&callback, &zeros(), &mut y))?;
        assert_eq!(y.as_slice::<f32>()?, [7.0; 4]);
    }
    Ok(())
}

#[test]
fn a_tensor_inside_a_container_is_not_written() {
    let y = zeros();
    assert_fails(relay("first_item").call((fill(), [y.clone()])), &["`&mut`"]);
    assert_fails(relay("first_item").call((fill(), List::from_iter([y]))), &["`&mut`"]);
}

#[test]
fn a_plugin_behind_c_sees_what_the_host_has_lent() -> Result<()> {
    let clear = load(rust_plugin("showcase"))?.function("clear")?;
    let mut y = Tensor::from_vec(vec![1.0f32], &[1])?;
    assert_fails(relay("as_it_is").call((&clear, &y)), &["`&mut`"]);
    relay("as_it_is").call((&clear, &mut y))?;
    assert_eq!(y.as_slice::<f32>()?, [0.0]);
    Ok(())
}

#[cfg(feature = "ndarray")]
#[test]
fn columns_may_be_written_while_those_beside_them_are_lent() -> Result<()> {
    use opdock::{TensorView, TensorViewMut};
    let mut matrix = ndarray::Array2::<f32>::zeros((2, 3));
    let (left, right) = matrix.view_mut().split_at(ndarray::Axis(1), 1);
    let (left, mut right) = (TensorView::try_from(left.view())?, TensorViewMut::try_from(right)?);
    let fill = Function::new(|mut y: TensorViewMut<'_, f32>| y.iter_mut().for_each(|y| *y = 7.0));
    relay("as_it_is").call((&fill, &left, &mut right))?;
    assert_fails(relay("as_it_is").call((&fill, &mut right, &left)), &["`&mut`"]);
    assert_eq!(matrix, ndarray::array![[0.0, 7.0, 7.0], [0.0, 7.0, 7.0]]);
    Ok(())
}

#[test]
fn a_function_that_unsafe_code_trusts_cannot_be_supplied_replaced_or_removed() {
    for name in ["opdock.load_code.cpu", "ffi.ModuleGetFunction", "opdock.ModuleGetKindAddress"] {
        assert_fails(registry::register(name, fill), &[name, "is reserved"]);
        assert_fails(Global::new(name, fill).replace(), &["is reserved"]);
        assert_fails(registry::remove(name), &["is reserved"]);
        assert_fails(global::<bool>("ffi.FunctionRemoveGlobal", (name,)), &["is reserved"]);
    }
}

#[test]
fn a_container_does_not_keep_a_borrowed_tensor() {
    let y = zeros();
    for name in ["ffi.Array", "ffi.List", "ffi.Map", "ffi.Dict"] {
        assert_fails(global::<Value>(name, (0, &y.view())), &["cannot be kept"]);
    }
}

#[test]
fn an_object_is_read_only_by_the_build_that_made_it() -> Result<()> {
    let folder = scratch();
    let (path, mut file) =
        (folder.path().join("model.so"), std::fs::read(rust_plugin("reloaded"))?);
    std::fs::write(&path, &file)?;
    // SAFETY: this is the tests' own plugin.
    let plugin = unsafe { InstallOptions::new().name("model").reloadable(true).install(&path) }?;
    let (make, describe) = (plugin.function("model")?, plugin.function("describe")?);
    let mut kept: Object = make.call(())?.get()?;
    let first_describe = describe.current()?;

    let stamp = file.windows(16).position(|bytes| bytes == b"reloaded build 1").unwrap();
    file[stamp + 15] = b'2';
    std::fs::write(&path, &file)?;
    // SAFETY: the new build is the tests' own plugin, with one character of a string changed.
    unsafe { plugin.reload() }?;

    assert_fails(describe.call((&kept,)), &["`reloaded.Model` was made by another build"]);
    assert_fails(kept.call_method("depth", ()), &["another build"]);
    assert_eq!(first_describe.call_as::<String>((&kept,))?, "layers of [8]");
    assert_eq!(describe.call((make.call(())?,))?.get::<String>()?, "layers of [8]");
    // Its fields go through the code of its own build.
    kept.set_field("name", "renamed")?;
    assert_eq!(kept.field("name")?.get::<String>()?, "renamed");
    assert_eq!(kept.field("maker")?.get::<i64>()?, 1);
    assert_eq!(make.call(())?.get::<Object>()?.field("maker")?.get::<i64>()?, 2);
    Ok(())
}
