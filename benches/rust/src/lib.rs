//! What the programs share. Each prints "name figure" for every row.

/// Prints the nanoseconds that an expression takes, the best of 20 rounds. It may use a counter.
///
/// As a macro, this puts every contender's code in its loop, whatever the compiler would inline.
#[macro_export]
macro_rules! time {
    ($name:expr, |$counter:pat_param| $body:expr) => {{
        const CALLS: i64 = 100_000;
        let mut best = f64::INFINITY;
        for _ in 0..20 {
            let start = std::time::Instant::now();
            for $counter in 0..CALLS {
                let () = $body;
            }
            best = best.min(start.elapsed().as_secs_f64() * 1e9 / CALLS as f64);
        }
        println!("{} {best:.2}", $name);
    }};
}

/// The program's arguments.
pub fn arguments<const N: usize>() -> [String; N] {
    let given: Vec<String> = std::env::args().skip(1).collect();
    given.try_into().expect("run this through scripts/bench")
}

/// The work of every kernel that takes tensors.
#[inline]
pub fn add_first(a: &[f32], b: &[f32], c: &mut [f32]) {
    c[0] = a[0] + b[0];
}
