//! Checks that a function can take every call that its schema allows.

use super::Paired;
use super::form::{Access, Form, Item, element_type, is_element_type, named};
use super::options::Options;
use crate::refuse;
use opdock_schema::{Arity, KernelArg, Kind, Layout, Scalar, ScalarType, TensorType, join};
use syn::{ReturnType, Signature, Type};

pub(super) fn check(
    options: &Options,
    signature: &Signature,
    params: &[Paired<'_>],
) -> syn::Result<()> {
    let schema = &options.schema;
    for Paired { arg, ty } in params {
        let Some(form) = Form::of(ty) else { continue };
        let (declared, advice) = match *arg {
            KernelArg::Param(at) => {
                let param = &schema.params()[at];
                let advice = match &param.kind {
                    Kind::Tensor(tensor) => tensor_advice(options, at, tensor, &form),
                    Kind::Scalar(scalar) => scalar_advice(scalar, &form),
                };
                (schema.type_of(param), advice)
            }
            KernelArg::Workspace => ("uint8[_]".to_owned(), workspace_advice(&form)),
            KernelArg::State | KernelArg::Size(_) => continue,
        };
        if let Some(advice) = advice {
            return refuse(ty, format!("`{}: {declared}` {advice}", schema.name_of(*arg)));
        }
    }
    if !schema.bounds().is_empty() && returns_nothing(&signature.output) {
        let names = join(schema.bounds().iter().map(|it| &schema.dim_names()[it.slot]), " and ");
        let problem = format!("the data decides {names}, so the function must return that");
        return refuse(&signature.ident, problem);
    }
    Ok(())
}

fn returns_nothing(output: &ReturnType) -> bool {
    let ReturnType::Type(_, ty) = output else { return true };
    let success = named(ty).filter(|(name, _)| name == "Result").and_then(|(_, inner)| inner);
    matches!(success.unwrap_or(ty), Type::Tuple(tuple) if tuple.elems.is_empty())
}

fn wrapper_advice(form: &Form, is_optional: bool, is_many: bool) -> Option<&'static str> {
    if is_optional && !form.is_option {
        Some("may be none: take an `Option`")
    } else if is_many && !form.is_vec {
        Some("has any number of items: take a `Vec`")
    } else {
        (!is_many && form.is_vec).then_some("is not a list: take no `Vec`")
    }
}

fn tensor_advice(options: &Options, at: usize, tensor: &TensorType, form: &Form) -> Option<String> {
    let Item::Tensor { access, is_slice, element } = &form.item else {
        return Some("is a tensor: take a slice or a view".to_owned());
    };
    let is_on_cpu = options.target.is_cpu() || tensor.on_cpu;
    let advice = match access {
        Access::Writes if !tensor.written => {
            Some("is only read: mark it `mut`, or take `&[T]` or `TensorView`")
        }
        Access::Reads if tensor.written && is_on_cpu => {
            Some("is written: take `&mut [T]` or `TensorViewMut`")
        }
        _ if element.is_some() && !is_on_cpu => {
            Some("is on a device: take a view with no element type")
        }
        _ if *is_slice && options.layout(tensor) != Layout::Packed => {
            Some("may have gaps, and a slice cannot: take a view")
        }
        _ => wrapper_advice(form, tensor.arity == Arity::Optional, tensor.arity == Arity::Variadic),
    };
    advice.map(str::to_owned).or_else(|| {
        let element = element.as_deref().filter(|name| is_element_type(name))?;
        let dtypes = options.dtypes(at, tensor);
        let other = dtypes.iter().find(|dtype| element_type(**dtype) != Some(element))?;
        let cure = if dtypes.len() > 1 {
            ": make the function generic, or name its dtype in `target`"
        } else {
            ""
        };
        Some(format!("can hold {other}, which is not `{element}`{cure}"))
    })
}

fn scalar_advice(scalar: &Scalar, form: &Form) -> Option<String> {
    use ScalarType::*;
    let converts = |taken: ScalarType, name: &str| match scalar.item {
        Int => [Int, Float, Bool].contains(&taken),
        Bool => [Bool, Int].contains(&taken),
        Str => [Str, DType, Device].contains(&taken),
        Seed => name == "i64" || name == "u64" && !form.is_vec,
        declared => declared == taken,
    };
    match &form.item {
        Item::Tensor { .. } if scalar.is_list => Some("is no tensor: take a `Vec`".to_owned()),
        Item::Tensor { .. } => Some("is no tensor".to_owned()),
        Item::Scalar(taken, name) if !converts(*taken, name) => {
            Some(format!("cannot be taken as `{name}`"))
        }
        Item::Scalar(..) => {
            wrapper_advice(form, scalar.is_optional, scalar.is_list).map(str::to_owned)
        }
    }
}

fn workspace_advice(form: &Form) -> Option<String> {
    let is_tensor = matches!(form.item, Item::Tensor { .. }) && !form.is_vec;
    let has_bytes = form.element().is_none_or(|name| name == "u8" || !is_element_type(name));
    (!is_tensor || !has_bytes).then(|| "is a tensor of bytes: take `&mut [u8]`".to_owned())
}
