//! An op with its parameters, as JSON.
//!
//! Format 1 is an object with `format`, `op` (its full name), `version` (its plugin's), `schema`
//! and `params`. A dtype, a device, and a float that is not finite are saved as strings.

use crate::compatibility::{are_compatible, differences};
use crate::schema::ScalarType;
use crate::served::field;
use crate::{Instance, Op, Schema};
use opdock_core::abi::{kTVMFFIDataType, kTVMFFIDevice};
use opdock_core::{Context, Map, Result, Value, ensure, fail, registry};

const FORMAT: i64 = 1;

fn to_plain(value: &Value) -> Value {
    let is_named = [kTVMFFIDataType, kTVMFFIDevice].contains(&value.type_index());
    match value.items() {
        Some(items) => items.iter().map(to_plain).collect::<Vec<_>>().into(),
        None if is_named || value.get().is_ok_and(|number: f64| !number.is_finite()) => {
            format!("{value:?}").into()
        }
        None => value.clone(),
    }
}

fn floats_from_plain(value: &Value) -> Value {
    let number = |value: &Value| match value.to_str().map(str::parse::<f64>) {
        Ok(Ok(number)) => number.into(),
        _ => value.clone(),
    };
    value
        .items()
        .map_or_else(|| number(value), |items| items.iter().map(number).collect::<Vec<_>>().into())
}

fn scalar_type(schema: &Schema, name: &str) -> Option<ScalarType> {
    Some(schema.params()[schema.position(name)?].scalar()?.item)
}

fn check_compatible(op: &Op, version: &str, schema: &Schema) -> Result<()> {
    let mut found = differences(schema, op.schema());
    if !are_compatible(version, op.version()) {
        found.push(format!("the versions {version} and {} are not compatible", op.version()));
    }
    ensure!(
        found.is_empty(),
        ValueError,
        "`{}` has changed since it was saved:\n  {}",
        op.name(),
        found.join("\n  ")
    );
    Ok(())
}

impl Instance {
    /// Saves the op's name and all its parameters, defaults included. Fails with a `TypeError` if a
    /// parameter is an object.
    pub fn to_json(&self) -> Result<String> {
        let op = self.op();
        let is_object = |name| scalar_type(op.schema(), name) == Some(ScalarType::Object);
        if let Some((name, _)) =
            self.params().find(|(name, value)| is_object(name) && !value.is_none())
        {
            fail!(TypeError, "cannot save {}: `{name}` is an object", op.name());
        }
        let params: Map = self.params().map(|(name, value)| (name, to_plain(value))).collect();
        let document = Map::from_iter([
            ("format", Value::from(FORMAT)),
            ("op", op.name().into()),
            ("version", op.version().into()),
            ("schema", op.schema().to_string().into()),
            ("params", params.into()),
        ]);
        registry::get("ffi.json.Stringify")?.call_as((document, 2))
    }

    /// Finds the saved op among those that are registered, and gives it the saved parameters.
    /// Fails if the JSON is malformed or of another format, or if that op is missing or
    /// incompatible. The error then says what differs.
    pub fn from_json(json: &str) -> Result<Self> {
        Self::load(json.trim_start_matches('\u{feff}')).context(|| "cannot load the saved op")
    }

    fn load(json: &str) -> Result<Self> {
        let document: Map = registry::get("ffi.json.Parse")?.call_as((json,))?;
        let format: i64 = field(&document, "format")?;
        let advice = if format > FORMAT { ": upgrade opdock" } else { "" };
        ensure!(
            format == FORMAT,
            ValueError,
            "it has format {format}, and this opdock reads format {FORMAT}{advice}"
        );
        let (name, version): (String, String) =
            (field(&document, "op")?, field(&document, "version")?);
        let schema: Schema =
            field::<String>(&document, "schema")?.parse::<Schema>().context(|| "`schema`")?;
        let op = crate::get(&name).map_err(|error| {
            error.with_note(format!("it was saved from version {version}: {schema}"))
        })?;
        check_compatible(&op, &version, &schema)?;
        let params: Map = field(&document, "params")?;
        let read = |(name, value): (&Value, &Value)| -> Result<(String, Value)> {
            let name: String = name.get()?;
            let is_float = scalar_type(&schema, &name) == Some(ScalarType::Float);
            Ok((name, if is_float { floats_from_plain(value) } else { value.clone() }))
        };
        let params = params.iter().map(read).collect::<Result<Vec<_>>>()?;
        op.instance(params.iter().map(|(name, value)| (name.as_str(), value.clone())))
    }
}
