//! The backend manager, `cpu`, and a backend in C.

mod failures;
mod manager;
mod ops;

use opdock::backends::{Manager, OpenBackend};
use opdock::{Module, Result};
use opdock_testkit::{TempDir, native_plugin, scratch};

const TOY_FILE: &str = "libopdock_toy_chip_backend.so";

/// A folder with a fresh build of the backend in C, so that each test has its own counters.
struct Toy(TempDir);

impl Toy {
    fn build(flags: &[&str]) -> Self {
        let folder = scratch();
        native_plugin("tests/fixtures/backends/toy.c", folder.path().join(TOY_FILE), flags);
        Self(folder)
    }

    fn manager(&self) -> Manager {
        Manager::new().folder(self.0.path())
    }

    fn create(&self, config: &str) -> Result<OpenBackend> {
        // SAFETY: the backends are this project's.
        unsafe { self.manager().create(config) }
    }

    fn counter(&self, name: &str) -> i64 {
        // SAFETY: the library is this project's.
        let library = unsafe { Module::load(self.0.path().join(TOY_FILE)) }.unwrap();
        library.function(name).unwrap().call_as(()).unwrap()
    }

    fn is_mapped(&self) -> bool {
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        maps.contains(self.0.path().to_str().unwrap())
    }
}

fn create(config: &str) -> Result<OpenBackend> {
    // SAFETY: the backends are this project's.
    unsafe { opdock::backends::create(config) }
}
