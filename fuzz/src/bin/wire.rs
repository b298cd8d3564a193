#![no_main]
#![allow(dead_code, reason = "the parser is private to its crate, so its file is built in here")]

#[path = "../../../crates/opdock-worker/src/link/wire.rs"]
mod wire;

use opdock::{Result, Value};

fn read(bytes: &[u8]) -> Result<Vec<Value>> {
    let mut values = Vec::new();
    wire::take_values(bytes, &mut values, |_| Ok(Value::NONE)).map(|()| values)
}

fn write(values: &[Value]) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let put = |value| wire::put_value(&mut bytes, value, 0, &mut |_, _| unreachable!());
    values.iter().try_for_each(put).map(|()| bytes)
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut rest = data;
    let Ok(reply) = wire::take::<wire::Reply>(&mut rest) else { return };
    drop(reply.error());
    if let Ok(written) = read(rest).and_then(|values| write(&values)) {
        assert_eq!(write(&read(&written).unwrap()).unwrap(), written);
    }
});
