//! Reads the attribute's options, and writes them as a manifest.

use crate::refuse;
use opdock_abi::DLDataType;
use opdock_schema::{KernelArg, Layout, Schema, TensorType, join};
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::{Error, Ident, LitBool, LitInt, LitStr, Path, Token};

pub(super) struct Options {
    pub(super) text: LitStr,
    pub(super) schema: Schema,
    /// The target for which the annotated function is the kernel.
    pub(super) target: Target,
    /// The other kernels, each with its function's name.
    kernels: Vec<(Target, String)>,
    args: Option<Vec<String>>,
    is_strided: bool,
    /// The other keys of the `[[op]]` table, with their values.
    keys: Vec<(String, String)>,
    /// The functions that it names, for the compiler to check that they exist.
    pub(super) functions: Vec<Path>,
}

/// A kernel's target, parsed only as far as the checks at compile time need.
pub(super) struct Target {
    place: String,
    when: Option<String>,
}

impl Target {
    fn parts(&self) -> impl Iterator<Item = &str> {
        self.place.split(':').map(str::trim)
    }

    pub(super) fn is_cpu(&self) -> bool {
        self.parts().next().is_some_and(|device| device.eq_ignore_ascii_case("cpu"))
    }

    fn dtype(&self) -> Option<DLDataType> {
        self.parts().skip(1).find_map(|part| DLDataType::parse(part, |_| None))
    }
}

/// `text` as a TOML string, whatever it holds.
fn quoted(text: &str) -> String {
    let escape = |character: char| match character {
        '"' | '\\' => format!("\\{character}"),
        _ if character.is_control() => format!("\\u{:04x}", u32::from(character)),
        _ => character.to_string(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

fn at<T>(text: &LitStr, result: opdock_schema::Result<T>) -> syn::Result<T> {
    result.map_err(|error| Error::new(text.span(), error))
}

impl Options {
    pub(super) fn parse(input: ParseStream<'_>) -> syn::Result<Self> {
        let text: LitStr = input.parse().map_err(|error| {
            Error::new(error.span(), "start with the schema, as in `#[op(\"add_one(x: float32[N]) -> (y: float32[N])\")]`")
        })?;
        let mut options = Self {
            schema: at(&text, text.value().parse())?,
            text,
            target: Target { place: "cpu".to_owned(), when: None },
            kernels: Vec::new(),
            args: None,
            is_strided: false,
            keys: Vec::new(),
            functions: Vec::new(),
        };
        while input.parse::<Option<Token![,]>>()?.is_some() && !input.is_empty() {
            options.option(input)?;
        }
        match options.schema.needs_inference().filter(|_| !options.has("infer")) {
            Some(reason) => {
                let problem = format!("{reason}: correct the schema, or give an `infer` function");
                Err(Error::new(options.text.span(), problem))
            }
            None => Ok(options),
        }
    }

    fn has(&self, key: &str) -> bool {
        self.keys.iter().any(|(known, _)| known == key)
    }

    fn function(&mut self, input: ParseStream<'_>) -> syn::Result<String> {
        let path: Path = input.parse()?;
        let name = path.segments.last().map(|last| last.ident.unraw().to_string());
        self.functions.push(path);
        Ok(name.unwrap_or_default())
    }

    fn target(&mut self, input: ParseStream<'_>) -> syn::Result<Target> {
        let text: LitStr = input.parse()?;
        let whole = text.value();
        let Some((place, when)) = whole.split_once(" when ") else {
            return Ok(Target { place: whole, when: None });
        };
        at(&text, self.schema.condition(when))?;
        Ok(Target { place: place.trim().to_owned(), when: Some(when.to_owned()) })
    }

    fn option(&mut self, input: ParseStream<'_>) -> syn::Result<()> {
        let key: Ident = input.parse()?;
        if key == "kernel" {
            let inside;
            syn::parenthesized!(inside in input);
            let target = self.target(&inside)?;
            input.parse::<Token![=]>()?;
            return self.function(input).map(|function| self.kernels.push((target, function)));
        } else if self.has(&key.to_string()) {
            return refuse(key, "this option is given twice");
        }
        input.parse::<Token![=]>()?;
        let value = match key.to_string().as_str() {
            "target" => return self.target(input).map(|target| self.target = target),
            "infer" | "setup" | "teardown" | "before" | "after" => quoted(&self.function(input)?),
            "backward" => quoted(&input.parse::<LitStr>()?.value()),
            "workspace" => {
                let size: LitStr = input.parse()?;
                at(&size, self.schema.expression(&size.value()))?;
                quoted(&size.value())
            }
            "pure" => input.parse::<LitBool>()?.value.to_string(),
            "strided" => {
                self.is_strided = input.parse::<LitBool>()?.value;
                self.is_strided.to_string()
            }
            "alignment" => input.parse::<LitInt>()?.base10_digits().to_owned(),
            "args" => {
                let names;
                syn::bracketed!(names in input);
                let names = names.parse_terminated(<LitStr as Parse>::parse, Token![,])?;
                let names = self.args.insert(names.iter().map(LitStr::value).collect());
                format!("[{}]", join(names.iter().map(|name| quoted(name)), ", "))
            }
            _ => {
                let known = "target, kernel, infer, setup, teardown, before, after, backward, workspace, pure, strided, alignment, args";
                return refuse(key, format!("unknown option; the options are {known}"));
            }
        };
        self.keys.push((key.to_string(), value));
        Ok(())
    }

    pub(super) fn kernel_args(&self) -> syn::Result<Vec<KernelArg>> {
        let (has_state, has_workspace) = (self.has("setup"), self.has("workspace"));
        at(
            &self.text,
            self.schema.kernel_args(self.args.as_deref(), has_state, has_workspace, false),
        )
    }

    pub(super) fn layout(&self, tensor: &TensorType) -> Layout {
        tensor.layout.unwrap_or(if self.is_strided { Layout::Strided } else { Layout::Packed })
    }

    /// The dtypes in which the tensor at `at` can reach this function. Empty means any.
    pub(super) fn dtypes(&self, at: usize, tensor: &TensorType) -> Vec<DLDataType> {
        let allowed = self.schema.allowed_dtypes(tensor).to_vec();
        if !self.schema.picks_kernel(at) {
            return allowed;
        } else if let Some(only) = self.target.dtype() {
            return vec![only];
        }
        let takes_all = |other: &&Target| {
            let is_same_device = other.parts().next() == self.target.parts().next();
            is_same_device && other.parts().count() == 2 && other.when.is_none()
        };
        let others = self.kernels.iter().map(|(target, _)| target).filter(takes_all);
        let taken: Vec<DLDataType> = others.filter_map(Target::dtype).collect();
        allowed.into_iter().filter(|dtype| !taken.contains(dtype)).collect()
    }

    /// The kernels for each target. Those that have a condition come first, in the order written.
    fn kernel_table(&self, function: &str) -> String {
        let others = self.kernels.iter().map(|(target, function)| (target, function.as_str()));
        let mut all: Vec<_> = [(&self.target, function)].into_iter().chain(others).collect();
        all.sort_by_key(|(target, _)| (&target.place, target.when.is_none()));
        let entry = |(target, function): &(&Target, &str)| match &target.when {
            Some(when) => format!("{{ function = {}, when = {} }}", quoted(function), quoted(when)),
            None => quoted(function),
        };
        let places = all.chunk_by(|a, b| a.0.place == b.0.place).map(|kernels| {
            let entries = join(kernels.iter().map(entry), ", ");
            let value = if kernels.len() == 1 { entries } else { format!("[{entries}]") };
            format!("{} = {value}", quoted(&kernels[0].0.place))
        });
        join(places, ", ")
    }

    pub(super) fn manifest(&self, function: &str, doc: &str) -> String {
        let of_crate =
            |variable, default| quoted(std::env::var(variable).as_deref().unwrap_or(default));
        format!(
            "format = 1\nname = {}\nversion = {}\n[[op]]\nschema = {}\ndoc = {}\nkernels = {{ {} }}\n{}\n",
            of_crate("CARGO_CRATE_NAME", "plugin"),
            of_crate("CARGO_PKG_VERSION", "0.0.0"),
            quoted(&self.text.value()),
            quoted(doc),
            self.kernel_table(function),
            join(self.keys.iter().map(|(key, value)| format!("{key} = {value}")), "\n"),
        )
    }
}
