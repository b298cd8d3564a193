//! Values on their way to and from a kernel's stack.

use crate::Provider;
use crate::loans::Loans;
use crate::schema::Type;
use opdock_core::{Context, DType, Device, Result, Value, ensure, error, fail};
use opdock_torch_abi::{Handle, TorchTensor, ask};

/// From PyTorch 2.16 on, a `SymInt` below this is a pointer to a symbol, and no number.
const LEAST_SYMINT: i64 = -(1 << 62);

/// Nothing is traced here, so every symbolic integer is a plain one.
pub(crate) fn plain_symint(word: i64) -> Result<i64> {
    ensure!(word >= LEAST_SYMINT, ValueError, "{word} is too low for a `SymInt`");
    Ok(word)
}

/// A value of the stack, which frees what it holds when it is dropped.
pub(crate) enum Item {
    Word(u64),
    Tensor(TorchTensor),
    Text(Value),
    Optional(Option<Box<Item>>),
    List(Vec<Item>),
}

impl Item {
    /// An argument as its kernel takes it.
    pub(crate) fn of<'a>(
        loans: &mut Loans<'a>,
        kind: &Type,
        value: &'a Value,
        is_written: bool,
    ) -> Result<Self> {
        let provider = loans.provider;
        let number = |number: i32| Self::Word(number.cast_unsigned().into());
        Ok(match kind {
            Type::Optional(_) if value.is_none() => Self::Optional(None),
            Type::Optional(inner) => {
                Self::Optional(Some(Self::of(loans, inner, value, is_written)?.into()))
            }
            Type::Tensor => Self::Tensor(loans.lend(value, is_written)?),
            Type::List(inner) => {
                // SAFETY: an `Item` borrows nothing, so only `loans` itself refers to them later.
                let items = unsafe { loans.items_of(value) }?.iter().enumerate();
                let item = |(at, it)| {
                    Self::of(loans, inner, it, is_written).context(|| format!("item {at}"))
                };
                Self::List(items.map(item).collect::<Result<_>>()?)
            }
            Type::Int => Self::Word(value.get::<i64>()?.cast_unsigned()),
            Type::SymInt => Self::Word(plain_symint(value.get()?)?.cast_unsigned()),
            Type::Float => Self::Word(value.get::<f64>()?.to_bits()),
            Type::Bool => Self::Word(value.get::<bool>()?.into()),
            Type::Str => Self::Text(value.to_str()?.into()),
            Type::ScalarKind => number(provider.torch.number_of(value.get::<DType>()?)?),
            Type::Device => {
                let (kind, index) = provider.torch.numbers_of(value.get::<Device>()?)?;
                Self::Word(u64::from(kind.cast_unsigned()) << 32 | u64::from(index.cast_unsigned()))
            }
            Type::Named(set) => {
                let name = value.to_str()?;
                ensure!(
                    set.names.contains(&name),
                    ValueError,
                    "`{name}` is none of {}",
                    set.names.join(", ")
                );
                number(provider.constant(set.family, name)?)
            }
            Type::Other(name) => fail!(NotImplementedError, "opdock cannot pass a `{name}`"),
        })
    }

    /// Only a lack of memory fails this.
    pub(crate) fn into_raw(self, provider: &Provider) -> Result<u64> {
        let torch = &provider.torch;
        Ok(match self {
            Self::Word(word) => word,
            Self::Tensor(tensor) => tensor.into_raw(),
            Self::Optional(None) => 0,
            Self::Optional(Some(item)) => torch.boxed(item.into_raw(provider)?)?,
            Self::Text(text) => {
                let text = text.to_str()?;
                // SAFETY: the text has that many bytes, which are copied.
                unsafe {
                    ask!(torch, torch_new_string_handle(text.as_ptr().cast(), text.len()))? as u64
                }
            }
            // SAFETY: the list is new, and has room for each item.
            Self::List(items) => unsafe {
                let list = ask!(torch, torch_new_list_reserve_size(items.len()))?;
                for item in items {
                    (torch.functions.torch_list_push_back)(list, item.into_raw(provider)?);
                }
                list as u64
            },
        })
    }

    /// All that `raw` holds is freed, even if a part cannot be read.
    ///
    /// # Safety
    /// `raw` is of this type, and is not used again.
    pub(crate) unsafe fn take(provider: &'static Provider, kind: &Type, raw: u64) -> Result<Self> {
        let torch = &provider.torch;
        // SAFETY: the caller gives up `raw`, whose type is `kind`, so each part has its inner type.
        Ok(unsafe {
            match kind {
                Type::Tensor => Self::Tensor(TorchTensor::adopt(torch, raw as Handle)),
                Type::Str => Self::Text(torch.take_text(raw)?),
                Type::Optional(inner) => {
                    let item = torch.unboxed(raw).map(|it| Self::take(provider, inner, it));
                    Self::Optional(item.transpose()?.map(Box::new))
                }
                Type::List(inner) => {
                    let items: Vec<_> = torch
                        .take_items(raw)?
                        .into_iter()
                        .map(|it| Self::take(provider, inner, it))
                        .collect();
                    Self::List(items.into_iter().collect::<Result<_>>()?)
                }
                _ => Self::Word(raw),
            }
        })
    }

    /// A result as its caller gets it.
    pub(crate) fn into_value(
        self,
        loans: &mut Loans<'_>,
        kind: &Type,
        is_alias: bool,
    ) -> Result<Value> {
        let provider = loans.provider;
        Ok(match (self, kind) {
            (Self::Tensor(tensor), _) => loans.receive(tensor, is_alias)?.into(),
            (Self::Text(text), _) => text,
            (Self::Optional(Some(item)), Type::Optional(inner)) => {
                item.into_value(loans, inner, is_alias)?
            }
            (Self::List(items), Type::List(inner)) => {
                let items = items.into_iter().map(|it| it.into_value(loans, inner, is_alias));
                items.collect::<Result<Vec<_>>>()?.into()
            }
            (Self::Optional(_) | Self::List(_), _) => Value::NONE,
            (Self::Word(raw), Type::Int | Type::SymInt) => {
                let number = raw.cast_signed();
                ensure!(
                    *kind == Type::Int || number >= LEAST_SYMINT,
                    ValueError,
                    "it is a symbolic integer"
                );
                number.into()
            }
            (Self::Word(raw), Type::Float) => f64::from_bits(raw).into(),
            (Self::Word(raw), Type::Bool) => (raw as u8 != 0).into(),
            (Self::Word(raw), Type::ScalarKind) => provider.torch.dtype_of(raw as i32)?.into(),
            (Self::Word(raw), Type::Device) => {
                provider.torch.device_of((raw >> 32) as i32, raw as i32)?.into()
            }
            (Self::Word(raw), Type::Named(set)) => {
                let is_it = |name: &&&str| {
                    provider.constant(set.family, name).is_ok_and(|it| it == raw as i32)
                };
                let name = set.names.iter().find(is_it);
                (*name.ok_or_else(|| error!(ValueError, "it is an unknown {}", set.family))?).into()
            }
            (Self::Word(_), _) => {
                fail!(NotImplementedError, "opdock cannot take a value of its type")
            }
        })
    }
}
