//! A library that TVM compiled never sees a misaligned tensor.

use ndarray::{ArrayViewMut1, s};
use opdock::{DType, Device, Module, Result, Tensor, TensorView, TensorViewMut};
use opdock_testkit::{assert_fails, cached_plugin};

fn load(flags: &[&str]) -> Result<Module> {
    // SAFETY: this is the tests' own plugin.
    let module = unsafe { Module::load(cached_plugin("tests/fixtures/aligned.c", flags)) }?;
    // The library's context slot keeps the header of each module that it has had.
    std::mem::forget(module.clone());
    Ok(module)
}

fn counting() -> Result<Tensor> {
    Tensor::from_vec(vec![0.0f32, 1.0, 2.0, 3.0, 4.0, 5.0], &[6])
}

#[test]
fn misaligned_tensors_are_read_and_written_through_copies() -> Result<()> {
    load(&["-DOPDOCK_SYSTEM_LIB=\"aligned_\""])?;
    for add_one in [
        load(&[])?.function("add_one")?,
        Module::system_lib("aligned_")?.function("add_one")?,
        Module::system_lib("")?.function("aligned_add_one")?,
    ] {
        let (x, mut y) = (counting()?.as_strided(&[3], &[-1], 5)?, counting()?);
        let odd = ArrayViewMut1::from(y.as_mut_slice::<f32>()?).slice_move(s![1..;2]);
        add_one.call((&x, &mut TensorViewMut::try_from(odd)?))?;
        assert_eq!(y.as_slice::<f32>()?, [0.0, 6.0, 2.0, 5.0, 4.0, 4.0]);
    }
    Ok(())
}

#[test]
fn a_write_is_kept_when_arguments_overlap() -> Result<()> {
    let (add_one, all) = (load(&[])?.function("add_one")?, counting()?);
    let (head, tail) = (all.as_strided(&[3], &[1], 0)?, all.as_strided(&[3], &[1], 1)?);
    // SAFETY: nothing else uses the tensor.
    let result = unsafe {
        add_one.call_unchecked((&tail, &head))?;
        add_one.call_unchecked((&tail, &tail))?
    };
    assert_eq!(all.as_slice::<f32>()?, [2.0, 4.0, 5.0, 4.0, 4.0, 5.0]);
    assert_eq!(result.as_object(), Some(tail.as_object()));
    Ok(())
}

#[test]
fn only_a_misaligned_tensor_for_such_a_library_is_copied() -> Result<()> {
    let all = counting()?;
    let tail = all.as_strided(&[3], &[1], 1)?;
    let is_copied = |module: Module, tensor: &Tensor| -> Result<bool> {
        Ok(module.function("address")?.call_as::<usize>((tensor,))? != tensor.data_ptr().addr())
    };
    assert!(is_copied(load(&[])?, &tail)?);
    assert!(!is_copied(load(&[])?, &all)?);
    assert!(!is_copied(load(&["-DNO_SLOT"])?, &tail)?);
    Ok(())
}

#[test]
fn what_a_copy_cannot_stand_for_is_refused() -> Result<()> {
    let (module, all) = (load(&[])?, counting()?);
    let (add_one, tail) = (module.function("add_one")?, all.as_strided(&[3], &[1], 1)?);
    let shared = TensorView::from_slice(&all.as_slice::<f32>()?[1..4], &[3])?;
    assert_fails(
        add_one.call((&counting()?.as_strided(&[3], &[1], 2)?, &shared)),
        &["argument 1", "`&mut`"],
    );
    assert_eq!(tail.as_slice::<f32>()?, [1.0, 2.0, 3.0]);
    assert_fails(module.function("keep")?.call((&tail,)), &["keeps it", "64 bytes"]);

    let gpu: Device = "cuda:0".parse()?;
    // SAFETY: nothing reads the elements.
    let on_gpu =
        unsafe { Tensor::from_raw_parts(tail.data_ptr(), &[3], None, DType::F32, gpu, ()) }?;
    assert_fails(module.function("address")?.call((&on_gpu,)), &["16 bytes", "pass a copy"]);
    Ok(())
}
