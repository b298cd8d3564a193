//! `#[op]`: an export, and a manifest that declares it as an op's kernel.

mod dispatch;
mod fit;
mod form;
mod options;

use crate::refuse;
use opdock_schema::KernelArg;
use options::Options;
use proc_macro2::TokenStream;
use quote::quote;
use syn::ext::IdentExt;
use syn::parse::Parser;
use syn::{Error, FnArg, ItemFn, LitByteStr, Signature, Type};

/// One of the function's parameters, with what the op passes for it.
struct Paired<'a> {
    arg: KernelArg,
    ty: &'a Type,
}

pub fn expand(options: TokenStream, item: &ItemFn) -> syn::Result<TokenStream> {
    let options = Options::parse.parse2(options)?;
    let params = pair(&options, &item.sig)?;
    fit::check(&options, &item.sig, &params)?;

    let (name, doc) = (item.sig.ident.unraw().to_string(), crate::doc_comment(&item.attrs));
    let wrapped = dispatch::wrap(&options, &item.sig, &params, &name)?;
    let export = crate::export::symbols(&name, &doc, &wrapped);
    let manifest = options.manifest(&name, &doc) + "\0";
    let (length, bytes) =
        (manifest.len(), LitByteStr::new(manifest.as_bytes(), options.text.span()));
    let (symbol, functions) = (format!("__opdock_manifest_{name}"), &options.functions);
    Ok(quote! {
        #export

        const _: () = {
            #[unsafe(export_name = #symbol)]
            static MANIFEST: [u8; #length] = *#bytes;
            #(let _ = #functions;)*
        };
    })
}

/// Matches the function's parameters to the kernel's arguments, by position.
fn pair<'a>(options: &Options, signature: &'a Signature) -> syn::Result<Vec<Paired<'a>>> {
    let (schema, args) = (&options.schema, options.kernel_args()?);
    let names = signature.inputs.iter().map(|input| Ok(crate::function::parameter(input, None)?.0));
    let names = names.collect::<syn::Result<Vec<_>>>()?;
    if names.len() != args.len() {
        let wanted = opdock_schema::join(args.iter().map(|arg| schema.name_of(*arg)), ", ");
        let problem = format!(
            "the kernel's arguments are ({wanted}), but the function takes {}",
            names.len()
        );
        return Err(Error::new(signature.paren_token.span.join(), problem));
    } else if let Some((at, problem)) = schema.find_misplaced(&args, &names) {
        return refuse(&signature.inputs[at], problem);
    }
    let types = signature.inputs.iter().filter_map(|input| match input {
        FnArg::Typed(typed) => Some(&*typed.ty),
        FnArg::Receiver(_) => None,
    });
    Ok(args.into_iter().zip(types).map(|(arg, ty)| Paired { arg, ty }).collect())
}
