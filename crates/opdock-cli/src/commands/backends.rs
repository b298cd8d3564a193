//! `opdock backends`.

use crate::{output, placement, progress, to_json};
use opdock::backends::{DeviceInfo, Listed, Manager, conformance};
use opdock::{Result, Value, ensure};
use serde_json::json;

/// List the backends, and the devices of each or why it has none
#[derive(clap::Args)]
#[command(after_help = "Examples:
  opdock backends
  opdock backends --test cpu")]
pub struct Backends {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Run the conformance suite on one backend instead, such as `opencl:0`
    #[arg(long, value_name = "CONFIG", conflicts_with = "json")]
    test: Option<String>,
}

struct Row {
    listed: Listed,
    devices: Result<Vec<DeviceInfo>>,
    /// Why `auto` does not choose it.
    passed_over: Option<String>,
}

impl Backends {
    pub fn run(self) -> Result<()> {
        if let Some(config) = &self.test {
            return test(config);
        }
        let manager = Manager::new();
        // SAFETY: installing a backend is how the user says that it is trusted.
        let choice = unsafe { manager.auto() }?;
        let rows = manager.list().into_iter().map(|listed| Row {
            // SAFETY: installing a backend is how the user says that it is trusted.
            devices: unsafe { manager.open(&listed.name) }.and_then(|backend| backend.devices()),
            passed_over: (choice.passed_over.iter())
                .find_map(|(name, reason)| (*name == listed.name).then(|| reason.clone())),
            listed,
        });
        if self.json {
            let rows = rows.map(|row| row.to_json()).collect::<Result<_>>()?;
            return output::print(format!("{:#}", serde_json::Value::Array(rows)));
        }
        output::print(rows.map(|row| row.to_text()).collect::<Vec<_>>().join("\n"))
    }
}

fn test(config: &str) -> Result<()> {
    let (backend, mut failures) = (placement::create(config)?, 0);
    for (name, case) in conformance::CASES {
        let shown = progress::show(format_args!("test {name}"));
        let outcome = case(&backend);
        drop(shown);
        match outcome {
            Ok(()) => output::print(format!("ok      {name}"))?,
            Err(error) => {
                failures += 1;
                output::print(format!("FAILED  {name}: {error}"))?;
            }
        }
    }
    ensure!(failures == 0, AssertionError, "`{config}` failed {failures} of the tests");
    Ok(())
}

fn property(key: &str, value: &Value) -> String {
    match (value.get::<String>(), value.get::<u64>()) {
        (Ok(text), _) => format!("{key}={text}"),
        (_, Ok(bytes)) if key == "memory_bytes" => format!("memory={} MiB", bytes >> 20),
        _ => format!("{key}={}", to_json::value(value).unwrap_or_else(|_| value.type_name())),
    }
}

impl Row {
    fn to_text(&self) -> String {
        let Listed { name, origin, .. } = &self.listed;
        let devices = match &self.devices {
            Ok(devices) => devices,
            Err(error) => return format!("{name} ({origin}): {error}"),
        };
        let mut text = match &self.passed_over {
            Some(reason) => format!("{name} ({origin}): not chosen by `auto`, as {reason}"),
            None => format!("{name} ({origin}): chosen by `auto`"),
        };
        for DeviceInfo { device, name, properties, .. } in devices {
            let properties: Vec<_> = properties.iter().map(|(key, it)| property(key, it)).collect();
            text += &format!("\n  {device}  {name}\n    {}", properties.join(", "));
        }
        text
    }

    fn to_json(&self) -> Result<serde_json::Value> {
        let device = |info: &DeviceInfo| -> Result<serde_json::Value> {
            let properties = to_json::value(&info.properties.clone().into())?;
            let properties: serde_json::Value =
                serde_json::from_str(&properties).map_err(|error| error.to_string())?;
            Ok(
                json!({"device": info.device.to_string(), "name": info.name, "properties": properties}),
            )
        };
        Ok(json!({
            "name": self.listed.name,
            "origin": self.listed.origin.to_string(),
            "devices": self.devices.iter().flatten().map(device).collect::<Result<Vec<_>>>()?,
            "error": self.devices.as_ref().err().map(ToString::to_string),
            "passed_over": self.passed_over,
        }))
    }
}
