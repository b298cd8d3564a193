//! `#[op]`: an export, and a manifest that declares it as an op's kernel.

use crate::function::wrap;
use proc_macro2::TokenStream;
use quote::quote;
use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};
use syn::{Error, Ident, ItemFn, LitBool, LitByteStr, LitInt, LitStr, Path, Token};

/// The lines of an `[[op]]` table.
struct Entry {
    schema: LitStr,
    target: String,
    kernels: Vec<String>,
    keys: Vec<String>,
    /// The functions that it names, for the compiler to check that they exist.
    functions: Vec<Path>,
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

impl Entry {
    fn parse(input: ParseStream<'_>) -> syn::Result<Self> {
        let schema = input.parse().map_err(|error| {
            Error::new(error.span(), "start with the schema, as in `#[op(\"add_one(x: float32[N]) -> (y: float32[N])\")]`")
        })?;
        let mut entry = Self {
            schema,
            target: "cpu".to_owned(),
            kernels: Vec::new(),
            keys: Vec::new(),
            functions: Vec::new(),
        };
        while input.parse::<Option<Token![,]>>()?.is_some() && !input.is_empty() {
            entry.option(input)?;
        }
        Ok(entry)
    }

    fn function(&mut self, input: ParseStream<'_>) -> syn::Result<String> {
        let path: Path = input.parse()?;
        let name =
            path.segments.last().map(|last| last.ident.unraw().to_string()).unwrap_or_default();
        self.functions.push(path);
        Ok(quoted(&name))
    }

    fn option(&mut self, input: ParseStream<'_>) -> syn::Result<()> {
        let key: Ident = input.parse()?;
        if key == "kernel" {
            let target;
            syn::parenthesized!(target in input);
            let target = quoted(&target.parse::<LitStr>()?.value());
            input.parse::<Token![=]>()?;
            let function = self.function(input)?;
            self.kernels.push(format!("{target} = {function}"));
            return Ok(());
        }
        input.parse::<Token![=]>()?;
        let value = match key.to_string().as_str() {
            "target" => return input.parse().map(|target: LitStr| self.target = target.value()),
            "infer" | "setup" | "teardown" | "before" | "after" => self.function(input)?,
            "backward" | "workspace" => quoted(&input.parse::<LitStr>()?.value()),
            "strided" => input.parse::<LitBool>()?.value.to_string(),
            "alignment" => input.parse::<LitInt>()?.base10_digits().to_owned(),
            "args" => {
                let names;
                syn::bracketed!(names in input);
                let names =
                    names.parse_terminated(<LitStr as syn::parse::Parse>::parse, Token![,])?;
                format!(
                    "[{}]",
                    names.iter().map(|name| quoted(&name.value())).collect::<Vec<_>>().join(", ")
                )
            }
            _ => {
                let known = "target, kernel, infer, setup, teardown, before, after, backward, workspace, strided, alignment, args";
                return Err(Error::new_spanned(
                    key,
                    format!("unknown option; the options are {known}"),
                ));
            }
        };
        self.keys.push(format!("{key} = {value}"));
        Ok(())
    }

    fn manifest(&self, function: &str, doc: &str) -> String {
        let of_crate =
            |variable, default| quoted(std::env::var(variable).as_deref().unwrap_or(default));
        let own = format!("{} = {}", quoted(&self.target), quoted(function));
        format!(
            "format = 1\nname = {}\nversion = {}\n[[op]]\nschema = {}\ndoc = {}\nkernels = {{ {} }}\n{}\n",
            of_crate("CARGO_CRATE_NAME", "plugin"),
            of_crate("CARGO_PKG_VERSION", "0.0.0"),
            quoted(&self.schema.value()),
            quoted(doc),
            [&[own], &self.kernels[..]].concat().join(", "),
            self.keys.join("\n"),
        )
    }
}

pub fn expand(options: TokenStream, item: &ItemFn) -> syn::Result<TokenStream> {
    let entry = Entry::parse.parse2(options)?;
    let (name, doc) = (item.sig.ident.unraw().to_string(), crate::doc_comment(&item.attrs));
    let export = crate::export::symbols(&name, &doc, &wrap(&item.sig, &quote!(#name), None)?);
    let manifest = entry.manifest(&name, &doc) + "\0";
    let (length, bytes) =
        (manifest.len(), LitByteStr::new(manifest.as_bytes(), entry.schema.span()));
    let (symbol, functions) = (format!("__opdock_manifest_{name}"), &entry.functions);
    Ok(quote! {
        #export

        const _: () = {
            #[unsafe(export_name = #symbol)]
            static MANIFEST: [u8; #length] = *#bytes;
            #(let _ = #functions;)*
        };
    })
}
