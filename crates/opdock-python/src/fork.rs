//! A fork waits for a load to end. The load may be waiting for Python, so the GIL is released.

use opdock::internal::PerThread;
use opdock::runtime::internal::LoaderLock;
use pyo3::prelude::*;
use pyo3::types::IntoPyDict;

thread_local! {
    static HELD: PerThread<Vec<LoaderLock>> =
        const { PerThread::new(Vec::new(), || HELD.with(PerThread::clear)) };
}

#[pyfunction]
fn before_fork(py: Python<'_>) {
    py.detach(|| HELD.with(|held| held.borrow_mut().push(LoaderLock::acquire())));
}

#[pyfunction]
fn after_fork() {
    HELD.with(|held| held.borrow_mut().pop());
}

/// Makes `os.fork` take the loader's lock first, as the runtime's own hook would wait with the GIL.
pub fn wait_for_loads(py: Python<'_>) -> PyResult<()> {
    // Later hooks run first, so ours precedes `logging`'s, whose lock an initialiser may need.
    py.import("logging")?;
    let (before, after) = (wrap_pyfunction!(before_fork, py)?, wrap_pyfunction!(after_fork, py)?);
    let hooks = [("before", &before), ("after_in_parent", &after), ("after_in_child", &after)];
    py.import("os")?.call_method("register_at_fork", (), Some(&hooks.into_py_dict(py)?)).map(drop)
}
