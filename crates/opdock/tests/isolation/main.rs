//! Plugins that run in worker processes.

#![cfg(all(feature = "isolation", target_os = "linux"))]

mod builds;
mod deaths;
mod ordinary;
mod processes;
mod state;

use opdock::plugins::{InstallOptions, Plugin};
use opdock::{Result, Tensor};
use opdock_testkit::cached_plugin;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const SOURCE: &str = "tests/fixtures/ops/deadly.c";

fn isolated(name: &str) -> InstallOptions {
    InstallOptions::new().name(name).isolated(true)
}

fn install(options: &InstallOptions, path: &Path) -> Result<Plugin> {
    // SAFETY: the tests' plugins have accidents, but are not hostile.
    unsafe { options.install(path) }
}

fn library() -> PathBuf {
    cached_plugin(SOURCE, &[])
}

fn deadly(options: InstallOptions) -> Plugin {
    install(&options, &library()).unwrap()
}

fn vector(elements: &[f32]) -> Tensor {
    Tensor::from_vec(elements.to_vec(), &[elements.len()]).unwrap()
}

fn add(plugin: &Plugin, x: f32) -> Result<f32> {
    let y: Tensor = plugin.op("add")?.call((&vector(&[x]),))?.get()?;
    Ok(y.as_slice()?[0])
}

fn die(plugin: &Plugin, how: &str) -> Result<()> {
    plugin.op("die")?.call((&vector(&[1.0]), &mut vector(&[1.0]), how)).map(drop)
}

fn number(result: Result<opdock::Value>) -> i64 {
    result.unwrap().get::<Tensor>().unwrap().as_slice().unwrap()[0]
}

/// The id of the worker that takes a call of so many milliseconds.
fn worker(plugin: &Plugin, ms: i64) -> i32 {
    number(plugin.op("nap").unwrap().call((ms,))) as i32
}

/// The fields of `/proc/PID/stat` from the state on, while the process is there.
fn status(process: i32) -> Option<Vec<String>> {
    let text = std::fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
    Some(text.rsplit_once(") ")?.1.split(' ').map(str::to_owned).collect())
}

fn is_running(process: i32) -> bool {
    status(process).is_some_and(|fields| fields[0] != "Z")
}

fn parent_of(process: i32) -> Option<i32> {
    status(process)?[1].parse().ok()
}

fn descendants(of: i32) -> Vec<i32> {
    let threads = std::fs::read_dir(format!("/proc/{of}/task")).into_iter().flatten().flatten();
    let lists =
        threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("children")).ok());
    let children: Vec<i32> =
        lists.collect::<String>().split_whitespace().map(|it| it.parse().unwrap()).collect();
    children.into_iter().flat_map(|child| [vec![child], descendants(child)].concat()).collect()
}

fn kill(process: i32) {
    // SAFETY: the process is one that this test has started.
    unsafe { libc::kill(process, libc::SIGKILL) };
}

#[track_caller]
fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(30), "it never came to hold");
        std::thread::sleep(Duration::from_millis(2));
    }
}
