//! The functions by which an extension registers its operators and calls them.
//!
//! Those that register never fail: they run in initialisers, where an exception would end the
//! process. What is wrong fails the load afterwards.

use crate::Provider;
use crate::extension::{self, Extension};
use crate::stand_in::{self, Text, c_functions, status, text};
use opdock_core::{Error, Result};
use opdock_torch_abi::Kernel;
use std::cell::RefCell;
use std::ffi::c_void;
use std::sync::Arc;

/// What the initialisers of one load have done.
#[derive(Default)]
pub(crate) struct Recorded {
    /// Each with its namespace.
    pub(crate) schemas: Vec<(String, String)>,
    /// Each with its namespace, its operator's name and its dispatch key.
    pub(crate) kernels: Vec<(String, String, String, Kernel)>,
    failure: Option<Error>,
}

thread_local! {
    static RECORDING: RefCell<Option<Recorded>> = const { RefCell::new(None) };
}

/// Changes this thread's record of the extension that it is loading. False if it is loading none.
fn note(change: impl FnOnce(&mut Recorded)) -> bool {
    RECORDING.try_with(|it| it.borrow_mut().as_mut().map(change)).is_ok_and(|it| it.is_some())
}

/// Makes the load that is running on this thread fail with `error`. False if there is none.
pub(crate) fn fail_load(error: Error) -> bool {
    note(|recorded| _ = recorded.failure.get_or_insert(error))
}

/// Runs `load`, and gives the extension that it has registered.
pub fn record<T>(
    provider: &'static Provider,
    load: impl FnOnce() -> T,
) -> (T, Result<Arc<Extension>>) {
    crate::cxx::opdock_make_streams();
    let outer = RECORDING.replace(Some(Recorded::default()));
    let outcome = load();
    let mut recorded = RECORDING.replace(outer).unwrap_or_default();
    (outcome, recorded.failure.take().map_or_else(|| Extension::new(provider, recorded), Err))
}

struct Library {
    namespace: String,
    key: String,
}

type NewLibrary<'a> = stand_in::Out<'a, Box<Library>>;

impl Library {
    fn new(namespace: &str, key: &str) -> Box<Self> {
        Box::new(Self { namespace: namespace.to_owned(), key: key.to_owned() })
    }

    fn define(&self, schema: &str) -> Result<()> {
        note(|it| it.schemas.push((self.namespace.clone(), schema.to_owned())));
        Ok(())
    }

    fn implement(&self, name: &str, kernel: Kernel) -> Result<()> {
        note(|it| {
            it.kernels.push((self.namespace.clone(), name.to_owned(), self.key.clone(), kernel))
        });
        Ok(())
    }
}

c_functions! {
    fn aoti_torch_library_init_def(namespace: Text, _file: Text, _line: u32, out: NewLibrary) {
        out.set(Library::new(&text(namespace), ""))
    }
    fn aoti_torch_library_init_fragment(namespace: Text, _file: Text, _line: u32, out: NewLibrary) {
        out.set(Library::new(&text(namespace), ""))
    }
    fn aoti_torch_library_init_impl(namespace: Text, key: Text, _file: Text, _line: u32, out: NewLibrary) {
        out.set(Library::new(&text(namespace), &text(key)))
    }
    fn aoti_torch_delete_library_object(_library: Option<Box<Library>>) { Ok(()) }
    fn aoti_torch_library_def(library: &Library, schema: Text) { library.define(&text(schema)) }
    fn torch_library_def_with_tags(library: &Library, schema: Text, _tags: *const i32, _count: i32) {
        library.define(&text(schema))
    }
    fn torch_library_set_python_module(_library: &Library, _module: Text, _context: Text) { Ok(()) }
    fn aoti_torch_library_impl(library: &Library, name: Text, kernel: Kernel) {
        library.implement(&text(name), kernel)
    }
    fn torch_library_impl(library: &Library, name: Text, kernel: Kernel, _built: u64) {
        library.implement(&text(name), kernel)
    }
    fn torch_library_impl_v2(library: &Library, name: Text, kernel: Kernel, _built: u64, _target: u64) {
        library.implement(&text(name), kernel)
    }
}

macro_rules! dispatchers {
    ($($name:ident($($version:ident),*);)*) => {
        $(unsafe extern "C" fn $name(name: Text, overload: Text, stack: *mut u64 $(, $version: u64)*) -> i32 {
            type Theirs = unsafe extern "C" fn(Text, Text, *mut u64 $(, dispatchers!(@ $version))*) -> i32;
            static THEIRS: std::sync::OnceLock<Option<Theirs>> = std::sync::OnceLock::new();
            // SAFETY: the extension passes two names, and a stack for the operator that has them.
            unsafe {
                let (base, variant) = (text(name), text(overload));
                if let Some(operator) = extension::find_operator(&base, &variant) {
                    return status(|| operator.dispatch(stack));
                }
                let find = || Provider::chosen().filter(|it| it.is_real())?.torch.find(stringify!($name));
                match THEIRS.get_or_init(find) {
                    Some(theirs) => theirs(name, overload, stack $(, $version)*),
                    None => status(|| stand_in::call_aten(&base, &variant, stack)),
                }
            }
        })*

        const DISPATCHERS: &[(&str, *mut c_void)] = &[$((stringify!($name), $name as *mut c_void)),*];
    };
    (@ $version:ident) => { u64 };
}

dispatchers! {
    aoti_torch_call_dispatcher();
    torch_call_dispatcher(built);
    torch_call_dispatcher_v2(built, target);
}

/// The functions that an extension gets from opdock even beside the real PyTorch.
pub fn intercepted() -> impl Iterator<Item = (&'static str, *mut c_void)> {
    FUNCTIONS.iter().chain(DISPATCHERS).copied()
}
