//! A wrapper with which a mapping finds a key by its structure.

use super::Structural;
use crate::classes::{Definition, FieldSpec, construct};
use crate::globals::define;
use crate::hooks;
use opdock_core::{Result, Value};

class!(StructuralKey = "ffi.StructuralKey");

impl StructuralKey {
    fn new(key: Value) -> Result<Self> {
        let hash = Structural::new().hash(&key)?.cast_signed();
        construct(Self::info()?, [("key", key), ("hash_i64", hash.into())]).map(Self)
    }

    fn hash(&self) -> Result<i64> {
        self.0.field("hash_i64")?.get()
    }

    fn equals(self, other: Self) -> Result<bool> {
        let same_structure =
            || Structural::new().equal(&self.0.field("key")?, &other.0.field("key")?);
        Ok(self.0 == other.0 || self.hash()? == other.hash()? && same_structure()?)
    }
}

pub(crate) fn register() -> Result<()> {
    let fields = [FieldSpec::new::<Value>("key", 24), FieldSpec::new::<i64>("hash_i64", 40)];
    let class = Definition::new::<StructuralKey>(48).register(fields)?;
    class.constructor(StructuralKey::new)?;
    class.hook(&hooks::KEY_HASH, |key: StructuralKey| key.hash())?;
    class.hook(&hooks::KEY_EQUAL, StructuralKey::equals)?;
    define("ffi.StructuralKey", StructuralKey::new)?;
    define("ffi.StructuralKeyEqual", StructuralKey::equals)
}
