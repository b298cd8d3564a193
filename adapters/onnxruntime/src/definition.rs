//! One overload of an op, as the table of functions through which ONNX Runtime asks about it.

use crate::api::{Api, VERSION, c_text, element_type};
use crate::kernel::Kernel;
use crate::{ports, shapes};
use opdock::ops::schema::{Arity, TensorType};
use opdock::ops::{Op, Schema};
use opdock::{DType, Result, fail};
use opdock_adapter::without_panics;
use ort_sys::OrtCustomOpInputOutputCharacteristic::{self as Presence, *};
use ort_sys::{
    ONNXTensorElementDataType as ElementType, OrtApi, OrtCustomOp, OrtKernelContext, OrtKernelInfo,
    OrtMemType, OrtShapeInferContext, OrtStatusPtr,
};
use std::ffi::{CString, c_char, c_int, c_void};

const ANY: ElementType = ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;

#[repr(C)]
pub(crate) struct Definition {
    /// It comes first, so a pointer to it is one to the whole.
    table: OrtCustomOp,
    pub(crate) api: Api,
    /// The op's full name, and its schema when it was registered.
    pub(crate) name: String,
    pub(crate) schema: Schema,
    op_type: CString,
    inputs: Vec<(ElementType, Presence)>,
    outputs: Vec<(ElementType, Presence)>,
}

impl Definition {
    /// An op that ONNX cannot express accepts any node, whose kernel then fails with the reason.
    pub(crate) fn all(api: Api, op: &Op) -> Vec<Self> {
        let schema = op.schema();
        let define = |inputs, outputs| Self {
            table: TABLE,
            api,
            name: op.name().to_owned(),
            schema: schema.clone(),
            op_type: c_text(schema.name()),
            inputs,
            outputs,
        };
        if ports::why_refused(schema).is_some() {
            let anything = vec![(ANY, INPUT_OUTPUT_VARIADIC)];
            return vec![define(anything.clone(), anything)];
        }
        let overload = |dtypes: Vec<Option<DType>>| {
            let port = |(at, tensor): (usize, &TensorType)| {
                let presence = match tensor.arity {
                    Arity::One => INPUT_OUTPUT_REQUIRED,
                    Arity::Optional => INPUT_OUTPUT_OPTIONAL,
                    Arity::Variadic => INPUT_OUTPUT_VARIADIC,
                };
                (dtypes[at].and_then(element_type).unwrap_or(ANY), presence)
            };
            // ONNX Runtime lets only an optional output have an open type.
            let relaxed = |(dtype, presence)| {
                (dtype, if dtype == ANY { INPUT_OUTPUT_OPTIONAL } else { presence })
            };
            let outputs = ports::outputs(schema).map(port).map(relaxed).collect();
            define(ports::inputs(schema).map(port).collect(), outputs)
        };
        ports::overloads(schema).into_iter().map(overload).collect()
    }

    /// Fails if ONNX cannot express the op.
    pub(crate) fn check(&self) -> Result<()> {
        let Some(reason) = ports::why_refused(&self.schema) else { return Ok(()) };
        fail!(TypeError, "{} cannot run in ONNX Runtime: {reason}", self.name)
    }
}

/// Defines functions whose first parameter is the table of a definition.
macro_rules! methods {
    ($($name:ident($it:ident $(, $parameter:ident: $type:ty)*) -> $result:ty $body:block)*) => {$(
        unsafe extern "system" fn $name(table: *const OrtCustomOp $(, $parameter: $type)*) -> $result {
            // SAFETY: the table is the start of a definition, which is never freed.
            let $it: &'static Definition = unsafe { &*table.cast() };
            $body
        }
    )*};
}

methods! {
    op_type(it) -> *const c_char { it.op_type.as_ptr() }
    on_cpu(_it) -> *const c_char { std::ptr::null() }
    input_count(it) -> usize { it.inputs.len() }
    output_count(it) -> usize { it.outputs.len() }
    input_type(it, at: usize) -> ElementType { it.inputs.get(at).map_or(ANY, |port| port.0) }
    output_type(it, at: usize) -> ElementType { it.outputs.get(at).map_or(ANY, |port| port.0) }
    input_presence(it, at: usize) -> Presence { it.inputs.get(at).map_or(INPUT_OUTPUT_OPTIONAL, |port| port.1) }
    output_presence(it, at: usize) -> Presence { it.outputs.get(at).map_or(INPUT_OUTPUT_OPTIONAL, |port| port.1) }
    memory_type(_it, _at: usize) -> OrtMemType { OrtMemType::OrtMemTypeDefault }
    is_homogeneous(it) -> c_int { it.inputs.last().is_some_and(|port| port.0 != ANY).into() }
    zero(_it) -> c_int { 0 }
    first_version(_it) -> c_int { 1 }
    last_version(_it) -> c_int { c_int::MAX }
    create(it, _api: *const OrtApi, info: *const OrtKernelInfo, kernel: *mut *mut c_void) -> OrtStatusPtr {
        it.api.status(without_panics(|| {
            // SAFETY: ONNX Runtime passes a node's info, and a place for its kernel.
            unsafe { kernel.write(Box::into_raw(Box::new(Kernel::new(it, info)?)).cast()) };
            Ok(())
        }))
    }
    infer(it, context: *mut OrtShapeInferContext) -> OrtStatusPtr {
        // What cannot be inferred stays unknown, and what is wrong is an error of the run.
        // SAFETY: ONNX Runtime passes the context of one of this op's nodes.
        _ = without_panics(|| it.check().and_then(|()| unsafe { shapes::infer(it, context) }));
        OrtStatusPtr::default()
    }
}

unsafe extern "system" fn compute(
    kernel: *mut c_void,
    context: *mut OrtKernelContext,
) -> OrtStatusPtr {
    // SAFETY: ONNX Runtime passes a box that `create` made, and that `destroy` has not freed.
    let kernel = unsafe { &*kernel.cast::<Kernel>() };
    // SAFETY: the context is of a run of that kernel's node.
    kernel.definition.api.status(without_panics(|| unsafe { kernel.compute(context) }))
}

unsafe extern "system" fn destroy(kernel: *mut c_void) {
    _ = without_panics(|| {
        // SAFETY: the kernel is from `create`, and is destroyed once.
        drop((!kernel.is_null()).then(|| unsafe { Box::from_raw(kernel.cast::<Kernel>()) }));
        Ok(())
    });
}

const TABLE: OrtCustomOp = OrtCustomOp {
    version: VERSION,
    CreateKernel: None,
    GetName: Some(op_type),
    GetExecutionProviderType: Some(on_cpu),
    GetInputType: Some(input_type),
    GetInputTypeCount: Some(input_count),
    GetOutputType: Some(output_type),
    GetOutputTypeCount: Some(output_count),
    KernelCompute: None,
    KernelDestroy: Some(destroy),
    GetInputCharacteristic: Some(input_presence),
    GetOutputCharacteristic: Some(output_presence),
    GetInputMemoryType: Some(memory_type),
    GetVariadicInputMinArity: Some(zero),
    GetVariadicInputHomogeneity: Some(is_homogeneous),
    GetVariadicOutputMinArity: Some(zero),
    GetVariadicOutputHomogeneity: Some(zero),
    CreateKernelV2: Some(create),
    KernelComputeV2: Some(compute),
    InferOutputShapeFn: Some(infer),
    GetStartVersion: Some(first_version),
    GetEndVersion: Some(last_version),
    GetMayInplace: None,
    ReleaseMayInplace: None,
    GetAliasMap: None,
    ReleaseAliasMap: None,
};
