//! The tests that every backend must pass. They need a runtime, so call them from a host.
//!
//! From the shell, `opdock backends --test CONFIG` runs them.

mod kernels;
mod serving;

use crate::{Handle, Launch};
use opdock_core::{DType, Device, Result, Tensor, TensorRef, ensure, error, fail};

/// A test, which says what is wrong in its error.
pub type Case = fn(&Handle) -> Result<()>;

/// Each test, with what it shows.
pub const CASES: &[(&str, Case)] = &[
    ("it lists its own device", lists_its_device),
    ("new memory is aligned and full of zeros", allocates_zeros),
    ("tensors of every size come back unchanged", round_trips),
    ("copies keep to offsets and strides", copies_views),
    ("copies that do not fit are refused", refuses_bad_copies),
    ("running out of memory is a MemoryError", runs_out_of_memory),
    ("freed memory can be used again", reuses_memory),
    ("work on a stream keeps its order", orders_streams),
    ("strided tensors are copied on the device", serving::copies_strided_tensors),
    ("events order streams", serving::orders_by_events),
    ("transfers arrive", serving::transfers),
    ("graphs replay on new values", serving::replays_graphs),
    ("threads can share it", serves_threads),
    ("device code runs", runs_code),
    ("bad device code is an error", refuses_bad_code),
];

/// Runs every test. Fails with an `AssertionError` that has a line for each that failed.
///
/// If the backend loads code, it must serve its device, as one from the manager does.
pub fn run(backend: &Handle) -> Result<()> {
    let failure = |(name, case): &(&str, Case)| {
        case(backend).err().map(|error| format!("\n  {name}: {error}"))
    };
    let failures: String = CASES.iter().filter_map(failure).collect();
    ensure!(
        failures.is_empty(),
        AssertionError,
        "{} does not conform:{failures}",
        backend.device()
    );
    Ok(())
}

fn ramp(len: usize, start: usize) -> Result<Tensor> {
    Tensor::from_vec((start..start + len).map(|at| at as f32).collect(), &[len])
}

fn expect(backend: &Handle, actual: &TensorRef, expected: &TensorRef) -> Result<()> {
    let (copy, expected) = (backend.download(actual)?, expected.to_contiguous()?);
    let mut pairs = copy.as_bytes()?.iter().zip(expected.as_bytes()?);
    match pairs.position(|(actual, expected)| actual != expected) {
        Some(at) => fail!(AssertionError, "{actual:?} is wrong at byte {at}"),
        None => Ok(()),
    }
}

fn expect_error<T>(result: Result<T>, part: &str) -> Result<()> {
    let Err(error) = result else { fail!(AssertionError, "expected an error about {part:?}") };
    ensure!(error.message().contains(part), AssertionError, "{part:?} is not in: {error}");
    Ok(())
}

fn lists_its_device(backend: &Handle) -> Result<()> {
    ensure!(!backend.info()?.name.is_empty(), AssertionError, "the device has no name");
    Ok(())
}

fn allocates_zeros(backend: &Handle) -> Result<()> {
    for len in [1, 1000, 100_000] {
        drop(backend.upload(&*ramp(len, 1)?)?);
        let new = backend.zeros(DType::F32, &[len])?;
        let aligned = !new.device().has_addresses() || new.data_ptr().addr().is_multiple_of(64);
        ensure!(aligned, AssertionError, "{new:?} is not aligned to 64 bytes");
        expect(backend, &new, &*Tensor::zeros::<f32>(&[len])?)?;
    }
    Ok(())
}

fn round_trips(backend: &Handle) -> Result<()> {
    let shapes: [&[usize]; 5] = [&[], &[0], &[3], &[7, 0, 2], &[257, 129]];
    for (dtype, shape) in [DType::U8, DType::F16, DType::F64]
        .into_iter()
        .flat_map(|dtype| shapes.map(|shape| (dtype, shape)))
    {
        let mut host = Tensor::zeros_of(dtype, shape)?;
        host.as_mut_bytes()?.iter_mut().zip((1..=251).cycle()).for_each(|(to, byte)| *to = byte);
        let first = backend.upload(&host)?;
        expect(backend, &first, &host)?;
        expect(backend, &*backend.upload(&first)?, &host)?;
    }
    Ok(())
}

fn copies_views(backend: &Handle) -> Result<()> {
    let host = ramp(12, 0)?;
    let transposed = host.as_strided(&[4, 3], &[1, 4], 0)?;
    expect(backend, &*backend.upload(&transposed)?, &transposed)?;
    let tail = |tensor: &Tensor| tensor.as_strided(&[7], &[1], 5);
    let (on_device, expected) = (tail(&backend.upload(&host)?)?, ramp(7, 5)?);
    expect(backend, &on_device, &expected)?;
    expect(backend, &*backend.upload(&on_device)?, &expected)?;
    expect(backend, &*backend.upload(&*tail(&host)?)?, &expected)
}

fn refuses_bad_copies(backend: &Handle) -> Result<()> {
    let mut target = backend.zeros(DType::F32, &[4])?;
    expect_error(backend.copy(&*ramp(5, 0)?, &mut target.view_mut()?), "float32[5]")?;
    let other = Device::new(Device::opencl(0).kind(), 4096);
    // SAFETY: the tensor has no elements.
    let foreign =
        unsafe { Tensor::from_raw_parts(std::ptr::null_mut(), &[0], None, DType::F32, other, ()) }?;
    expect_error(backend.download(&foreign), "wrong device")
}

fn runs_out_of_memory(backend: &Handle) -> Result<()> {
    let error = backend.zeros(DType::U8, &[1 << 60]).err();
    let error = error.ok_or_else(|| error!(AssertionError, "it claims to have an exbibyte"))?;
    ensure!(error.kind() == "MemoryError", AssertionError, "got a {}: {error}", error.kind());
    allocates_zeros(backend)
}

/// A device with up to 128 MiB runs out if it frees nothing.
fn reuses_memory(backend: &Handle) -> Result<()> {
    let memory = backend.info()?.get::<usize>("memory_bytes").unwrap_or(usize::MAX);
    (0..17).try_for_each(|_| backend.zeros(DType::U8, &[(memory / 4).min(8 << 20)]).map(drop))
}

fn orders_streams(backend: &Handle) -> Result<()> {
    let (host, before) = (ramp(50_000, 0)?, backend.device().current_stream());
    let stream = backend.stream()?;
    let last = stream.scope(|| {
        (0..8).try_fold(backend.upload(&host)?, |previous, _| backend.upload(&previous))
    })?;
    stream.synchronize()?;
    let restored = backend.device().current_stream() == before;
    ensure!(restored, AssertionError, "the current stream has changed");
    expect(backend, &last, &host)
}

fn serves_threads(backend: &Handle) -> Result<()> {
    let work = |start| {
        let host = ramp(1000, start)?;
        let once = || expect(backend, &*backend.upload(&host)?, &host);
        (0..10).try_for_each(|_| once().and(backend.stream()?.scope(|| backend.scope(once))))
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..4).map(|start| scope.spawn(move || work(start))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().map_err(|_| "a thread panicked")?)
    })
}

fn runs_code(backend: &Handle) -> Result<()> {
    for code in backend.code_formats().iter().filter_map(|format| kernels::add(format)) {
        let values = backend.upload(&*ramp(1000, 0)?)?;
        let args = [(&values).into(), 2.0_f32.into(), 1000_u32.into()];
        // SAFETY: the arguments are the kernel's, and it stays within 1000 elements.
        let add = |name| unsafe { code.launch(backend.device(), name, Launch::new(32, 32), &args) };
        add("add")?;
        backend.synchronize()?;
        backend.stream()?.scope(|| add("add").and_then(|()| add("add")))?;
        expect(backend, &values, &*ramp(1000, 6)?)?;
        expect_error(add("subtract"), "no kernel `subtract`")?;
    }
    Ok(())
}

fn refuses_bad_code(backend: &Handle) -> Result<()> {
    let formats = backend.code_formats().iter().map(String::as_str);
    for code in formats.filter_map(kernels::broken) {
        // SAFETY: the code is text that does not compile.
        let result = unsafe { code.launch(backend.device(), "add", Launch::new(1, 1), &[]) };
        expect_error(result, kernels::UNDEFINED)?;
    }
    Ok(())
}
