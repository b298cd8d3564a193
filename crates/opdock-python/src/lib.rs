//! The compiled part of the Python package. `python/opdock/_native.pyi` describes its interface.

mod adapters;
mod arrays;
mod backend;
mod callback;
mod checking;
mod convert;
mod errors;
mod extensions;
#[cfg(unix)]
mod fork;
mod function;
mod held;
mod interpreter;
mod interrupts;
mod metrics;
mod module;
mod namespace;
mod object;
mod op;
mod param;
mod pickling;
mod plan;
mod plugin;
mod registry;
mod streams;
mod symbolic;
mod tensor;
mod tools;
mod torch;
mod vectorcall;

use errors::Raise;
use pyo3::prelude::*;

/// Whose runtime this process uses: `"opdock"` or `"tvm_ffi"`.
#[pyfunction]
fn runtime() -> &'static str {
    if opdock::is_guest() { "tvm_ffi" } else { "opdock" }
}

// Arrays' own structs are read directly, which is sound only under the GIL.
#[pymodule(gil_used = true)]
mod _native {
    use super::*;

    #[pymodule_export]
    use super::{
        adapters::{
            onnx_offering, onnx_refusal, torch_check_room, torch_connect, torch_exception,
            torch_implement, torch_schema, xla_capsules,
        },
        backend::{Backend, backends, create_backend},
        checking::{check, check_script},
        extensions::{set_python, stands_in_for_pytorch},
        function::Function,
        held::HeldBuild,
        metrics::{read_metrics, record_metrics},
        module::{Module, load, system_lib},
        namespace::{Namespace, get_op, list_ops},
        object::{Object, Type},
        op::Op,
        param::Param,
        pickling::{
            File, Library, build_of_plugin, install_received, library_of_global, library_of_module,
            load_received,
        },
        plan::Plan,
        plugin::{Plugin, get_plugin, install, plugins, share},
        registry::{get_function, list_functions, set_function, unregister},
        runtime,
        streams::{Event, Graph, Stream, Transfer},
        symbolic::{compute_shapes, given_outputs},
        tensor::{DType, Device, Tensor},
        tools::{build, cache_folder, include_dir, is_source, run_command},
    };

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        let py = module.py();
        // The runtime's first use takes the loader's lock.
        py.detach(interpreter::lend_signal_check).raise()?;
        opdock::plugins::on_wait(interrupts::check);
        py.detach(opdock_bundled::register_backends).raise()?;
        let path = py.import("sys")?.getattr("path")?.try_iter()?;
        opdock_cuda_backend::search_packages_in(path.filter_map(|it| it.ok()?.extract().ok()));
        #[cfg(unix)]
        fork::wait_for_loads(py)?;
        module.add("ops", Namespace::root(py))?;
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}
