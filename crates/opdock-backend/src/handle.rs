//! The host's side of the interface: checked, safe use of a backend in any language.

use crate::fork::Unforked;
use crate::table::{constructor, unsafe_function};
use crate::{Backend, DeviceInfo, INTERFACE_VERSION};
use opdock_core::internal::listing;
use opdock_core::{Args, Bytes, Context, Device, FromValue, Function, Map, Result, Value};
use opdock_core::{ensure, error};
use std::sync::{Arc, Mutex};

/// A backend that drives one device. Clones share it, and its tensors keep it alive.
///
/// In the child of a `fork`, each method that needs the driver fails with a `RuntimeError`.
#[derive(Clone, Debug)]
pub struct Handle {
    methods: Arc<Unforked<Methods>>,
    code_formats: Arc<[String]>,
}

macro_rules! methods {
    ($($required:ident)*; $($optional:ident)*) => {
        /// The entries of a backend's table that are functions.
        #[derive(Debug)]
        pub(crate) struct Methods {
            $(pub(crate) $required: Function,)*
            $(pub(crate) $optional: Option<Function>,)*
            /// The launcher of our own kernel, once it has been needed.
            pub(crate) strided_copy: Mutex<Option<Function>>,
        }

        impl Methods {
            fn of(table: &Map) -> Result<Self> {
                Ok(Self {
                    $($required: entry(table, stringify!($required))?,)*
                    $($optional: entry(table, stringify!($optional))?,)*
                    strided_copy: Mutex::default(),
                })
            }
        }
    };
}

methods! {
    devices allocate free copy;
    allocate_queued allocate_pinned free_pinned start_copy memory empty_cache share
    synchronize synchronize_device create_stream destroy_stream open_scope close_scope
    record_event wait_event synchronize_event is_event_done destroy_event
    is_capturing begin_capture end_capture accepts enter leave load_code
}

impl Methods {
    /// Fails if one of a group of entries is there without the others.
    fn check(&self) -> Result<()> {
        let events = [
            &self.record_event,
            &self.wait_event,
            &self.synchronize_event,
            &self.is_event_done,
            &self.destroy_event,
        ];
        let pinned = [&self.allocate_pinned, &self.free_pinned];
        let graphs = [&self.is_capturing, &self.begin_capture, &self.end_capture];
        for (what, group) in
            [("events", &events[..]), ("pinned memory", &pinned), ("graphs", &graphs)]
        {
            let is_whole = group.iter().all(|it| it.is_some() == group[0].is_some());
            ensure!(is_whole, ValueError, "the backend has only some of the entries for {what}");
        }
        Ok(())
    }
}

fn entry<T: FromValue>(table: &Map, key: &str) -> Result<T> {
    let value = table.get(key)?.cloned().unwrap_or(Value::NONE);
    value.get().context(|| format!("the backend's entry `{key}`"))
}

/// Calls a method that the backend may have left out.
///
/// # Safety
/// The method's contract is met.
pub(crate) unsafe fn optional(method: &Option<Function>, args: impl Args) -> Result<Value> {
    // SAFETY: the caller meets the `# Safety` section of the `Backend` method that this is.
    method.as_ref().map_or(Ok(Value::NONE), |method| unsafe { method.call_unchecked(args) })
}

/// Calls the backend's `leave` when it is dropped, even after a panic.
pub struct Entered<'a>(&'a Handle);

impl Drop for Entered<'_> {
    fn drop(&mut self) {
        if let Ok(methods) = self.0.methods() {
            // SAFETY: this thread has entered, and scopes end in reverse order.
            _ = unsafe { optional(&methods.leave, ()) };
        }
    }
}

impl Handle {
    /// Creates a backend that is written in Rust, and reaches it through the ABI like any other.
    /// Fails if `create` does, or as [`claim_driver`](crate::claim_driver) does.
    pub fn new<B: Backend>(
        create: impl Fn(&str) -> Result<B> + Send + Sync + 'static,
        options: &str,
    ) -> Result<Self> {
        // SAFETY: the table holds `B`'s methods, and its `unsafe impl` guarantees their behaviour.
        unsafe { Self::create(&constructor(create), options) }
    }

    /// Calls a constructor in its ABI form, and checks the table that it returns. Fails if the
    /// constructor does, if the table lacks an entry, or if it needs a newer interface.
    ///
    /// # Safety
    /// The functions in that table keep to the contract of [`Backend`].
    pub unsafe fn create(constructor: &Function, options: &str) -> Result<Self> {
        // SAFETY: the caller guarantees that the table's functions keep `Backend`'s contract.
        unsafe { Self::from_table(&constructor.call_as((options,))?) }
    }

    /// # Safety
    /// The table's functions keep to the contract of [`Backend`].
    pub(crate) unsafe fn from_table(table: &Map) -> Result<Self> {
        let version: i64 = entry(table, "version")?;
        ensure!(
            version <= INTERFACE_VERSION,
            RuntimeError,
            "it needs version {version} of the backend interface, but this program has version \
             {INTERFACE_VERSION}; update opdock, or use an older build of the backend"
        );
        ensure!(version >= 1, ValueError, "the backend interface has no version {version}");
        let device = entry(table, "device")?;
        let code_formats: Option<Vec<String>> = entry(table, "code_formats")?;
        let methods = Methods::of(table)?;
        methods.check()?;
        let methods = Arc::new(Unforked::new(device, methods)?);
        Ok(Self { methods, code_formats: code_formats.unwrap_or_default().into() })
    }

    /// Fails in the child of a `fork`.
    pub(crate) fn methods(&self) -> Result<&Methods> {
        self.methods.get()
    }

    /// The device that it drives.
    pub fn device(&self) -> Device {
        self.methods.device
    }

    /// Every device that a backend of this name could drive. Fails if the backend does.
    pub fn devices(&self) -> Result<Vec<DeviceInfo>> {
        // SAFETY: `Backend::devices` is a safe method.
        unsafe { self.methods()?.devices.call_unchecked(()) }?.get()
    }

    /// The properties of the device that it drives. Fails if the backend cannot list it.
    pub fn info(&self) -> Result<DeviceInfo> {
        let own = self.devices()?.into_iter().find(|info| info.device == self.device());
        own.ok_or_else(|| error!(RuntimeError, "the backend does not list {}", self.device()))
    }

    /// Whether the backend is willing to run the op of this name. Fails if the backend does.
    pub fn accepts(&self, op: &str) -> Result<bool> {
        // SAFETY: `Backend::accepts` is a safe method.
        let answer: Option<bool> = unsafe { optional(&self.methods()?.accepts, (op,)) }?.get()?;
        Ok(answer.unwrap_or(true))
    }

    /// Runs `body` with the backend's settings in force on this thread, such as a limit on threads
    /// or a current context. Call kernels inside it. Fails if the backend's `enter` or `body` does.
    pub fn scope<T>(&self, body: impl FnOnce() -> Result<T>) -> Result<T> {
        // SAFETY: this thread drops the guard on return, after any that `body` has made.
        let _entered = unsafe { self.enter() }?;
        body()
    }

    /// Like [`Handle::scope`], until the result is dropped.
    ///
    /// # Safety
    /// This thread drops such results, in the reverse of their order.
    #[doc(hidden)]
    pub unsafe fn enter(&self) -> Result<Entered<'_>> {
        // SAFETY: `Backend::enter` is a safe method.
        unsafe { optional(&self.methods()?.enter, ()) }.map(|_| Entered(self))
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
        // SAFETY: the format was checked, and the caller guarantees that a binary is well formed.
        let launcher = unsafe { optional(&self.methods()?.load_code, (format, Bytes::new(code))) }?;
        let launcher = Unforked::new(self.device(), launcher.get::<Function>()?)?;
        // SAFETY: safe callers are refused, and others guarantee the kernel's types and memory use.
        Ok(unsafe_function(move |call| unsafe { launcher.get()?.call_unchecked(call.args()) }))
    }
}
