//! Finds x86 code that would run without asking whether the processor has its instructions.

use crate::elf::Elf;
use iced_x86::{Decoder, DecoderOptions, EncodingKind, Instruction, Mnemonic};
use opdock::abi::symbol;
use opdock::ops::Isa;
use opdock::{Result, fail};
use std::collections::BTreeMap;

fn decode(code: &[u8]) -> impl Iterator<Item = Instruction> {
    Decoder::new(64, code, DecoderOptions::NONE).into_iter()
}

/// The level that an encoding implies. With AVX enabled, compilers use VEX or EVEX throughout.
fn level(instruction: &Instruction) -> Isa {
    match instruction.encoding() {
        EncodingKind::EVEX => Isa::Avx512,
        EncodingKind::VEX => Isa::Avx2,
        _ => Isa::Baseline,
    }
}

fn refuse(what: &str, isa: Isa) -> Result<()> {
    fail!(
        ValueError,
        "{what} uses {isa} instructions, and would crash on a processor that lacks them: build it \
         without -march=native and the like, or declare such a kernel for `cpu:{isa}` in the manifest"
    )
}

/// `declared` has the level at which the manifest lets each function run. Without a manifest, any
/// function may be called anywhere.
pub(crate) fn check(library: &Elf<'_>, declared: Option<&BTreeMap<&str, Isa>>) -> Result<()> {
    if library.processor()? != "x86_64" {
        return Ok(());
    }
    // An export's own code must keep to its level: a check by `cpuid` would call another function.
    for (name, code) in library.exports(symbol::FUNCTION) {
        let allowed = declared.map_or(Some(&Isa::Baseline), |it| it.get(name));
        let is_code = library.code().any(|all| all.as_ptr_range().contains(&code.as_ptr()));
        let used = decode(code).map(|it| level(&it)).max().filter(|_| is_code);
        if let Some((used, _)) = used.zip(allowed).filter(|(used, allowed)| used > allowed) {
            return refuse(&format!("`{name}`"), used);
        }
    }
    let mut used = Isa::Baseline;
    for instruction in library.code().flat_map(decode) {
        if instruction.mnemonic() == Mnemonic::Cpuid {
            return Ok(());
        }
        used = used.max(level(&instruction));
    }
    let allowed = declared.and_then(|it| it.values().max()).unwrap_or(&Isa::Baseline);
    if used > *allowed { refuse("it", used) } else { Ok(()) }
}
