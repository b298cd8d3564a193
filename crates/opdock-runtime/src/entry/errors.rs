use super::{bytes, c_functions, c_text, returning, shared};
use opdock_abi::*;
use opdock_core::internal::{PerThread, guard, put_local, take_local, try_collect};
use opdock_core::{Error, Object};

thread_local! {
    /// What `TVMFFIBacktrace` last returned.
    static BACKTRACE: PerThread<Option<(String, TVMFFIByteArray)>> =
        const { PerThread::new(None, || BACKTRACE.with(PerThread::clear)) };
}

fn raise_text(kind: &[u8], message: &[u8]) {
    guard(|| {
        put_local(Error::from_parts(kind, message, Error::capture().as_bytes(), None, None));
        Ok(())
    });
}

/// The frames of `TVMFFIBacktrace`'s callers. Unless `cross_boundary` is set, they stop at the
/// nearest call through the ABI, whose caller appends its own frames.
fn callers(frames: &str, first_is_known: bool, cross_boundary: bool) -> String {
    let frames: Vec<&str> = frames.split_inclusive('\n').collect();
    let own = frames.iter().rposition(|frame| frame.ends_with("TVMFFIBacktrace\n"));
    // `TVMFFIFunctionCall` is a tail jump that may leave no frame, so CPython's frames count too.
    let is_boundary =
        |frame: &&str| frame.ends_with("TVMFFIFunctionCall\n") || frame.contains(", in _Py");
    let above = frames.into_iter().skip(own.map_or(0, |at| at + 1 + usize::from(first_is_known)));
    above.take_while(|frame| cross_boundary || !is_boundary(frame)).collect()
}

c_functions! {
    fn TVMFFIErrorMoveFromRaised(out: *mut TVMFFIObjectHandle) {
        returning(out, || Ok(Object::from(take_local()).into_raw()));
    }

    fn TVMFFIErrorSetRaised(error: TVMFFIObjectHandle) {
        guard(|| shared(error).map(put_local));
    }

    fn TVMFFIErrorSetRaisedFromCStr(kind: *const c_char, message: *const c_char) {
        raise_text(c_text(kind), c_text(message));
    }

    fn TVMFFIErrorSetRaisedFromCStrParts(kind: *const c_char, parts: *mut *const c_char, count: i32) {
        let parts = slice_or_empty(parts, count.max(0) as usize);
        match try_collect(parts.iter().flat_map(|part| c_text(*part)).copied().map(Ok)) {
            Ok(message) => raise_text(c_text(kind), &message),
            Err(no_memory) => put_local(no_memory),
        }
    }

    fn TVMFFIErrorCreate(
        kind: *const TVMFFIByteArray,
        message: *const TVMFFIByteArray,
        backtrace: *const TVMFFIByteArray,
        out: *mut TVMFFIObjectHandle,
    ) -> c_int {
        let none = std::ptr::null_mut();
        TVMFFIErrorCreateWithCauseAndExtraContext(kind, message, backtrace, none, none, out)
    }

    fn TVMFFIErrorCreateWithCauseAndExtraContext(
        kind: *const TVMFFIByteArray,
        message: *const TVMFFIByteArray,
        backtrace: *const TVMFFIByteArray,
        cause: TVMFFIObjectHandle,
        context: TVMFFIObjectHandle,
        out: *mut TVMFFIObjectHandle,
    ) -> c_int {
        returning(out, || {
            let (kind, message) = (bytes(kind)?, bytes(message)?);
            let backtrace = backtrace.as_ref().map_or(&[][..], |text| text.as_slice());
            let error = Error::from_parts(kind, message, backtrace, shared(cause)?, shared(context)?);
            Ok(Object::from(error).into_raw())
        })
    }

    fn TVMFFIBacktrace(
        file: *const c_char,
        line: c_int,
        function: *const c_char,
        cross_boundary: c_int,
    ) -> *const TVMFFIByteArray {
        let mut text = callers(&Error::capture(), !file.is_null(), cross_boundary != 0);
        if !file.is_null() {
            let [file, function] = [file, function].map(|name| String::from_utf8_lossy(c_text(name)));
            text.insert_str(0, &format!("  File \"{file}\", line {line}, in {function}\n"));
        }
        let size = text.len();
        text.push('\0');
        let array = TVMFFIByteArray { data: text.as_ptr(), size };
        BACKTRACE.with(|slot| &raw const slot.borrow_mut().insert((text, array)).1)
    }
}
