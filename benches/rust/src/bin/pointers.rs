//! The rows of `calls.rs`, through bare function pointers. Usage: pointers FLOOR.so

use opdock_benches::{add_first, arguments, time};
use std::hint::black_box;

fn main() -> Result<(), libloading::Error> {
    let [floor] = arguments();
    let closure: fn(i64, i64) -> i64 = black_box(|a, b| a + b);
    time!("closure", |at| assert!(closure(at, 1) == at + 1));

    // SAFETY: the library is the benchmarks' own, so we trust its initialisers.
    let library = unsafe { libloading::Library::new(floor) }?;
    // SAFETY: `floor_add` has this signature, and `library` outlives its calls.
    let kernel = *unsafe { library.get::<extern "C" fn(i64, i64) -> i64>(b"floor_add") }?;
    time!("kernel", |at| assert!(kernel(at, 1) == at + 1));

    let slices: fn(&[f32], &[f32], &mut [f32]) = black_box(add_first);
    let (a, b, mut c) = ([1.0; 16], [1.0; 16], [0.0; 16]);
    time!("slices", |_| slices(&a, &b, &mut c));
    assert_eq!(c[0], 2.0);
    Ok(())
}
