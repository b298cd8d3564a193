//! `opdock.Function`.

use crate::arrays::read_only;
use crate::callback;
use crate::convert::{Converter, Values, native, scalar};
use crate::errors::Raise;
use crate::interpreter::Held;
use crate::torch::Access;
use crate::vectorcall::{CallSettings, Vectorcall, callable_methods};
use opdock::abi::TVMFFIAny;
use opdock::metadata::Signature;
use opdock::{Args, Value, error};
use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit};
use std::sync::OnceLock;

/// Arguments that the callee may write, as Python has no way to lend an array only for reading.
/// Those that are marked read-only are still refused.
pub struct Writable<'a>(pub &'a [Value]);

// SAFETY: the values are valid. As with any extension, it is for the Python program to keep other
// threads away from an array that is being written.
unsafe impl Args for Writable<'_> {
    #[inline(always)]
    fn apply<R>(
        self,
        call: impl FnOnce(&[TVMFFIAny], u64) -> opdock::Result<R>,
    ) -> opdock::Result<R> {
        // SAFETY: `Value` has the layout of `TVMFFIAny`, and the slice has the same length.
        call(unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len()) }, u64::MAX)
    }
}

#[derive(Default)]
pub struct About {
    pub name: String,
    pub doc: Option<String>,
    pub metadata: Option<String>,
    /// Where its name finds it: a module, a plugin or `"registry"`.
    pub origin: Option<Held>,
    pub is_isolated: bool,
    pub follows_reloads: bool,
}

impl About {
    fn signature(&self) -> Option<Signature> {
        Signature::parse(self.metadata.as_deref()?)
    }

    /// The name and the types, in one line.
    pub fn heading(&self) -> String {
        let types = self.signature().map_or("(...)".to_owned(), |types| types.to_string());
        format!("{}{types}", self.name)
    }

    /// An entry in the documentation of what the function belongs to.
    pub fn summary(&self) -> String {
        let doc = self.doc.as_deref().and_then(|doc| doc.lines().next());
        format!("\n{}{}", self.heading(), doc.map(|doc| format!("\n    {doc}")).unwrap_or_default())
    }
}

#[derive(Clone, Copy)]
struct Declared {
    access: Access,
    is_tensor: bool,
}

// A doc comment would take the place of each instance's own `__doc__`.
#[pyclass(frozen, weakref, module = "opdock")]
pub struct Function {
    entry: CallSettings,
    pub inner: opdock::Function,
    pub about: About,
    /// What its signature says of each parameter, once a call has asked.
    declared: OnceLock<Vec<Declared>>,
}

impl Function {
    pub fn new(inner: opdock::Function, about: About) -> Self {
        let entry = CallSettings::of::<Self>(about.is_isolated);
        Self { entry, inner, about, declared: OnceLock::new() }
    }

    pub fn anonymous(inner: opdock::Function) -> Self {
        Self::new(inner, About { name: "<anonymous>".to_owned(), ..About::default() })
    }

    fn declared(&self, at: usize) -> Declared {
        let all = self.declared.get_or_init(|| {
            let params = self.about.signature().into_iter().flat_map(|signature| signature.params);
            // A reload may make a function write what it only read.
            let is_lasting = !self.about.follows_reloads;
            let declared = params.map(|param| Declared {
                access: param.is_written.filter(|_| is_lasting).map_or(Access::Unknown, Access::of),
                is_tensor: param.schema.to_string().contains("Tensor"),
            });
            declared.collect()
        });
        all.get(at).copied().unwrap_or(Declared { access: Access::Unknown, is_tensor: false })
    }

    #[inline(always)]
    fn invoke(&self, values: &[Value]) -> opdock::Result<Value> {
        // SAFETY: loading the library was the program's promise that its functions are sound, and
        // the program keeps other threads away from arrays that are being written.
        unsafe { self.inner.call_unchecked(Writable(values)) }
    }

    #[inline(never)]
    fn call_with_anything<'py>(
        &self,
        py: Python<'py>,
        args: &[Bound<'py, PyAny>],
        names: &[Bound<'py, PyAny>],
    ) -> PyResult<Bound<'py, PyAny>> {
        if let Some(name) = names.first() {
            let function = &self.about.name;
            let reason = "takes arguments only by position";
            return Err(error!(TypeError, "`{function}` {reason}, but got `{name}=`")).raise();
        }
        let (mut converter, mut values) = (Converter::new(py), Values::new(py));
        converter.note_function(&self.inner);
        converter.arguments(args, &mut values, |at| self.declared(at).is_tensor)?;
        let values = &*values;
        let access = |at| self.declared(at).access;
        // A callback may rightly write a read-only view's memory through another array.
        let may_write_read_only = !converter.has_callback()
            && values
                .iter()
                .position(read_only::is_read_only)
                .is_some_and(|at| access(at) == Access::Unknown);
        let result =
            converter.call(self.entry.releases_gil(), access, || match may_write_read_only {
                true => read_only::undoing_writes(values, || self.invoke(values)),
                false => self.invoke(values),
            })?;
        converter.result(&result, args, values)
    }
}

impl Vectorcall for Function {
    fn entry(&self) -> &CallSettings {
        &self.entry
    }

    #[inline(always)]
    fn call<'py>(
        &self,
        py: Python<'py>,
        args: &[Bound<'py, PyAny>],
        names: &[Bound<'py, PyAny>],
    ) -> PyResult<Bound<'py, PyAny>> {
        // Scalars own nothing and ask for no stream, so a few of them take a shorter way.
        let mut raw = [TVMFFIAny::NONE; 4];
        if args.len() > raw.len() || !names.is_empty() {
            return self.call_with_anything(py, args, names);
        }
        for (slot, object) in raw.iter_mut().zip(args) {
            let Some(value) = scalar(object) else {
                return self.call_with_anything(py, args, names);
            };
            *slot = value.into_raw();
        }
        // SAFETY: scalars point to nothing.
        let values = unsafe { Value::borrow_raw(&raw[..args.len()]) };
        let result = native(py, self.entry.releases_gil(), || self.invoke(values))?;
        Converter::new(py).result(&result, &[], &[])
    }
}

callable_methods!(Function);

#[pymethods]
impl Function {
    #[new]
    #[pyo3(text_signature = None)]
    fn wrap<'py>(callable: &Bound<'py, PyAny>) -> PyResult<Bound<'py, Self>> {
        let inner = Converter::new(callable.py()).value(callable)?.get().raise()?;
        // The garbage collector can follow a callback only if this is its one owner.
        let own = callback::original(callable.py(), &inner).map(|it| callback::wrap(&it));
        let mut function = Self::anonymous(own.unwrap_or(inner));
        if let Some(name) = callable.getattr_opt("__name__")? {
            function.about.name = name.to_string();
        }
        function.about.doc = callable.getattr("__doc__")?.extract().ok();
        function.into_object(callable.py())
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        callback::traverse(&self.inner, &visit)
    }

    /// Where `__name__` finds it: a module, a plugin, `"registry"` or `None`.
    #[getter]
    fn origin<'py>(&self, py: Python<'py>) -> Option<Bound<'py, PyAny>> {
        self.about.origin.as_ref().map(|it| it.bind(py))
    }

    #[getter]
    fn __name__(&self) -> &str {
        &self.about.name
    }

    #[getter]
    fn __doc__(&self) -> Option<&str> {
        self.about.doc.as_deref()
    }

    #[getter]
    fn __signature__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let signatures = py.import("opdock._signatures")?;
        let Some(Signature { params, returns }) = self.about.signature() else {
            return signatures.call_method1("of_callable", (callback::original(py, &self.inner),));
        };
        let params = params.into_iter().map(|param| {
            let written = if param.is_written == Some(true) { "mut " } else { "" };
            (param.name, format!("{written}{}", param.schema))
        });
        signatures.call_method1("of_function", (params.collect::<Vec<_>>(), returns.to_string()))
    }

    fn __repr__(&self) -> String {
        format!("<opdock.Function {}>", self.about.heading())
    }
}
