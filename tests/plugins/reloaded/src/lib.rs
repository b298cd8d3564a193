//! A plugin with a static, types and a global function, which the tests reload.

use opdock_core::{Described, Object, Ref, Result, TypeSchema, Value, export, methods};
use std::sync::Mutex;
use std::sync::atomic::{AtomicI64, Ordering};

/// The tests change the last byte in the file, which makes a new build without a compiler.
static BUILD: [u8; 16] = *b"reloaded build 1";
static MARKS: AtomicI64 = AtomicI64::new(0);

#[derive(Object)]
#[object(key = "reloaded.Token")]
struct Token {
    /// The build that made it.
    pub version: i64,
}

#[export]
fn version() -> i64 {
    (std::hint::black_box(&BUILD)[15] - b'0').into()
}

#[export(global = "reloaded.version")]
fn global_version() -> i64 {
    version()
}

/// How many times it has been called before.
#[export]
fn mark() -> i64 {
    MARKS.fetch_add(1, Ordering::Relaxed)
}

#[export]
fn token() -> Result<Ref<Token>> {
    Ref::new(Token { version: version() })
}

/// Uses the part of the standard library that takes a thread-local key for each build.
#[export]
fn thread_name() -> Option<String> {
    std::thread::current().name().map(str::to_owned)
}

/// Reads as the build whose code converts it.
#[derive(Clone)]
struct Maker;

impl Described for Maker {
    fn schema() -> TypeSchema {
        i64::schema()
    }
}

impl From<Maker> for Value {
    fn from(Maker: Maker) -> Self {
        version().into()
    }
}

/// Another build could change this, and no size or offset in `Model` would show it.
struct Layer {
    size: usize,
}

#[derive(Object)]
#[object(key = "reloaded.Model")]
struct Model {
    pub maker: Maker,
    pub name: Mutex<String>,
    layers: Vec<Layer>,
}

#[methods]
impl Model {
    pub fn depth(&self) -> usize {
        self.layers.len()
    }
}

#[export]
fn model() -> Model {
    Model { maker: Maker, name: Mutex::default(), layers: vec![Layer { size: 8 }] }
}

#[export]
fn describe(model: &Model) -> String {
    format!("layers of {:?}", Vec::from_iter(model.layers.iter().map(|layer| layer.size)))
}
