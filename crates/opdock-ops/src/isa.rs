//! The instruction sets for which a CPU kernel may be built.

use opdock_core::internal::did_you_mean;
use opdock_core::{Context, Error, Result, ensure, error};
use std::fmt;
use std::sync::LazyLock;

/// A level of processor features. Later ones are preferred.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Isa {
    /// What every processor of the architecture has.
    Baseline,
    /// AArch64's vector instructions.
    Neon,
    /// AVX2, with FMA, F16C and BMI2.
    Avx2,
    /// AVX-512 F, BW, CD, DQ and VL.
    Avx512,
}

const NAMES: [(&str, Isa); 4] = [
    ("baseline", Isa::Baseline),
    ("neon", Isa::Neon),
    ("avx2", Isa::Avx2),
    ("avx512", Isa::Avx512),
];

static CHOSEN: LazyLock<Result<Isa>> = LazyLock::new(|| match std::env::var("OPDOCK_CPU") {
    Ok(name) if !name.is_empty() => name.parse().and_then(Isa::checked).context(|| "OPDOCK_CPU"),
    _ => Ok(Isa::detect()),
});

impl Isa {
    fn detect() -> Self {
        #[cfg(target_arch = "x86_64")]
        {
            macro_rules! has {
                ($($feature:tt)*) => { $(is_x86_feature_detected!($feature))&&* };
            }
            if has!("avx2" "fma" "f16c" "bmi1" "bmi2") {
                let has_avx512 = has!("avx512f" "avx512bw" "avx512cd" "avx512dq" "avx512vl");
                return if has_avx512 { Self::Avx512 } else { Self::Avx2 };
            }
        }
        if cfg!(target_arch = "aarch64") { Self::Neon } else { Self::Baseline }
    }

    /// The best that this processor has, or the one that `OPDOCK_CPU` names.
    #[inline]
    pub fn best() -> Self {
        *CHOSEN.as_ref().unwrap_or(&Self::Baseline)
    }

    /// Fails if `OPDOCK_CPU` is set to something that cannot be used.
    pub(crate) fn check_override() -> Result<()> {
        CHOSEN.clone().map(drop)
    }

    /// Whether a processor at this level can run code built for `other`.
    #[inline]
    pub fn includes(self, other: Self) -> bool {
        other == self || other < self && other != Self::Neon
    }

    /// Whether this processor has it.
    pub fn is_supported(self) -> bool {
        Self::detect().includes(self)
    }

    /// Fails unless this processor has it.
    pub fn checked(self) -> Result<Self> {
        ensure!(
            self.is_supported(),
            ValueError,
            "this processor does not have {self}; its best is {}",
            Self::detect()
        );
        Ok(self)
    }

    pub(crate) fn names() -> impl Iterator<Item = &'static str> {
        NAMES.into_iter().map(|(name, _)| name)
    }
}

impl std::str::FromStr for Isa {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let found =
            NAMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)).map(|(_, isa)| *isa);
        found.ok_or_else(|| {
            let hint = did_you_mean(text, Self::names());
            error!(ValueError, "`{text}` is not one of baseline, neon, avx2 and avx512{hint}")
        })
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(NAMES[*self as usize].0)
    }
}
