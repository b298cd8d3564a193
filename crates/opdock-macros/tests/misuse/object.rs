use opdock_core::{Object, methods};

#[derive(Object)]
struct Nameless;

#[derive(Object)]
#[object(key = "demo.Choice")]
enum Choice {}

#[derive(Object)]
#[object(key = "demo.Holder")]
struct Holder<T>(T);

#[derive(Object)]
#[object(key = "demo.Counter")]
struct Counter;

#[methods]
impl Counter {
    pub fn reset(&mut self) {}
}

#[methods]
impl Default for Counter {
    fn default() -> Self {
        Self
    }
}

#[derive(Object)]
#[object(key = "demo.Packed")]
#[repr(C, packed(2))]
struct Packed {
    pub count: u64,
}

fn main() {}
