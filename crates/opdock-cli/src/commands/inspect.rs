//! `opdock inspect`.

use crate::catalog::{Catalog, Function, Type};
use crate::library::{self, Loading};
use crate::op_listing::{self, ListedOp};
use crate::output;
use opdock::ops::Manifest;
use opdock::packs::Variant;
use opdock::plugins::{InstallOptions, Located};
use opdock::runtime::Library;
use opdock::{Context, LibraryFile, Requirements, Result, abi, embedded, ensure, error, registry};
use serde::Serialize;
use std::fmt;
use std::path::{Path, PathBuf};

/// Show what a library provides and needs, without running any of its code
#[derive(clap::Args)]
#[command(after_help = "Examples:
  opdock inspect kernels.so
  opdock inspect kernels.cc --load --json")]
pub struct Inspect {
    /// A shared library, a manifest or a pack, or with --load, a source file or a folder to build
    #[arg(value_name = "LIB")]
    library: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Run the library's code, to show signatures, docs, and the globals and types it registers
    #[arg(long)]
    load: bool,
    #[command(flatten)]
    loading: Loading,
}

impl Inspect {
    pub fn run(self) -> Result<()> {
        let name = self.library.display();
        let is_source = opdock_pack::is_source(&self.library);
        ensure!(
            self.load || !is_source,
            ValueError,
            "{name} is source code: add --load to build and load it"
        );
        self.loading.prepare()?;
        let path = library::built(&self.library)?;
        let located = Located::open(&path, &InstallOptions::new());
        let located = located.context(|| format!("cannot read {}", path.display()))?;
        let manifest = located.read_manifest(&path)?;
        let beside = manifest.as_ref().and_then(|manifest| manifest.library.as_ref());
        let file = match &located.variant {
            Some(variant) => {
                variant.sha256_of(&located.library())?;
                located.library()
            }
            None => beside.map_or(path.clone(), |library| path.with_file_name(library)),
        };
        let mut report = Report::read(&file, manifest.as_ref())?;
        report.pack = located.variant.as_ref().map(|it| Pack::read(&path, it)).transpose()?;
        if self.load {
            let is_pack = located.variant.is_some();
            let (module, registered) =
                if is_pack { library::load_main(&located) } else { library::load(&file) }?;
            (report.loaded, report.catalog) = (true, Catalog::new(&module, &registered)?);
            if let Some(library) = Library::behind(&module).filter(|_| manifest.is_none()) {
                let made = Manifest::merge(library.manifest_parts(Manifest::SYMBOL_PREFIX))?;
                report.ops = made.as_ref().map(op_listing::list).unwrap_or_default();
            }
        }
        output::print(match self.json {
            true => serde_json::to_string_pretty(&report)
                .map_err(|error| error!(ValueError, "{error}"))?,
            false => report.to_string(),
        })
    }
}

#[derive(Serialize)]
struct Report {
    /// The version of this JSON format.
    version: u32,
    path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pack: Option<Pack>,
    loaded: bool,
    #[serde(flatten)]
    catalog: Catalog,
    ops: Vec<ListedOp>,
    embedded: Vec<Embedded>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pytorch: Option<PyTorch>,
    libraries: Vec<Need>,
    symbols: Vec<Need>,
    loadable: bool,
    problems: Vec<String>,
}

#[derive(Serialize)]
struct Pack {
    sha256: String,
    variants: Vec<String>,
}

impl Pack {
    fn read(path: &Path, chosen: &Variant) -> Result<Self> {
        let pack = opdock::packs::Pack::open(path)?;
        let variants = pack.variant_names().map(str::to_owned).collect();
        Ok(Self { sha256: chosen.sha256().to_owned(), variants })
    }
}

#[derive(Serialize)]
struct Embedded {
    kind: String,
    bytes: usize,
    imports: Vec<usize>,
    /// Whether this host has a loader for the kind.
    available: bool,
}

/// What an extension asks of the stand-in.
#[derive(Serialize)]
struct PyTorch {
    functions: Vec<Need>,
    operators: Vec<Need>,
}

#[derive(Serialize)]
struct Need {
    name: String,
    available: bool,
}

fn needs(all: Vec<opdock::Need>) -> Vec<Need> {
    all.into_iter().map(|need| Need { name: need.name, available: need.is_available }).collect()
}

fn embedded_modules(file: &LibraryFile) -> Result<Vec<Embedded>> {
    // SAFETY: the user must not write the file while it is inspected, just as while it is loaded.
    let Some(data) = (unsafe { file.map_variable(abi::symbol::LIBRARY_BIN) })? else {
        return Ok(Vec::new());
    };
    let has_loader = |kind| {
        let name = format!("ffi.Module.load_from_bytes.{kind}");
        registry::find(&name).is_some() || Requirements::may_register(file, &name).unwrap_or(false)
    };
    let modules = embedded::parse(&data)?.nodes.into_iter().map(|node| Embedded {
        kind: node.kind.to_owned(),
        bytes: node.payload.map_or(0, <[u8]>::len),
        imports: node.imports,
        available: node.payload.is_none() || has_loader(node.kind),
    });
    Ok(modules.collect())
}

impl Report {
    fn read(path: &Path, manifest: Option<&Manifest>) -> Result<Self> {
        let file = LibraryFile::open(path)?;
        let context = || format!("cannot read {}", path.display());
        let requirements = Requirements::of(&file).context(context)?;
        let embedded = embedded_modules(&file).context(context)?;
        let mut problems = requirements.problems();
        for Embedded { kind, .. } in embedded.iter().filter(|module| !module.available) {
            problems.push(format!(
                "no loader for embedded `{kind}` modules: give its library with --with"
            ));
        }
        problems.dedup();
        let pytorch = requirements
            .pytorch
            .map(|it| PyTorch { functions: needs(it.functions), operators: needs(it.operators) });
        // An extension's operators are known only once it has been loaded.
        if let Some(manifest) = manifest.filter(|_| pytorch.is_none()) {
            problems.extend(op_listing::missing_functions(manifest, &file.functions()));
        }
        let functions =
            file.functions().iter().map(|name| Function::new(name, None, None)).collect();
        Ok(Self {
            version: 1,
            path: file.path().display().to_string(),
            pack: None,
            loaded: false,
            catalog: Catalog { functions, ..Catalog::default() },
            ops: manifest.map(op_listing::list).unwrap_or_default(),
            embedded,
            pytorch,
            libraries: needs(requirements.libraries),
            symbols: needs(requirements.symbols),
            loadable: problems.is_empty(),
            problems,
        })
    }
}

/// Writes a heading, and under it each item's lines. A file's names may hold terminal codes.
fn section<T: fmt::Display>(f: &mut fmt::Formatter<'_>, title: &str, items: &[T]) -> fmt::Result {
    if !items.is_empty() {
        writeln!(f, "\n{title} ({}):", items.len())?;
    }
    for item in items {
        for line in item.to_string().lines() {
            writeln!(f, "  {}", line.replace(char::is_control, " "))?;
        }
    }
    Ok(())
}

fn doc_lines(doc: &str) -> String {
    doc.lines().flat_map(|line| ["\n    ", line]).collect()
}

impl fmt::Display for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let signature = self.signature.as_ref().map(ToString::to_string).unwrap_or_default();
        write!(f, "{}{signature}{}", self.name, doc_lines(&self.doc))
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parent = self.ancestors.first().map(|parent| format!(": {parent}")).unwrap_or_default();
        write!(f, "{}{parent}{}", self.key, doc_lines(&self.doc))?;
        let fields = self.fields.iter().map(|field| {
            let access = if field.writable { "mut " } else { "" };
            format!("field {access}{}: {}{}", field.name, field.schema, doc_lines(&field.doc))
        });
        let statics = self.constructor.iter().chain(&self.static_methods);
        fields
            .chain(statics.map(|function| format!("static {function}")))
            .chain(self.methods.iter().map(|function| format!("method {function}")))
            .try_for_each(|member| member.lines().try_for_each(|line| write!(f, "\n  {line}")))
    }
}

impl fmt::Display for Embedded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.kind.as_str(), self.available) {
            ("_lib", _) => f.write_str("the library itself"),
            (kind, true) => write!(f, "{kind}, {} bytes", self.bytes),
            (kind, false) => write!(f, "{kind}, {} bytes (NO LOADER)", self.bytes),
        }
    }
}

impl fmt::Display for Need {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.name, if self.available { "" } else { " (MISSING)" })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.path)?;
        if let Some(Pack { sha256, variants }) = &self.pack {
            writeln!(f, "\nIt is this machine's library in a pack whose SHA-256 is {sha256}.")?;
            section(f, "variants", variants)?;
        }
        if self.pytorch.is_some() {
            let advice = if self.loaded { "" } else { " With --load, this lists its operators." };
            writeln!(
                f,
                "\nIt is an extension on PyTorch's stable ABI, and runs without PyTorch.{advice}"
            )?;
        } else if self.catalog.functions.is_empty() {
            writeln!(f, "\nIt exports no functions.")?;
        }
        section(f, "ops", &self.ops)?;
        section(f, "functions", &self.catalog.functions)?;
        section(f, "global functions", &self.catalog.globals)?;
        section(f, "types", &self.catalog.types)?;
        section(f, "embedded modules", &self.embedded)?;
        if let Some(PyTorch { functions, operators }) = &self.pytorch {
            section(f, "needed functions of PyTorch", functions)?;
            section(f, "ATen operators that it names", operators)?;
            if functions.iter().chain(operators).any(|it| !it.available) {
                writeln!(
                    f,
                    "\nIt loads without those that are missing, and a call that needs one fails."
                )?;
            }
        }
        section(f, "needed libraries", &self.libraries)?;
        // The C and C++ libraries' symbols run to hundreds. `--json` has them all.
        let is_notable =
            |symbol: &&Need| !symbol.available || symbol.name.to_lowercase().contains("tvm");
        let notable: Vec<&Need> = self.symbols.iter().filter(is_notable).collect();
        section(f, "needed symbols of the ABI, and missing ones", &notable)?;
        let others = self.symbols.len() - notable.len();
        writeln!(f, "\nother needed symbols, all available: {others}")?;
        section(f, "problems", &self.problems)?;
        let has = if self.loadable { "has" } else { "does not have" };
        let purpose = if self.pytorch.is_some() { " to load" } else { "" };
        write!(f, "\nThis host {has} all that it needs{purpose}.")
    }
}
