//! The mock, and what another library in the process would do with it.

use opdock::backends::{self, Code, Launch, OpenBackend};
use opdock::ops::{Declaration, Op};
use opdock::{Device, Function, Result, StreamGuard, Tensor, TensorRef, TensorView, TensorViewMut};
use opdock_testkit::{cached_plugin, is_own_process, repo};
use std::ffi::{CStr, CString, c_char, c_long, c_void};
use std::sync::LazyLock;

/// `add(values, amount, count)`.
pub const ADD_PTX: &str = include_str!("../../../../crates/opdock-backend/src/conformance/add.ptx");
pub static ADD: Code = Code::new("ptx", ADD_PTX.as_bytes());

/// The system's loader knows the mock by the driver's name from now on.
static DRIVER: LazyLock<libloading::Library> = LazyLock::new(|| {
    let header = repo("tests/fixtures/cuda/ptx.h");
    let flags = ["-O1", "-Wl,-soname,libcuda.so.1", "-include", header.to_str().unwrap()];
    // SAFETY: the mock is this project's.
    unsafe { libloading::Library::new(cached_plugin("tests/fixtures/cuda/driver.cc", &flags)) }
        .unwrap()
});

/// Gives a backend in a process of the test's own, and `None` once that process has passed.
#[track_caller]
pub fn alone(config: &str, variables: &[(&str, &str)]) -> Option<OpenBackend> {
    LazyLock::force(&DRIVER);
    is_own_process(variables).then(|| {
        backends::register("cuda", opdock_cuda_backend::Cuda::new).unwrap();
        // SAFETY: a registered backend loads no file.
        unsafe { backends::create(config) }.unwrap()
    })
}

/// Calls a function of the driver whose arguments are all integers or pointers.
pub fn call(name: &str, args: &[usize]) -> i32 {
    let arg = |at| args.get(at).copied().unwrap_or(0);
    // SAFETY: on Linux, a function ignores the registers of arguments that it does not have.
    unsafe { DRIVER.get::<extern "C" fn(usize, usize, usize, usize) -> i32>(name.as_bytes()) }
        .unwrap()(arg(0), arg(1), arg(2), arg(3))
}

/// The same, with device 0's context current. It must succeed.
#[track_caller]
pub fn in_context(name: &str, args: &[usize]) {
    let statuses = [
        call("cuCtxPushCurrent_v2", &[100]),
        call(name, args),
        call("cuCtxPopCurrent_v2", &[place(&mut 0)]),
    ];
    assert_eq!(statuses, [0; 3], "{name}");
}

pub fn place(result: &mut usize) -> usize {
    std::ptr::from_mut(result).expose_provenance()
}

/// See `mock_count`.
pub fn count(what: &str) -> c_long {
    // SAFETY: `driver.cc` defines `long mock_count(const char*)`.
    let ask = unsafe { DRIVER.get::<extern "C" fn(*const c_char) -> c_long>(b"mock_count") };
    ask.unwrap()(CString::new(what).unwrap().as_ptr())
}

/// Its six sizes, its shared bytes, its stream and its device.
pub fn last_launch() -> String {
    // SAFETY: `mock_last_launch` takes nothing, and its C string lasts until the next launch.
    unsafe {
        CStr::from_ptr(
            DRIVER.get::<extern "C" fn() -> *const c_char>(b"mock_last_launch").unwrap()(),
        )
    }
    .to_string_lossy()
    .into()
}

/// Another library's stream on device 0, which does not wait for the legacy one.
pub struct Foreign(pub usize);

impl Foreign {
    pub fn new() -> Self {
        let mut stream = 0;
        in_context("cuStreamCreate", &[place(&mut stream), 1]);
        Self(stream)
    }

    pub fn current<T>(&self, body: impl FnOnce() -> T) -> T {
        // SAFETY: the stream outlives the guard.
        let _current = unsafe { StreamGuard::new(Device::cuda(0), self.0 as *mut c_void) }.unwrap();
        body()
    }

    pub fn synchronize(&self) {
        in_context("cuStreamSynchronize", &[self.0]);
    }

    /// Captures in the mode that limits every thread, as PyTorch does, and gives what replays it.
    pub fn capture(&self, body: impl FnOnce()) -> Box<dyn Fn() + '_> {
        let (mut graph, mut executable) = (0, 0);
        in_context("cuStreamBeginCapture_v2", &[self.0, 0]);
        self.current(body);
        in_context("cuStreamEndCapture", &[self.0, place(&mut graph)]);
        in_context("cuGraphInstantiateWithFlags", &[place(&mut executable), graph]);
        Box::new(move || {
            in_context("cuGraphLaunch", &[executable, self.0]);
            self.synchronize();
        })
    }
}

impl Drop for Foreign {
    fn drop(&mut self) {
        in_context("cuStreamDestroy_v2", &[self.0]);
    }
}

pub fn within(stream: &backends::Stream, body: impl FnOnce()) {
    let body = || {
        body();
        Ok(())
    };
    stream.scope(body).unwrap();
}

pub fn add_by(code: &Code, values: &TensorRef, amount: f32) -> Result<()> {
    let args = [values.into(), amount.into(), (values.len() as u32).into()];
    // SAFETY: these are the kernel's parameters, and the tests let it write their tensors.
    unsafe {
        code.launch(values.device(), "add", Launch::new(values.len().div_ceil(32), 32), &args)
    }
}

pub fn add(values: &TensorRef, amount: f32) {
    add_by(&ADD, values, amount).unwrap();
}

pub fn filled(backend: &OpenBackend, value: f32) -> Tensor {
    backend.upload(&Tensor::from_vec(vec![value; 4], &[4]).unwrap()).unwrap()
}

pub fn values(backend: &OpenBackend, tensor: &TensorRef) -> Vec<f32> {
    backend.download(tensor).unwrap().to_vec().unwrap()
}

pub fn op(declared: Result<Declaration<Function>>, kernel: Function) -> Op {
    Op::new("test", "1.0.0", declared.unwrap().kernel("cuda", kernel).unwrap()).unwrap()
}

/// `y = x + 1`, by way of its workspace.
pub fn plus_one() -> Op {
    let kernel =
        Function::new(|x: TensorView<'_>, y: TensorViewMut<'_>, workspace: TensorViewMut<'_>| {
            let stream = x.device().current_stream().addr();
            let copy = |from: &TensorRef, to: &TensorRef| {
                in_context(
                    "cuMemcpyDtoDAsync_v2",
                    &[to.data_ptr().addr(), from.data_ptr().addr(), x.byte_len(), stream],
                )
            };
            copy(&x, &workspace);
            copy(&workspace, &y);
            add_by(&ADD, &y, 1.0)
        });
    let mut declared =
        Declaration::new("plus_one(x: float32[N, ...]) -> (y: float32[N, ...])").unwrap();
    declared.workspace = Some("4 * N".to_owned());
    op(Ok(declared), kernel)
}
