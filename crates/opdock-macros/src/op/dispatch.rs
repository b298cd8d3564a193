//! Turns a kernel's function, which may be generic, into the body of one export.

use super::Paired;
use super::form::{Form, Item, element_type};
use super::options::Options;
use crate::function::{self, Wrapped};
use opdock_abi::DLDataType;
use opdock_schema::{DTypeRule, KernelArg, ScalarType};
use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote};
use syn::visit_mut::VisitMut;
use syn::{GenericParam, Ident, Signature, Type, parse_quote};

/// Limits the code's size, as each combination of dtypes is compiled separately.
const MAX_INSTANCES: usize = 256;

/// A type parameter, and how a call decides it.
struct TypeParameter<'a> {
    name: &'a Ident,
    dtypes: Vec<DLDataType>,
    /// The arguments that have its dtype, by position.
    sources: Vec<usize>,
}

impl<'a> TypeParameter<'a> {
    fn new(name: &'a Ident, options: &Options, params: &[Paired<'_>]) -> syn::Result<Self> {
        let refuse = |problem: &str| crate::refuse(name, problem);
        let tensors = params.iter().enumerate().filter_map(|(source, Paired { arg, ty })| {
            let KernelArg::Param(at) = *arg else { return None };
            let tensor = options.schema.params()[at].tensor()?;
            (name == Form::of(ty)?.element()?).then_some((source, at, tensor))
        });
        let tensors: Vec<_> = tensors.collect();
        let Some(&(_, at, first)) = tensors.first() else {
            return refuse(
                "a kernel's type parameter must be the element type of one of its tensors",
            );
        };
        let dtypes = options.dtypes(at, first);
        let is_tied = |(_, other_at, other): &(usize, usize, &opdock_schema::TensorType)| {
            matches!(first.dtype, DTypeRule::Variable(_)) && other.dtype == first.dtype
                || dtypes.len() == 1 && options.dtypes(*other_at, other) == dtypes
        };
        if let Some((_, other, _)) = tensors[1..].iter().find(|it| !is_tied(it)) {
            let [one, other] = [at, *other].map(|at| &options.schema.params()[at].name);
            return refuse(&format!(
                "`{one}` and `{other}` may differ in dtype: give each its own type parameter"
            ));
        } else if dtypes.is_empty() {
            return refuse("list its dtypes in the schema, as in `where T: float32 | bfloat16`");
        } else if let Some(dtype) = dtypes.iter().find(|dtype| element_type(**dtype).is_none()) {
            return refuse(&format!("Rust has no element type for {dtype}: take a view with none"));
        }
        Ok(Self { name, dtypes, sources: tensors.iter().map(|(source, ..)| *source).collect() })
    }
}

struct Substitute<'a>(&'a [(&'a Ident, Type)]);

impl VisitMut for Substitute<'_> {
    fn visit_type_mut(&mut self, ty: &mut Type) {
        let is_it = |name: &Ident| matches!(&*ty, Type::Path(path) if path.path.is_ident(name));
        match self.0.iter().find(|(name, _)| is_it(name)) {
            Some((_, concrete)) => *ty = concrete.clone(),
            None => syn::visit_mut::visit_type_mut(self, ty),
        }
    }
}

fn rust_type(dtype: DLDataType) -> Type {
    let name = Ident::new(element_type(dtype).unwrap_or("u8"), Span::call_site());
    let core = crate::core_path();
    if name == "f16" || name == "bf16" { parse_quote!(#core::#name) } else { parse_quote!(#name) }
}

/// The function for one choice of types. A seed travels as an `i64`, and may be taken as a `u64`.
fn instance(
    options: &Options,
    signature: &Signature,
    params: &[Paired<'_>],
    types: &[(&Ident, Type)],
    name: &str,
) -> syn::Result<Wrapped> {
    let mut concrete = Signature { generics: Default::default(), ..signature.clone() };
    Substitute(types).visit_signature_mut(&mut concrete);
    let mut args: Vec<TokenStream> =
        (0..params.len()).map(function::local).map(|it| quote!(#it)).collect();
    for ((Paired { arg, ty }, input), passed) in
        params.iter().zip(&mut concrete.inputs).zip(&mut args)
    {
        if let (KernelArg::Param(at), syn::FnArg::Typed(typed)) = (*arg, input)
            && options.schema.params()[at].scalar().is_some_and(|it| it.item == ScalarType::Seed)
            && let Some(Form { is_option, item: Item::Scalar(_, taken), .. }) = Form::of(ty)
            && taken == "u64"
        {
            (*typed.ty, *passed) = match is_option {
                true => (parse_quote!(Option<i64>), quote!(#passed.map(i64::cast_unsigned))),
                false => (parse_quote!(i64), quote!(#passed.cast_unsigned())),
            };
        }
    }
    let (function, types) = (&signature.ident, types.iter().map(|(_, ty)| ty));
    function::wrap_call(
        &concrete,
        &quote!(#name),
        None,
        &quote!(#function::<#(#types),*>(#(#args),*)),
    )
}

pub(super) fn wrap(
    options: &Options,
    signature: &Signature,
    params: &[Paired<'_>],
    name: &str,
) -> syn::Result<Wrapped> {
    let mut parameters = Vec::new();
    for generic in &signature.generics.params {
        match generic {
            GenericParam::Type(it) => {
                parameters.push(TypeParameter::new(&it.ident, options, params)?)
            }
            GenericParam::Const(it) => {
                return crate::refuse(it, "a kernel is generic only over dtypes");
            }
            GenericParam::Lifetime(_) => {}
        }
    }
    let count = parameters.iter().try_fold(1_usize, |count, it| count.checked_mul(it.dtypes.len()));
    let Some(count @ ..=MAX_INSTANCES) = count else {
        let problem = format!("a kernel has at most {MAX_INSTANCES} combinations of dtypes");
        return crate::refuse(&signature.generics, problem);
    };
    let instance = |mut number: usize| {
        let choose = |it: &TypeParameter<'_>| {
            let dtype = it.dtypes[number % it.dtypes.len()];
            number /= it.dtypes.len();
            rust_type(dtype)
        };
        let types: Vec<_> =
            parameters.iter().map(|it| it.name).zip(parameters.iter().map(choose)).collect();
        instance(options, signature, params, &types, name).map(|it| (types, it))
    };
    // The first instance also gets the calls whose dtypes match none, and reports the mismatch.
    let (first_types, Wrapped { body: first, metadata }) = instance(0)?;
    if count == 1 {
        return Ok(Wrapped { body: first, metadata });
    }
    let core = crate::core_path();
    let dtype_of = |(_, ty): &(&Ident, Type)| quote!(<#ty as #core::Element>::DTYPE);
    let (found, defaults) = (format_ident!("__opdock_dtypes"), first_types.iter().map(dtype_of));
    let sources = parameters.iter().map(|TypeParameter { sources, .. }| quote!(&[#(#sources),*]));
    let others = (1..count).map(instance).collect::<syn::Result<Vec<_>>>()?;
    let others = others.iter().map(|(types, Wrapped { body, .. })| {
        let dtypes = types.iter().map(dtype_of);
        quote!(if #found == [#(#dtypes),*] { return typed(#body)(__opdock_call); })
    });
    let body = quote! {
        |__opdock_call: #core::Call<'_>| {
            let #found = [#(#core::internal::dtype_among(&__opdock_call, #sources).unwrap_or(#defaults)),*];
            #(#others)*
            typed(#first)(__opdock_call)
        }
    };
    Ok(Wrapped { body, metadata })
}
