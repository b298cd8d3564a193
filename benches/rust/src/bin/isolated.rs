//! A call of an isolated op, and the first one after its worker has been killed.

use opdock::plugins::InstallOptions;
use opdock::{Result, Tensor};
use opdock_benches::arguments;
use std::time::Instant;

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

fn main() -> Result<()> {
    let [add, deadly] = arguments();
    let options = InstallOptions::new().isolated(true);
    // SAFETY: both are the benchmarks' own.
    let (add, deadly) = unsafe { (options.install(add)?.op("add")?, options.install(deadly)?) };
    let ones = || Tensor::from_vec(vec![1.0_f32; 8], &[8]);
    let (a, b, mut c) = (ones()?, ones()?, ones()?);
    let round = |_| {
        let start = Instant::now();
        (0..5000).try_for_each(|_| add.call_into((&a, &b), (&mut c,)))?;
        Ok(start.elapsed().as_secs_f64() * 1e9 / 5000.0)
    };
    println!("call {:.0}", median((0..41).map(round).collect::<Result<_>>()?));

    let (die, next) = (deadly.op("die")?, deadly.op("add")?);
    let restart = |_| {
        let start = Instant::now();
        assert!(die.call((&a, &mut c, "kill")).is_err());
        next.call((&a,)).map(|_| start.elapsed().as_secs_f64() * 1e9)
    };
    println!("restart {:.0}", median((0..101).map(restart).collect::<Result<_>>()?));
    Ok(())
}
