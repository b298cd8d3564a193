//! An op with its parameters, as JSON.
//!
//! Format 1 is an object with `format`, `op` (its full name), `version` (its plugin's), `schema`
//! and `params`. A dtype, a device, and a float that is not finite are saved as strings.

use crate::schema::{Kind, Param, ScalarType, join};
use crate::served::field;
use crate::{Instance, Op, Schema};
use opdock_core::abi::{kTVMFFIDataType, kTVMFFIDevice};
use opdock_core::{Context, Map, Result, Value, ensure, fail, registry};
use semver::{Version, VersionReq};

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
    let number = |value: &Value| {
        value
            .to_str()
            .ok()
            .and_then(|text| text.parse::<f64>().ok())
            .map_or_else(|| value.clone(), Value::from)
    };
    value
        .items()
        .map_or_else(|| number(value), |items| items.iter().map(number).collect::<Vec<_>>().into())
}

/// What would break a caller of `saved`. New parameters with defaults, new dtypes and new strings
/// in a set do not. Nor does what only describes the kernels or refuses a call that was wrong.
fn differences(saved: &Schema, now: &Schema) -> Vec<String> {
    let describe = |schema: &Schema, param: &Param| {
        let is_input = schema.inputs().iter().any(|input| input.name == param.name);
        let role = match param.tensor() {
            Some(tensor) if tensor.written => {
                if is_input {
                    "mut "
                } else {
                    "the output "
                }
            }
            _ => "",
        };
        let mut bare = param.clone();
        match &mut bare.kind {
            Kind::Tensor(it) => (it.layout, it.range, it.sorted) = (None, None, false),
            Kind::Scalar(it) => it.choices.clear(),
        }
        format!("{role}{}", schema.type_of(&bare))
    };
    let mut found = Vec::new();
    for param in saved.params() {
        let (name, was) = (&param.name, describe(saved, param));
        match now.position(name).map(|at| describe(now, &now.params()[at])) {
            None => found.push(format!("`{name}` is gone")),
            Some(is) if is != was => found.push(format!("`{name}` was {was}, and is now {is}")),
            Some(_) => {}
        }
    }
    let can_be_left_out = |param: &Param| {
        param.scalar().is_some_and(|scalar| scalar.default.is_some() || scalar.is_optional)
    };
    let is_new = |param: &&Param| saved.position(&param.name).is_none();
    let is_trailing_option = |param: &Param| {
        let later = now
            .inputs()
            .iter()
            .skip_while(|input| input.name != param.name)
            .filter(|input| input.tensor().is_some());
        param.tensor().is_some_and(|tensor| tensor.arity == crate::schema::Arity::Optional)
            && later.into_iter().all(|input| is_new(&input))
    };
    let added = now
        .params()
        .iter()
        .filter(is_new)
        .filter(|param| !can_be_left_out(param) && !is_trailing_option(param));
    found.extend(added.map(|param| format!("`{}` is new", param.name)));
    let shared_tensors = |schema: &Schema, other: &Schema| {
        let tensors = schema
            .params()
            .iter()
            .filter(|param| param.tensor().is_some() && other.position(&param.name).is_some());
        join(tensors.map(|param| &param.name), ", ")
    };
    if shared_tensors(saved, now) != shared_tensors(now, saved) {
        found.push(format!(
            "its tensors were in the order {}, and are now in the order {}",
            shared_tensors(saved, now),
            shared_tensors(now, saved)
        ));
    }
    for was in saved.dtype_variables() {
        let Some(is) =
            now.dtype_variables().iter().find(|is| is.name == was.name && !is.allowed.is_empty())
        else {
            continue;
        };
        if was.allowed.is_empty() || was.allowed.iter().any(|dtype| !is.allowed.contains(dtype)) {
            found.push(format!("{} is now only {}", is.name, join(&is.allowed, " or ")));
        }
    }
    found
}

/// Whether two versions are in one series by Cargo's rule, in either order.
fn are_compatible(a: &str, b: &str) -> bool {
    let accepts = |old: &str, new: &str| {
        let (Ok(requirement), Ok(new)) = (VersionReq::parse(old), Version::parse(new)) else {
            return false;
        };
        requirement.matches(&Version::new(new.major, new.minor, new.patch))
    };
    a == b || accepts(a, b) || accepts(b, a)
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
    /// Saves the op's name and all its parameters, defaults included.
    pub fn to_json(&self) -> Result<String> {
        let op = self.op();
        let is_object = |name| {
            op.schema()
                .position(name)
                .and_then(|at| op.schema().params()[at].scalar())
                .is_some_and(|it| it.item == ScalarType::Object)
        };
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
    /// If that op is missing or incompatible, the error says what differs.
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
            let scalar = schema.position(&name).and_then(|at| schema.params()[at].scalar());
            let is_float = scalar.is_some_and(|scalar| scalar.item == ScalarType::Float);
            Ok((name, if is_float { floats_from_plain(value) } else { value.clone() }))
        };
        let params = params.iter().map(read).collect::<Result<Vec<_>>>()?;
        op.instance(params.iter().map(|(name, value)| (name.as_str(), value.clone())))
    }
}
