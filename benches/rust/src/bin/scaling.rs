//! The time and memory of many names or plugins. Usage: scaling names|plugins|dlopen COUNT FOLDER
//!
//! The folder has the plugins, as `0.so`, `1.so` and so on.

use opdock::plugins::{self, InstallOptions};
use opdock::{Function, registry};
use std::time::Instant;

fn resident_bytes() -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<f64>().unwrap() * 1024.0
}

/// Prints the nanoseconds and the bytes that `step` takes for each item.
fn measure(name: &str, items: &[String], step: impl FnMut((usize, &String))) {
    let (memory, start) = (resident_bytes(), Instant::now());
    items.iter().enumerate().for_each(step);
    let count = items.len() as f64;
    println!("{name} {:.1}", start.elapsed().as_secs_f64() * 1e9 / count);
    println!("{name}_memory {:.1}", (resident_bytes() - memory) / count);
}

fn main() {
    let [what, count, folder] = opdock_benches::arguments();
    let named =
        |prefix| Vec::from_iter((0..count.parse().unwrap()).map(|at: u32| format!("{prefix}{at}")));
    let file = |at: usize| format!("{folder}/{at}.so");
    let options = |name: &str| InstallOptions::new().name(name);
    // SAFETY: these are our own libraries.
    let install = |name: &str, at| drop(unsafe { options(name).install(file(at)) }.unwrap());
    // The first one pays for starting the runtime.
    install("first", 0);

    match what.as_str() {
        "names" => {
            let names = named("vendor.kernels.op_");
            let global = |name| registry::Global::from_function(name, Function::new(|| 1));
            measure("register", &names, |(at, _)| global(&names[at]).register().unwrap());
            measure("look_up", &names, |(_, name)| drop(registry::get(name).unwrap()));
            measure("remove", &names, |(_, name)| assert!(registry::remove(name).unwrap()));
        }
        "plugins" => {
            let names = named("plugin");
            measure("install", &names, |(at, name)| install(name, at + 1));
            measure("uninstall", &names, |(_, name)| plugins::uninstall(name).unwrap());
        }
        _ => measure("dlopen", &named(""), |(at, _)| {
            // SAFETY: the libraries are the benchmarks' own, and are never unloaded.
            std::mem::forget(unsafe { libloading::Library::new(file(at + 1)) }.unwrap());
        }),
    }
}
