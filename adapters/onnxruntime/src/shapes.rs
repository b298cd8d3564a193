//! The shapes of a node's outputs, from its op's schema.

use crate::api::{Api, ask, c_text, call, dtype_of, element_type};
use crate::definition::Definition;
use crate::ports;
use opdock::ops::schema::{Arity, DTypeRule, Dim, Literal, Param, ScalarType, TensorType};
use opdock::{DType, Result, error};
use ort_sys::{OrtOpAttrType, OrtShapeInferContext};
use std::ffi::{CStr, CString};
use std::sync::atomic::{AtomicU64, Ordering};

/// ONNX Runtime takes sizes with the same symbol to be equal, so each unknown size gets its own.
fn new_symbol() -> String {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    format!("opdock_{}", COUNT.fetch_add(1, Ordering::Relaxed))
}

/// A node whose shapes are being inferred.
struct Node {
    api: Api,
    context: *mut OrtShapeInferContext,
}

/// # Safety
/// The context is that of one of the definition's nodes.
pub(crate) unsafe fn infer(
    definition: &Definition,
    context: *mut OrtShapeInferContext,
) -> Result<()> {
    let (node, schema) = (Node { api: definition.api, context }, &definition.schema);
    let mut known: Vec<(&str, Vec<String>)> = Vec::new();
    let mut variables: Vec<Option<DType>> = vec![None; schema.dtype_variables().len()];
    let mut outputs = Vec::new();
    for (port, (at, declared)) in ports::inputs(schema).enumerate() {
        let (dtype, shape) = node.input(port, declared)?.unzip();
        if let DTypeRule::Variable(variable) = declared.dtype {
            variables[variable] = variables[variable].or(dtype);
        }
        outputs.extend(declared.written.then(|| dtype.zip(shape.clone().flatten())));
        known.extend(shape.flatten().map(|shape| (&*schema.params()[at].name, shape)));
    }
    for param in schema.inputs() {
        match param.scalar().and_then(|it| Some((it.item, it.binds?))) {
            Some((ScalarType::DType, variable)) => variables[variable] = node.dtype(param)?,
            Some(_) => {
                known.extend(node.integer(param)?.map(|it| (&*param.name, vec![it.to_string()])))
            }
            None => {}
        }
    }
    let named = schema.dtype_variables().iter().zip(&variables);
    known.extend(named.filter_map(|(it, dtype)| Some((&*it.name, vec![(*dtype)?.to_string()]))));
    known.extend(
        schema.bounds().iter().map(|it| (&*schema.dim_names()[it.slot], vec![new_symbol()])),
    );

    let sizes: Vec<Vec<&str>> =
        known.iter().map(|(_, it)| it.iter().map(String::as_str).collect()).collect();
    let known: Vec<_> =
        known.iter().zip(&sizes).map(|((name, _), sizes)| (*name, &**sizes)).collect();
    let declared = schema.outputs().iter().filter_map(Param::tensor);
    for (declared, shape) in declared.zip(schema.infer_symbolic(&known).unwrap_or_default()) {
        let dtype = match (&declared.dtype, schema.allowed_dtypes(declared)) {
            (_, [only]) => Some((*only).into()),
            (DTypeRule::Variable(variable), _) => variables[*variable],
            _ => None,
        };
        let size = |dim: &Dim| {
            if matches!(dim, Dim::Computed(..)) { new_symbol() } else { dim.to_string() }
        };
        // The node may lack an optional output, and that cannot be asked here.
        let dtype = dtype.filter(|_| declared.arity == Arity::One);
        outputs.push(dtype.zip(Some(shape.iter().map(size).collect())));
    }
    let mut outputs =
        outputs.iter().enumerate().filter_map(|(port, it)| Some((port, it.as_ref()?)));
    outputs.try_for_each(|(port, (dtype, shape))| node.set_output(port, *dtype, shape))
}

impl Node {
    /// An input's dtype, and its sizes as numbers or symbols if its rank is known.
    fn input(
        &self,
        port: usize,
        declared: &TensorType,
    ) -> Result<Option<(DType, Option<Vec<String>>)>> {
        let Self { api, context } = *self;
        // SAFETY: the context is valid, owns what it gives, and fills a place for each axis.
        unsafe {
            if port >= ask!(api, ShapeInferContext_GetInputCount(context))? {
                return Ok(None);
            }
            let (info, mut number) =
                (ask!(api, ShapeInferContext_GetInputTypeShape(context, port))?, 0_i32);
            if info.is_null() {
                return Ok(None);
            }
            call!(api, GetTensorElementType(info, (&raw mut number).cast()))?;
            let rank = ask!(api, GetDimensionsCount(info))?;
            let (mut numbers, mut symbols) = (vec![-1; rank], vec![c"".as_ptr(); rank]);
            call!(api, GetDimensions(info, numbers.as_mut_ptr(), rank))?;
            call!(api, GetSymbolicDimensions(info, symbols.as_mut_ptr(), rank))?;
            let size = |(number, symbol): (i64, _)| match CStr::from_ptr(symbol).to_str() {
                _ if number >= 0 => number.to_string(),
                Ok(name) if !name.is_empty() && name.parse::<i64>().is_err() => name.to_owned(),
                _ => new_symbol(),
            };
            // A tensor whose rank is unknown looks like one with no axes.
            let is_scalar =
                declared.batch_at.is_none() && declared.dims.as_ref().is_some_and(Vec::is_empty);
            let shape = (rank > 0 || is_scalar)
                .then(|| numbers.into_iter().zip(symbols).map(size).collect());
            Ok(Some((dtype_of(number.into())?, shape)))
        }
    }

    /// Copies an attribute into `buffer`, and gives its length if the node has it.
    fn read(&self, param: &Param, kind: OrtOpAttrType, buffer: &mut [u8]) -> Result<Option<usize>> {
        let Self { api, context } = *self;
        // SAFETY: the context is valid, and no more is written than the buffer's length.
        unsafe {
            let found =
                ask!(api, ShapeInferContext_GetAttribute(context, c_text(&param.name).as_ptr()));
            let read =
                |it| ask!(api, ReadOpAttr(it, kind, buffer.as_mut_ptr().cast(), buffer.len()));
            found.ok().filter(|it| !it.is_null()).map(read).transpose()
        }
    }

    fn integer(&self, param: &Param) -> Result<Option<i64>> {
        #[repr(align(8))]
        struct Word([u8; 8]);
        let mut word = Word([0; 8]);
        Ok(self
            .read(param, OrtOpAttrType::ORT_OP_ATTR_INT, &mut word.0)?
            .map(|_| i64::from_ne_bytes(word.0)))
    }

    fn dtype(&self, param: &Param) -> Result<Option<DType>> {
        let mut name = [0; 32];
        match (self.integer(param), param.scalar().and_then(|it| it.default.as_ref())) {
            (Ok(Some(number)), _) => dtype_of(number).map(Some),
            (Ok(None), Some(Literal::DType(default))) => Ok(Some((*default).into())),
            (Ok(None), _) => Ok(None),
            (Err(_), _) => {
                self.read(param, OrtOpAttrType::ORT_OP_ATTR_STRING, &mut name)?;
                String::from_utf8_lossy(&name).trim_end_matches('\0').parse().map(Some)
            }
        }
    }

    fn set_output(&self, port: usize, dtype: DType, shape: &[String]) -> Result<()> {
        let Self { api, context } = *self;
        let element =
            element_type(dtype).ok_or_else(|| error!(TypeError, "ONNX Runtime has no {dtype}"))?;
        let size = |size: &String| {
            size.parse().map_or((-1_i64, c_text(size)), |it| (it, CString::default()))
        };
        let (numbers, symbols): (Vec<_>, Vec<_>) = shape.iter().map(size).unzip();
        let mut symbols: Vec<_> = symbols.iter().map(|it| it.as_ptr()).collect();
        // SAFETY: each array has an item for each axis, and the info is ours until it is released.
        unsafe {
            let info = ask!(api, CreateTensorTypeAndShapeInfo())?;
            let mut fill = || {
                call!(api, SetTensorElementType(info, element))?;
                call!(api, SetDimensions(info, numbers.as_ptr(), shape.len()))?;
                call!(api, SetSymbolicDimensions(info, symbols.as_mut_ptr(), shape.len()))?;
                call!(api, ShapeInferContext_SetOutputTypeShape(context, port, info))
            };
            let outcome = fill();
            (api.table().ReleaseTensorTypeAndShapeInfo)(info);
            outcome
        }
    }
}
