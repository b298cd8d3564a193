//! `opdock.Object` and `opdock.Type`: a library's reflected objects and their types.

use crate::convert::Converter;
use crate::errors::Raise;
use crate::function::{About, Function};
use crate::interpreter::prepare_thread;
use crate::vectorcall::Vectorcall;
use opdock::internal::did_you_mean;
use opdock::metadata::field_type;
use opdock::types::{Method, TypeInfo};
use pyo3::exceptions::PyAttributeError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

fn about(method: Method) -> About {
    About {
        name: method.name().to_owned(),
        doc: Some(method.doc().to_owned()).filter(|doc| !doc.is_empty()),
        metadata: Some(method.metadata().to_owned()),
        ..About::default()
    }
}

fn function(py: Python<'_>, method: Method) -> PyResult<Bound<'_, PyAny>> {
    Ok(Function::new(method.function().raise()?, about(method)).into_object(py)?.into_any())
}

fn public_methods(info: TypeInfo) -> impl Iterator<Item = Method> {
    info.methods().filter(|method| !method.name().starts_with("__"))
}

fn members(info: TypeInfo) -> Vec<&'static str> {
    info.fields().map(|field| field.name()).chain(public_methods(info).map(Method::name)).collect()
}

fn documentation(info: TypeInfo) -> String {
    let fields = info.fields().map(|field| {
        let line =
            format!("\n{}: {}\n    {}", field.name(), field_type(field.metadata()), field.doc());
        line.trim_end().to_owned()
    });
    let members: String = fields.chain(public_methods(info).map(|m| about(m).summary())).collect();
    format!("{}\n{members}", info.doc()).trim().to_owned()
}

// A doc comment would take the place of each instance's own `__doc__`.
#[pyclass(frozen, weakref, module = "opdock")]
pub struct Object(pub opdock::Object);

impl Object {
    fn info(&self) -> PyResult<TypeInfo> {
        self.0.type_info().raise()
    }
}

#[pymethods]
impl Object {
    fn __getattr__<'py>(this: &Bound<'py, Self>, name: &str) -> PyResult<Bound<'py, PyAny>> {
        let (py, info) = (this.py(), this.get().info()?);
        if let Some(field) = info.fields().filter(|field| field.name() == name).last() {
            prepare_thread(py);
            return Converter::new(py).object(&field.get(&this.get().0).raise()?);
        }
        let method = info
            .method(name)
            .map_err(|_| {
                let (key, hint) = (info.key(), did_you_mean(name, members(info)));
                opdock::error!(AttributeError, "`{key}` has no field or method `{name}`{hint}")
            })
            .raise()?;
        if method.is_static() {
            return function(py, method);
        }
        py.import("types")?.call_method1("MethodType", (function(py, method)?, this))
    }

    fn __setattr__(&self, name: &str, value: &Bound<'_, PyAny>) -> PyResult<()> {
        let py = value.py();
        let field = self.info()?.field(name).raise_as_attribute()?;
        if !field.is_writable() {
            return Err(PyAttributeError::new_err(format!("{field} is read-only")));
        }
        let value = Converter::new(py).operand(value)?;
        prepare_thread(py);
        // SAFETY: the GIL orders this with Python's reads. It is for the program to keep it apart
        // from a method that is running on another thread.
        unsafe { field.set(&self.0, &value) }.raise()
    }

    fn __dir__(&self) -> PyResult<Vec<&'static str>> {
        self.info().map(members)
    }

    /// The name under which its type is registered.
    #[getter]
    fn __type_key__(&self) -> PyResult<&'static str> {
        self.info().map(TypeInfo::key)
    }

    #[getter]
    fn __doc__(&self) -> PyResult<String> {
        self.info().map(documentation)
    }

    fn __eq__(&self, other: &Self) -> bool {
        self.0 == other.0
    }

    fn __hash__(&self) -> usize {
        self.0.as_raw().addr()
    }

    /// An object in a field is shown by its type alone, as it may lead back to this one.
    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        let mut text = format!("<{}", self.info()?.key());
        for field in self.info()?.fields() {
            let value = field.get(&self.0).raise()?;
            let shown = if value.as_object().is_some() && value.as_string_bytes().is_none() {
                format!("<{}>", value.type_name())
            } else {
                Converter::new(py).object(&value)?.repr()?.to_string()
            };
            text += &format!(" {}={shown}", field.name());
        }
        Ok(text + ">")
    }
}

// A doc comment would take the place of each instance's own `__doc__`.
#[pyclass(frozen, module = "opdock")]
pub struct Type(TypeInfo);

impl Type {
    fn constructor(&self) -> PyResult<Function> {
        let about = self.0.method("__ffi_init__").map(about).unwrap_or_default();
        let about = About { name: self.0.key().to_owned(), ..about };
        Ok(Function::new(self.0.constructor().raise()?, about))
    }
}

#[pymethods]
impl Type {
    #[new]
    #[pyo3(text_signature = None)]
    fn new(key: &str) -> PyResult<Self> {
        TypeInfo::get(key).map(Self).raise()
    }

    #[pyo3(signature = (*args))]
    fn __call__<'py>(&self, args: &Bound<'py, PyTuple>) -> PyResult<Bound<'py, PyAny>> {
        self.constructor()?.call(args.py(), args.as_slice(), &[])
    }

    fn __getattr__<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
        function(py, self.0.method(name).raise_as_attribute()?)
    }

    fn __instancecheck__(&self, object: &Bound<'_, PyAny>) -> PyResult<bool> {
        object.cast::<Object>().map_or(Ok(false), |object| Ok(object.get().info()?.is_a(self.0)))
    }

    fn __dir__(&self) -> Vec<&'static str> {
        public_methods(self.0).map(Method::name).collect()
    }

    #[getter]
    fn __signature__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.constructor()?.into_object(py)?.getattr("__signature__")
    }

    #[getter]
    fn __doc__(&self) -> String {
        documentation(self.0)
    }

    fn __repr__(&self) -> String {
        format!("opdock.Type('{}')", self.0.key())
    }
}
