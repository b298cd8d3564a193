//! The device backends that the command and the Python package come with.

use opdock::{Result, backends};

/// Makes the backends available. No driver is opened yet. Fails if their names are taken.
pub fn register_backends() -> Result<()> {
    backends::register("cuda", opdock_cuda_backend::Cuda::new)?;
    backends::register("opencl", opdock_opencl_backend::OpenCl::new)
}

/// Has a check's worker register those backends too, as no `main` runs there.
#[cfg(target_os = "linux")]
pub fn with_backends(options: opdock_check::Options) -> opdock_check::Options {
    use opdock_worker::{SERVICES, Service, linkme};

    #[linkme::distributed_slice(SERVICES)]
    #[linkme(crate = linkme)]
    static REGISTER: Service = Service::new(|folders| {
        opdock_cuda_backend::search_packages_in(folders.iter().filter_map(|it| it.get().ok()));
        register_backends().map(opdock::Value::from)
    });
    let folders = opdock_cuda_backend::package_folders();
    options.preparation(&REGISTER, folders.iter().map(|it| it.as_path().into()).collect())
}
