//! Generates Rust wrappers from a catalog.

mod names;
mod types;

pub use names::is_keyword;

use crate::catalog::{Catalog, Field, Function, Type};
use names::{Scope, doc_comment};
use types::Types;

const PRELUDE: &str = include_str!("../../templates/bindings/prelude.rs.in");
const OBJECT_MACRO: &str = include_str!("../../templates/bindings/object.rs.in");
const ALLOW: &str =
    "#[allow(dead_code, missing_docs, non_snake_case, clippy::all, reason = \"generated\")]";
const RESERVED_TYPES: &str =
    "Clone Debug Err From Into Library None Ok Option Some String TensorArg TensorOut TryFrom Vec";
const INDENT: &str = "    ";

/// How a wrapper reaches its function.
#[derive(Clone, Copy)]
enum Route<'a> {
    Module,
    Global,
    Constructor(&'a str),
    Static(&'a str),
    Method,
}

/// A Rust file that needs only the `opdock` crate, as a module or through `include!`.
pub fn generate(catalog: &Catalog) -> String {
    let mut scope = Scope::new(RESERVED_TYPES);
    let types = Types(
        catalog.types.iter().map(|object| (&*object.key, scope.type_name(&object.key))).collect(),
    );
    let mut items = vec![PRELUDE.replace("{{allow}}", ALLOW)];

    let mut scope = Scope::new("load");
    let methods = catalog.functions.iter();
    items.extend(block(
        "Library",
        methods
            .map(|function| wrapper(&types, &scope.value(&function.name), function, Route::Module)),
    ));

    let mut scope = Scope::new("");
    let skipped = shared_prefix(&catalog.globals).len();
    for global in &catalog.globals {
        items.push(wrapper(&types, &scope.value(&global.name[skipped..]), global, Route::Global));
    }
    if !catalog.types.is_empty() {
        items.push(OBJECT_MACRO.replace("{{allow}}", ALLOW));
    }
    items.extend(catalog.types.iter().flat_map(|object| object_items(&types, object)));
    items.join("\n").trim_end().to_owned()
}

/// The dotted parts that all the names start with.
fn shared_prefix(functions: &[Function]) -> &str {
    let first = functions.first().map_or("", |function| &function.name);
    let mut prefixes = first.rmatch_indices('.').map(|(at, _)| &first[..=at]);
    prefixes
        .find(|prefix| functions.iter().all(|function| function.name.starts_with(prefix)))
        .unwrap_or("")
}

fn block(name: &str, members: impl IntoIterator<Item = String>) -> Option<String> {
    let members = members.into_iter().collect::<Vec<_>>().join("\n");
    (!members.is_empty()).then(|| format!("{ALLOW}\nimpl {name} {{\n{members}}}\n"))
}

fn object_items(types: &Types<'_>, object: &Type) -> Vec<String> {
    let Type { key, doc, .. } = object;
    let name = &types.0[key.as_str()];
    let parent = object.ancestors.iter().find_map(|key| types.0.get(key.as_str()));
    let parent = parent.map_or("opdock::Object", String::as_str);
    let doc = doc_comment(doc, INDENT);
    let declaration = format!("object_type! {{\n{doc}{INDENT}{name}({parent}) = {key:?}\n}}\n");

    // An inherent `clone` would hide the trait's.
    let mut scope = Scope::new("clone");
    let constructor =
        object.constructor.iter().map(|function| ("new", function, Route::Constructor(key)));
    let statics = object
        .static_methods
        .iter()
        .map(|function| (&*function.name, function, Route::Static(key)));
    let methods = object.methods.iter().map(|function| (&*function.name, function, Route::Method));
    let functions = constructor.chain(statics).chain(methods);
    let mut members: Vec<String> = functions
        .map(|(name, function, route)| wrapper(types, &scope.value(name), function, route))
        .collect();
    members.extend(object.fields.iter().flat_map(|field| accessors(types, &mut scope, field)));
    [declaration].into_iter().chain(block(name, members)).collect()
}

fn accessors(types: &Types<'_>, scope: &mut Scope, field: &Field) -> Vec<String> {
    let (name, doc, rust) =
        (&field.name, doc_comment(&field.doc, INDENT), types.owned(&field.schema));
    let mut accessors = vec![format!(
        "{doc}    pub fn {}(&self) -> opdock::Result<{rust}> {{\n        \
         opdock::Object::field(self, {name:?})?.get()\n    }}\n",
        scope.value(name)
    )];
    if field.writable {
        accessors.push(format!(
            "{doc}    pub fn {}(&mut self, value: {rust}) -> opdock::Result<()> {{\n        \
             opdock::Object::set_field(self, {name:?}, value)\n    }}\n",
            scope.value(&format!("set_{name}"))
        ));
    }
    accessors
}

fn wrapper(types: &Types<'_>, rust_name: &str, function: &Function, route: Route<'_>) -> String {
    let (mut params, args, returns) = match &function.signature {
        None => (
            vec!["args: impl opdock::Args".to_owned()],
            "args".to_owned(),
            "opdock::Value".to_owned(),
        ),
        Some(signature) => {
            let mut scope = Scope::new("");
            let own = signature.params.iter().skip(matches!(route, Route::Method).into());
            let declare = own.enumerate().map(|(at, param)| {
                let name = scope.value(&param.name.clone().unwrap_or_else(|| format!("arg{at}")));
                (format!("{name}: {}", types.parameter(param)), name)
            });
            let (params, names): (Vec<_>, Vec<_>) = declare.unzip();
            (params, arguments(&names), types.owned(&signature.returns))
        }
    };
    let name = &function.name;
    let body = match route {
        Route::Module => format!("self.0.function({name:?})?.call_as({args})"),
        Route::Global => format!("opdock::registry::get({name:?})?.call_as({args})"),
        Route::Constructor(key) => {
            format!("opdock::Object::construct({key:?}, {args})?.try_into()")
        }
        Route::Static(key) => format!(
            "opdock::types::TypeInfo::get({key:?})?.method({name:?})?.function()?.call_as({args})"
        ),
        Route::Method => format!("opdock::Object::call_method(self, {name:?}, {args})?.get()"),
    };
    if matches!(route, Route::Module | Route::Method) {
        params.insert(0, "&self".to_owned());
    }
    let (mut params, mut lifetime) = (params.join(", "), "");
    if params.contains("'a") {
        // The arguments of one call share a lifetime.
        (params, lifetime) = (params.replace(": &", ": &'a "), "<'a>");
    }
    let returns = if matches!(route, Route::Constructor(_)) { "Self" } else { &returns };
    let (indent, attribute) = if matches!(route, Route::Global) {
        ("", format!("{ALLOW}\n"))
    } else {
        (INDENT, String::new())
    };
    format!(
        "{}{attribute}{indent}pub fn {rust_name}{lifetime}({params}) -> opdock::Result<{returns}> {{\n\
         {indent}{INDENT}{body}\n{indent}}}\n",
        doc_comment(&function.doc, indent)
    )
}

/// The expression that passes these variables.
fn arguments(names: &[String]) -> String {
    const LONGEST_TUPLE: usize = 16;
    match names.len() {
        1 => format!("({},)", names[0]),
        ..=LONGEST_TUPLE => format!("({})", names.join(", ")),
        _ => format!("vec![opdock::Arg::new({})?]", names.join(")?, opdock::Arg::new(")),
    }
}
