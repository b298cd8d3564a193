//! `opdock bench`.

use crate::argument::parse_shape;
use crate::library::Installing;
use crate::{CommandLine, output, placement, progress};
use opdock::backends::{self, Manager, OpenBackend};
use opdock::internal::listing;
use opdock::ops::{Isa, Op};
use opdock::{Arg, Context, DType, Result, Value, ensure, error};
use opdock_check::Cases;
use opdock_check::internal::{Recipe, dtypes};
use serde_json::json;
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

const HELP: &str = "Inputs are made up from the op's schema, unless there are cases. A time is the median for the kernel
alone, with its tensors already on the device and its code already compiled, until the device has
finished. With --isolated it includes the way to the worker and back.

Examples:
  opdock bench libnn.so rms_norm
  opdock bench libnn.so rms_norm --dim D=4096 --batch 64 --backend cpu:isa=baseline --backend cpu";

/// Time an op on each backend
#[derive(clap::Args)]
#[command(after_help = HELP)]
pub struct Bench {
    /// A library or a manifest, or a source file or a folder to build
    plugin: PathBuf,
    /// The op, with or without its plugin's name
    op: String,
    /// Time only this backend (may be repeated); the default is all, and each of the op's CPU builds
    #[arg(long, value_name = "CONFIG")]
    backend: Vec<String>,
    /// The size of one of the schema's dimensions (may be repeated)
    #[arg(long, value_name = "NAME=SIZE")]
    dim: Vec<String>,
    /// What `...` in the schema stands for, such as 8x128
    #[arg(long, value_name = "SHAPE")]
    batch: Option<String>,
    /// The dtype of the inputs; the default is the first that the op allows
    #[arg(long)]
    dtype: Option<DType>,
    /// Time each of these inputs: a Python file that yields them, as for `opdock check`
    #[arg(long, value_name = "FILE", conflicts_with_all = ["dim", "batch", "dtype"])]
    cases: Option<PathBuf>,
    /// How long to spend on each backend
    #[arg(long, value_name = "MILLISECONDS", default_value_t = 500)]
    time: u32,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    installing: Installing,
}

enum Outcome {
    Timed { median: Duration, calls: usize },
    Skipped(String),
}

impl Bench {
    pub fn run(self) -> Result<()> {
        // Backends come first, as the plugin may embed code for their devices.
        let others = if self.backend.is_empty() { other_backends() } else { Vec::new() };
        let open = |config: &String| Ok((config.clone(), Ok(placement::create(config)?)));
        let chosen = self.backend.iter().map(open).collect::<Result<Vec<_>>>()?;
        let op = self.installing.install(&self.plugin)?.op(&self.op)?;
        let cpus = if chosen.is_empty() { cpu_builds(&op) } else { Vec::new() };
        let profiled =
            |(config, it): (_, Result<OpenBackend>)| (config, it.map(|it| it.profiling(true)));
        let backends: Vec<_> = cpus.into_iter().chain(others).chain(chosen).map(profiled).collect();
        let Some(path) = &self.cases else {
            return self.report(&op, &backends, &self.inputs(&op)?);
        };
        let cases = Cases::open_with(path, CommandLine::current().python())?.inputs(&op)?;
        ensure!(
            !cases.is_empty(),
            LookupError,
            "{} has no cases for `{}`",
            path.display(),
            op.schema().name()
        );
        cases.iter().try_for_each(|inputs| self.report(&op, &backends, inputs))
    }

    fn report(
        &self,
        op: &Op,
        backends: &[(String, Result<OpenBackend>)],
        inputs: &[Value],
    ) -> Result<()> {
        let mut rows = Vec::new();
        for (config, backend) in backends {
            let _shown = progress::show(format_args!("time {} on {config}", op.name()));
            let timed =
                backend.as_ref().map_err(Clone::clone).map(|it| self.measure(op, it, inputs));
            let outcome = match timed {
                Ok(Ok(timed)) => timed,
                Ok(Err(error))
                    if error.kind() != "NotImplementedError" || !self.backend.is_empty() =>
                {
                    return Err(error.prefixed(format_args!("on `{config}`")));
                }
                Ok(Err(error)) | Err(error) => {
                    Outcome::Skipped(error.message().lines().next().unwrap_or_default().to_owned())
                }
            };
            rows.push((config.clone(), outcome));
        }
        let tensors = op.schema().inputs().iter().zip(inputs).flat_map(|(input, value)| {
            value.tensors().map(|(_, it)| format!("{}: {}{:?}", input.name, it.dtype(), it.shape()))
        });
        let call = format!("{}({})", op.name(), tensors.collect::<Vec<_>>().join(", "));
        output::print(if self.json { to_json(&call, &rows) } else { to_text(&call, &rows) })?;
        let any_ran = rows.iter().any(|(_, outcome)| matches!(outcome, Outcome::Timed { .. }));
        ensure!(any_ran, NotImplementedError, "no backend can run {}", op.name());
        Ok(())
    }

    fn inputs(&self, op: &Op) -> Result<Vec<Value>> {
        let has_shapes = op.declaration().check_outputs_are_known();
        has_shapes
            .context(|| format!("cannot make up inputs for {}, so give --cases", op.name()))?;
        let (schema, names) = (op.schema(), op.schema().dim_names());
        // The input with the most axes gets about 2^18 elements.
        let tensors = schema.inputs().iter().filter_map(|input| input.tensor());
        let ranks = tensors.map(|it| it.dims.iter().flatten().count() + it.batch_at.iter().count());
        let size = 1 << (18 / ranks.fold(1, usize::max));
        let allowed = dtypes(op);
        let dtype = self.dtype.or(allowed.first().copied()).unwrap_or(DType::F32);
        let is_allowed = allowed.is_empty() || allowed.contains(&dtype);
        let allowed = listing(allowed.iter().map(DType::to_string));
        ensure!(is_allowed, ValueError, "{} does not take {dtype}; it takes {allowed}", op.name());
        let batch = self.batch.as_deref().map_or(Ok(vec![size]), parse_shape)?;
        let mut recipe = Recipe::new(schema, dtype, &[size], &batch);
        for text in &self.dim {
            let (name, size) = text.split_once('=').unwrap_or((text, ""));
            let at = names.iter().position(|known| known == name).ok_or_else(|| {
                error!(ValueError, "there is no dimension `{name}`; there are {}", listing(names))
            })?;
            let size = size.parse().ok().filter(|size| *size >= 0);
            recipe.dims[at] =
                size.ok_or_else(|| error!(ValueError, "`{text}` is not NAME=SIZE"))?;
            recipe.fixed.push(at);
        }
        recipe
            .inputs()?
            .ok_or_else(|| error!(ValueError, "these sizes do not fit {schema}; try `--dim`"))
    }

    fn measure(&self, op: &Op, backend: &OpenBackend, inputs: &[Value]) -> Result<Outcome> {
        let mut args = placement::uploaded(backend, op, inputs).context(|| "the inputs")?;
        let call = |args: &[Value]| {
            // SAFETY: each tensor is a copy that nothing else uses.
            let args = args.iter().map(|value| unsafe { Arg::writable(value) });
            let outputs = args.fold(op.invoke().on(backend), |call, arg| call.arg(arg)).outputs();
            outputs.map(|outputs| {
                (outputs, backend.take_stats().into_values().map(|it| it.time).sum())
            })
        };
        // The first call compiles device code, and makes the outputs that the others reuse.
        let (outputs, _) = call(&args)?;
        if op.schema().bounds().is_empty() {
            args.extend(outputs);
        }
        let (start, mut times) = (Instant::now(), Vec::<Duration>::new());
        while times.len() < 3 || start.elapsed().as_millis() < self.time.into() {
            times.push(call(&args)?.1);
        }
        times.sort();
        Ok(Outcome::Timed { median: times[times.len() / 2], calls: times.len() })
    }
}

fn open(config: String) -> (String, Result<OpenBackend>) {
    // SAFETY: installing a backend is how the user says that it is trusted.
    let backend = unsafe { Manager::new().open(&config) };
    (config, backend)
}

fn other_backends() -> Vec<(String, Result<OpenBackend>)> {
    let names = backends::list().into_iter().map(|listed| listed.name);
    names.filter(|name| name != "cpu").map(open).collect()
}

fn cpu_builds(op: &Op) -> Vec<(String, Result<OpenBackend>)> {
    let isas = op.targets().filter(|target| target.device.is_cpu()).map(|target| target.isa);
    match isas.filter(|isa| Isa::best().includes(*isa)).collect::<BTreeSet<_>>() {
        isas if isas.len() > 1 => isas.iter().map(|isa| open(format!("cpu:isa={isa}"))).collect(),
        _ => vec![open("cpu".to_owned())],
    }
}

fn to_text(call: &str, rows: &[(String, Outcome)]) -> String {
    let width = rows.iter().map(|(config, _)| config.len()).max().unwrap_or(0);
    let mut first = None;
    let lines = rows.iter().map(|(config, outcome)| match outcome {
        Outcome::Timed { median, calls } => {
            let speed = first.get_or_insert(*median).div_duration_f64(*median);
            format!("\n  {config:width$}  {median:>9.1?}  {speed:6.2}x  {calls} calls")
        }
        Outcome::Skipped(reason) => format!("\n  {config:width$}  skipped: {reason}"),
    });
    call.to_owned() + &lines.collect::<String>()
}

fn to_json(call: &str, rows: &[(String, Outcome)]) -> String {
    let row = |(config, outcome): &(String, Outcome)| match outcome {
        Outcome::Timed { median, calls } => {
            json!({"backend": config, "seconds": median.as_secs_f64(), "calls": calls})
        }
        Outcome::Skipped(reason) => json!({"backend": config, "skipped": reason}),
    };
    format!("{:#}", json!({"call": call, "results": rows.iter().map(row).collect::<Vec<_>>()}))
}
