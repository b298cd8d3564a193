//! The host's side of the interface: checked, safe use of a backend in any language.

use crate::fork::Unforked;
use crate::table::{constructor, unsafe_function};
use crate::{Backend, DeviceInfo, INTERFACE_VERSION};
use opdock_core::internal::listing;
use opdock_core::{Args, Bytes, Context, DType, Device, FromValue, Function, Map, Result, Value};
use opdock_core::{StreamGuard, Tensor, TensorRef, TensorViewMut, ensure, error};
use std::ffi::c_void;
use std::sync::Arc;

/// A backend that drives one device. Clones share it, and its tensors keep it alive.
#[derive(Clone, Debug)]
pub struct Handle {
    methods: Arc<Unforked<Methods>>,
    code_formats: Arc<[String]>,
}

#[derive(Debug)]
struct Methods {
    devices: Function,
    allocate: Function,
    free: Function,
    copy: Function,
    synchronize: Option<Function>,
    create_stream: Option<Function>,
    destroy_stream: Option<Function>,
    accepts: Option<Function>,
    enter: Option<Function>,
    leave: Option<Function>,
    load_code: Option<Function>,
}

fn entry<T: FromValue>(table: &Map, key: &str) -> Result<T> {
    let value = table.get(key)?.cloned().unwrap_or(Value::NONE);
    value.get().context(|| format!("the backend's entry `{key}`"))
}

/// Calls a method that the backend may have left out.
///
/// # Safety
/// The method's contract is met.
unsafe fn optional(method: &Option<Function>, args: impl Args) -> Result<Value> {
    // SAFETY: the caller's promise.
    method.as_ref().map_or(Ok(Value::NONE), |method| unsafe { method.call_unchecked(args) })
}

/// Device memory, and the backend that frees it.
struct Allocation(Handle, *mut c_void, usize);

// SAFETY: any thread may call a backend.
unsafe impl Send for Allocation {}

impl Drop for Allocation {
    fn drop(&mut self) {
        if let Ok(methods) = self.0.methods.get() {
            // SAFETY: the memory came from this backend, and its tensor has gone.
            _ = unsafe { methods.free.call_unchecked((self.1, self.2)) };
        }
    }
}

/// Leaves the backend, even after a panic.
struct Entered<'a>(&'a Handle);

impl Drop for Entered<'_> {
    fn drop(&mut self) {
        if let Ok(methods) = self.0.methods.get() {
            // SAFETY: this thread has entered, and scopes end in reverse order.
            _ = unsafe { optional(&methods.leave, ()) };
        }
    }
}

impl Handle {
    /// Creates a backend that is written in Rust, and reaches it through the ABI like any other.
    pub fn new<B: Backend>(
        create: impl Fn(&str) -> Result<B> + Send + Sync + 'static,
        options: &str,
    ) -> Result<Self> {
        // SAFETY: the contract of `Backend`.
        unsafe { Self::create(&constructor(create), options) }
    }

    /// Calls a constructor in its ABI form, and checks the table that it returns.
    ///
    /// # Safety
    /// The functions in that table keep to the contract of [`Backend`].
    pub unsafe fn create(constructor: &Function, options: &str) -> Result<Self> {
        let table: Map = constructor.call_as((options,))?;
        let version: i64 = entry(&table, "version")?;
        ensure!(
            version <= INTERFACE_VERSION,
            RuntimeError,
            "it needs version {version} of the backend interface, but this program has version \
             {INTERFACE_VERSION}; update opdock, or use an older build of the backend"
        );
        ensure!(version >= 1, ValueError, "the backend interface has no version {version}");
        let device = entry(&table, "device")?;
        let code_formats: Option<Vec<String>> = entry(&table, "code_formats")?;
        let methods = Methods {
            devices: entry(&table, "devices")?,
            allocate: entry(&table, "allocate")?,
            free: entry(&table, "free")?,
            copy: entry(&table, "copy")?,
            synchronize: entry(&table, "synchronize")?,
            create_stream: entry(&table, "create_stream")?,
            destroy_stream: entry(&table, "destroy_stream")?,
            accepts: entry(&table, "accepts")?,
            enter: entry(&table, "enter")?,
            leave: entry(&table, "leave")?,
            load_code: entry(&table, "load_code")?,
        };
        let methods = Arc::new(Unforked::new(device, methods)?);
        Ok(Self { methods, code_formats: code_formats.unwrap_or_default().into() })
    }

    /// The device that it drives.
    pub fn device(&self) -> Device {
        self.methods.device
    }

    /// Every device that a backend of this name could drive.
    pub fn devices(&self) -> Result<Vec<DeviceInfo>> {
        // SAFETY: the method has no contract.
        unsafe { self.methods.get()?.devices.call_unchecked(()) }?.get()
    }

    /// The properties of the device that it drives.
    pub fn info(&self) -> Result<DeviceInfo> {
        let own = self.devices()?.into_iter().find(|info| info.device == self.device());
        own.ok_or_else(|| error!(RuntimeError, "the backend does not list {}", self.device()))
    }

    /// A tensor of zeros on the device.
    pub fn zeros(&self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let what = || format!("cannot allocate {dtype}{shape:?} on {}", self.device());
        let len = shape.iter().try_fold(1_usize, |len, dim| len.checked_mul(*dim));
        let bytes = len.and_then(|len| dtype.bytes_for(len));
        // An empty tensor gets memory too, as on some devices null is no valid handle.
        let bytes = bytes.ok_or_else(|| error!(MemoryError, "{}: it is too large", what()))?.max(1);
        // SAFETY: the size is not zero.
        let data: *mut c_void = unsafe { self.methods.get()?.allocate.call_unchecked((bytes,)) }
            .and_then(|data| data.get())
            .context(what)?;
        ensure!(!data.is_null(), MemoryError, "{}: out of memory", what());
        let owner = Allocation(self.clone(), data, bytes);
        // SAFETY: the memory is new, initialised, and large enough.
        unsafe { Tensor::from_raw_parts(data, shape, None, dtype, self.device(), owner) }
    }

    /// Copies between main memory and the device, or within either, in the current stream's order.
    /// A tensor on the device must be contiguous.
    pub fn copy(&self, from: &TensorRef, to: &mut TensorViewMut<'_>) -> Result<()> {
        let alike = from.dtype() == to.dtype() && from.shape() == to.shape();
        ensure!(alike, ValueError, "cannot copy {from:?} into {to:?}");
        // The target may be a Rust slice of bools, and `copy_from` checks each byte for that.
        if to.device().is_cpu() && to.dtype() == DType::BOOL {
            return to.copy_from(&*self.download(from)?);
        }
        self.copy_bytes(from, to)
    }

    /// Like [`Handle::copy`], for tensors that are known to be alike.
    fn copy_bytes(&self, from: &TensorRef, to: &mut TensorViewMut<'_>) -> Result<()> {
        let sides: [&TensorRef; 2] = [from, to];
        for tensor in sides.into_iter().filter(|tensor| !tensor.device().is_cpu()) {
            ensure!(
                tensor.device() == self.device(),
                ValueError,
                "{tensor:?} is on the wrong device: this backend drives {}",
                self.device()
            );
            ensure!(tensor.is_contiguous(), ValueError, "cannot copy the strided {tensor:?}");
        }
        if from.is_empty() {
            Ok(())
        } else if sides.iter().all(|tensor| tensor.device().is_cpu()) && !self.device().is_cpu() {
            to.copy_from(from)
        } else if !from.is_contiguous() {
            self.copy_bytes(&*from.to_contiguous()?, to)
        } else if !to.is_contiguous() {
            to.copy_from(&*self.download(from)?)
        } else {
            // SAFETY: the checks above, and an exclusive view overlaps no shared one.
            unsafe { self.methods.get()?.copy.call_unchecked((from, &*to)) }.map(drop)
        }
    }

    /// A copy of a tensor, on the device.
    pub fn upload(&self, tensor: &TensorRef) -> Result<Tensor> {
        let mut copy = self.zeros(tensor.dtype(), tensor.shape())?;
        self.copy_bytes(tensor, &mut copy.view_mut()?)?;
        Ok(copy)
    }

    /// A copy of a tensor, in main memory.
    pub fn download(&self, tensor: &TensorRef) -> Result<Tensor> {
        let mut copy = Tensor::zeros_of(tensor.dtype(), tensor.shape())?;
        self.copy_bytes(tensor, &mut copy.view_mut()?)?;
        Ok(copy)
    }

    /// Waits for the work on this thread's current stream.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the method has no contract.
        unsafe { optional(&self.methods.get()?.synchronize, ()) }.map(drop)
    }

    /// A new stream. On a backend that has none, it stands for the default stream.
    pub fn stream(&self) -> Result<Stream> {
        // SAFETY: the method has no contract.
        let raw = unsafe { optional(&self.methods.get()?.create_stream, ()) }?.get()?;
        Ok(Stream { backend: self.clone(), raw })
    }

    /// Whether the backend is willing to run the op of this name.
    pub fn accepts(&self, op: &str) -> Result<bool> {
        // SAFETY: the method has no contract.
        let answer: Option<bool> =
            unsafe { optional(&self.methods.get()?.accepts, (op,)) }?.get()?;
        Ok(answer.unwrap_or(true))
    }

    /// Runs `body` with the backend's settings in force on this thread, such as a limit on threads
    /// or a current context. Call kernels inside it.
    pub fn scope<T>(&self, body: impl FnOnce() -> Result<T>) -> Result<T> {
        // SAFETY: the method has no contract.
        unsafe { optional(&self.methods.get()?.enter, ()) }?;
        let _entered = Entered(self);
        body()
    }

    /// The formats of device code that it loads.
    pub fn code_formats(&self) -> &[String] {
        &self.code_formats
    }

    /// Loads device code, and returns the function that launches its kernels.
    ///
    /// # Safety
    /// Code in a binary format is well formed.
    pub(crate) unsafe fn load_code(&self, format: &str, code: &[u8]) -> Result<Function> {
        ensure!(
            self.code_formats().iter().any(|known| known == format),
            ValueError,
            "{} cannot load `{format}` code; it loads {}",
            self.device(),
            listing(self.code_formats())
        );
        // SAFETY: the caller's promise, and the format was checked.
        let launcher =
            unsafe { optional(&self.methods.get()?.load_code, (format, Bytes::new(code))) }?;
        let launcher = Unforked::new(self.device(), launcher.get::<Function>()?)?;
        // SAFETY: the caller is not safe code, and vouches for the launch.
        Ok(unsafe_function(move |call| unsafe { launcher.get()?.call_unchecked(call.args()) }))
    }
}

/// A queue of work on a device. Dropping it waits for that work.
#[derive(Debug)]
pub struct Stream {
    backend: Handle,
    raw: *mut c_void,
}

// SAFETY: any thread may use a backend's streams.
unsafe impl Send for Stream {}
// SAFETY: as above.
unsafe impl Sync for Stream {}

impl Stream {
    /// The driver's own handle, such as a `CUstream` or a `cl_command_queue`.
    pub fn as_raw(&self) -> *mut c_void {
        self.raw
    }

    /// Makes this the thread's current stream while `body` runs.
    pub fn scope<T>(&self, body: impl FnOnce() -> Result<T>) -> Result<T> {
        // SAFETY: the stream is this device's, and outlives the guard, which is scoped.
        let _current = unsafe { StreamGuard::new(self.backend.device(), self.raw) }?;
        body()
    }

    /// Waits for the work on this stream.
    pub fn synchronize(&self) -> Result<()> {
        self.scope(|| self.backend.synchronize())
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        _ = self.synchronize();
        if let Ok(methods) = self.backend.methods.get()
            && !self.raw.is_null()
        {
            // SAFETY: the stream came from this backend, and is current on no thread.
            _ = unsafe { optional(&methods.destroy_stream, (self.raw,)) };
        }
    }
}
