//! The optional parts of the interface. A backend that lacks one must still give the right values.

use super::{expect, ramp};
use crate::{Handle, strided};
use opdock_core::{DType, Result, Tensor, TensorViewMut, ensure};

pub(super) fn copies_strided_tensors(backend: &Handle) -> Result<()> {
    if !backend.device().is_cpu() && !strided::is_supported(backend) {
        return Ok(());
    }
    let layouts: [(&[usize], &[isize], usize); 4] = [
        (&[5, 7], &[1, 5], 0),
        (&[3, 2, 4], &[20, 9, 1], 3),
        (&[70], &[-1], 69),
        (&[2, 1, 9], &[36, 0, 4], 1),
    ];
    for dtype in [DType::U8, DType::F16, DType::F32, DType::COMPLEX128] {
        let mut host = Tensor::zeros_of(dtype, &[70])?;
        host.as_mut_bytes()?.iter_mut().zip((1..=251).cycle()).for_each(|(to, byte)| *to = byte);
        let repeated = |tensor: &Tensor| tensor.as_strided(&[3, 4], &[0, 2], 1);
        expect(backend, &*repeated(&backend.upload(&host)?)?, &*repeated(&host)?)?;
        for (shape, strides, offset) in layouts {
            let view = |tensor: &Tensor| tensor.as_strided(shape, strides, offset);
            expect(backend, &*view(&backend.upload(&host)?)?, &*view(&host)?)?;

            // Writing a view leaves the elements between its own.
            let (whole, expected) = (backend.zeros(dtype, &[70])?, Tensor::zeros_of(dtype, &[70])?);
            let (source, target, on_host) = (view(&host)?, view(&whole)?, view(&expected)?);
            // SAFETY: nothing else is using the two that are written.
            unsafe {
                backend.copy(&source, &mut TensorViewMut::from_ref(&target)?)?;
                TensorViewMut::from_ref(&on_host)?.copy_from(&source)?;
            }
            expect(backend, &whole, &expected)?;
        }
    }
    let floats = |values: [f32; 3]| backend.upload(&*Tensor::from_vec(values.into(), &[3])?);
    let mut target = floats([7.0, 1.0, 9.0])?;
    backend.write_changes(
        &*floats([1.0; 3])?,
        &*floats([1.0, 2.0, 1.0])?,
        &mut target.view_mut()?,
    )?;
    expect(backend, &target, &*Tensor::from_vec(vec![7.0_f32, 2.0, 9.0], &[3])?)
}

pub(super) fn orders_by_events(backend: &Handle) -> Result<()> {
    let (host, stream) = (ramp(50_000, 0)?, backend.stream()?);
    let first = backend.upload(&*backend.upload(&host)?)?;
    let (second, copied) = stream.spawn(|| backend.upload(&first))?;
    copied.wait()?;
    expect(backend, &second, &host)?;
    copied.synchronize()?;
    ensure!(copied.is_done()?, AssertionError, "an event is not done after a wait for it");
    Ok(())
}

pub(super) fn transfers(backend: &Handle) -> Result<()> {
    let (values, mut host) = (ramp(50_000, 1)?, backend.pinned(DType::F32, &[50_000])?);
    expect(backend, &host, &*Tensor::zeros::<f32>(&[50_000])?)?;
    host.view_mut()?.copy_from(&values)?;
    let mut there = backend.empty(DType::F32, &[50_000])?;
    let upload = backend.start_upload(host, &mut there.view_mut()?)?;
    let download = backend.start_download(&there, backend.pinned(DType::F32, &[50_000])?)?;
    expect(backend, &*download.finish()?, &values)?;
    upload.finish().map(drop)
}

pub(super) fn replays_graphs(backend: &Handle) -> Result<()> {
    let mut source = backend.upload(&*ramp(100, 0)?)?;
    let (copy, graph) = match backend.capture(|| backend.upload(&*backend.upload(&source)?)) {
        Err(error) if error.kind() == "NotImplementedError" => return Ok(()),
        captured => captured?,
    };
    for start in [1, 2] {
        backend.copy(&*ramp(100, start)?, &mut source.view_mut()?)?;
        let bystander = backend.upload(&*ramp(100, 7)?)?;
        graph.replay()?;
        expect(backend, &copy, &*ramp(100, start)?)?;
        expect(backend, &bystander, &*ramp(100, 7)?)?;
    }
    Ok(())
}
