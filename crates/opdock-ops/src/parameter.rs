//! Gives a kernel each parameter in exactly its declared type.

use crate::schema::{Literal, Param, Scalar, ScalarType, join};
use opdock_core::abi::*;
use opdock_core::internal::did_you_mean;
use opdock_core::{Array, Context, DType, Described, Device, Object, Result, Value, ensure, fail};

pub(crate) struct Parameter {
    /// Its position in the schema.
    pub(crate) at: usize,
    pub(crate) declared: Scalar,
    /// What it is when it is left out, unless it must be given.
    pub(crate) default: Option<Value>,
    /// The type index of the values that need no converting.
    exact_type: Option<i32>,
}

impl Parameter {
    pub(crate) fn new((at, param): (usize, &Param)) -> Option<Self> {
        let declared = param.scalar()?.clone();
        let exact_type = match declared.item {
            _ if declared.is_list => None,
            ScalarType::Int | ScalarType::Seed => Some(kTVMFFIInt),
            ScalarType::Float => Some(kTVMFFIFloat),
            ScalarType::Bool => Some(kTVMFFIBool),
            ScalarType::DType => Some(kTVMFFIDataType),
            ScalarType::Device => Some(kTVMFFIDevice),
            _ => None,
        };
        let default = declared.default.as_ref().or(declared.is_optional.then_some(&Literal::None));
        Some(Self { at, default: default.map(value_of), declared, exact_type })
    }

    #[inline]
    pub(crate) fn is_exact(&self, value: &Value) -> bool {
        Some(value.type_index()) == self.exact_type
    }

    /// The value in the declared type. An integer becomes a float, and a name a dtype or a device.
    pub(crate) fn convert(&self, value: &Value) -> Result<Value> {
        if self.declared.is_optional && value.is_none() {
            return Ok(Value::NONE);
        } else if !self.declared.is_list {
            return self.convert_item(value);
        }
        let Some(items) = value.try_items()? else {
            fail!(TypeError, "expected {}, got {}", self.declared, value.type_name())
        };
        let convert = |(at, item)| self.convert_item(item).context(|| format!("item {at}"));
        Array::try_from_items(items.iter().enumerate().map(convert)).map(Value::from)
    }

    fn convert_item(&self, value: &Value) -> Result<Value> {
        Ok(match self.declared.item {
            // A bool here is most likely a flag that was passed one place too early.
            item @ (ScalarType::Int | ScalarType::Float | ScalarType::Seed)
                if value.type_index() == kTVMFFIBool =>
            {
                fail!(TypeError, "expected {}, got bool", item.name())
            }
            ScalarType::Int => value.get::<i64>()?.into(),
            ScalarType::Float => value.get::<f64>()?.into(),
            ScalarType::Bool => value.get::<bool>()?.into(),
            ScalarType::DType => value.get::<DType>()?.into(),
            ScalarType::Device => value.get::<Device>()?.into(),
            ScalarType::Seed => match value.integer_words() {
                Some([bits] | [bits, 0]) => (*bits).into(),
                Some(_) => fail!(OverflowError, "{value:?} does not fit in 64 bits"),
                None => return Err(value.mismatch(i64::schema)),
            },
            ScalarType::Str => {
                self.check_choice(value.to_str()?).and_then(|()| value.try_clone())?
            }
            _ => self.check_object(value).map(|()| value.clone())?,
        })
    }

    fn check_choice(&self, text: &str) -> Result<()> {
        let choices = &self.declared.choices;
        ensure!(
            choices.is_empty() || choices.iter().any(|choice| choice == text),
            ValueError,
            "{text:?} is not one of {}{}",
            join(choices.iter().map(|choice| format!("{choice:?}")), ", "),
            did_you_mean(text, choices)
        );
        Ok(())
    }

    fn check_object(&self, value: &Value) -> Result<()> {
        // A tensor or a container here would escape the checks of overlap.
        let is_opaque = |object: &&Object| {
            let index = object.type_index();
            ![
                kTVMFFITensor,
                kTVMFFIArray,
                kTVMFFIList,
                kTVMFFIMap,
                kTVMFFIDict,
                kTVMFFIStr,
                kTVMFFIBytes,
            ]
            .contains(&index)
        };
        let fits = match (value.as_object().filter(is_opaque), &self.declared.type_key) {
            (Some(object), Some(key)) => object.type_info()?.lineage().any(|it| it.key() == key),
            (Some(_), None) => true,
            (None, key) => key.is_none() && value.type_index() == kTVMFFIOpaquePtr,
        };
        let wanted = self.declared.type_key.as_deref().unwrap_or("an opaque object");
        ensure!(fits, TypeError, "expected {wanted}, got {}", value.type_name());
        Ok(())
    }
}

/// A schema's default as a kernel gets it. A seed keeps its bits.
pub fn value_of(literal: &Literal) -> Value {
    match literal {
        Literal::None => Value::NONE,
        Literal::Bool(flag) => (*flag).into(),
        Literal::Int(number) => (*number as i64).into(),
        Literal::Float(number) => (*number).into(),
        Literal::Str(text) => text.as_str().into(),
        Literal::DType(dtype) => DType::from(*dtype).into(),
        Literal::Device(device) => Device::from(*device).into(),
        Literal::List(items) => items.iter().map(value_of).collect::<Array>().into(),
    }
}
