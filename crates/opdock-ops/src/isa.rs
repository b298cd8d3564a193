//! The instruction sets for which a CPU kernel may be built.

use crate::schema::join;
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
    /// AVX-512 with VNNI and bfloat16 products.
    Avx512Bf16,
    /// `Avx512Bf16`, and the AMX tiles with their bfloat16 and int8 products.
    Amx,
}

const NAMES: [(&str, Isa); 6] = [
    ("baseline", Isa::Baseline),
    ("neon", Isa::Neon),
    ("avx2", Isa::Avx2),
    ("avx512", Isa::Avx512),
    ("avx512_bf16", Isa::Avx512Bf16),
    ("amx", Isa::Amx),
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
                let levels = [
                    (has!("avx512f" "avx512bw" "avx512cd" "avx512dq" "avx512vl"), Self::Avx512),
                    (has!("avx512vnni" "avx512bf16"), Self::Avx512Bf16),
                    (amx::is_present(), Self::Amx),
                ];
                let reached = levels.into_iter().take_while(|(has, _)| *has).last();
                return reached.map_or(Self::Avx2, |(_, level)| level);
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

    /// Whether this processor has it. For AMX, this asks the system to let the process use it.
    pub fn is_supported(self) -> bool {
        static DETECTED: LazyLock<Isa> = LazyLock::new(Isa::detect);
        DETECTED.includes(self) && (self != Self::Amx || amx::is_permitted())
    }

    /// Fails with a `ValueError` unless this processor has it.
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

    /// Fails with a `ValueError` if the name is unknown.
    fn from_str(text: &str) -> Result<Self> {
        let found =
            NAMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)).map(|(_, isa)| *isa);
        found.ok_or_else(|| {
            let hint = did_you_mean(text, Self::names());
            error!(ValueError, "`{text}` is not one of {}{hint}", join(Self::names(), ", "))
        })
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(NAMES[*self as usize].0)
    }
}

mod amx {
    /// Whether the processor has the tiles and their products, and the system saves their state.
    /// The standard library cannot say yet.
    #[cfg(target_arch = "x86_64")]
    pub(super) fn is_present() -> bool {
        use std::arch::x86_64::{__cpuid_count, _xgetbv};
        const BF16_TILE_INT8: u32 = 1 << 22 | 1 << 24 | 1 << 25;
        const TILE_STATE: u64 = 1 << 17 | 1 << 18;
        // SAFETY: `detect` found AVX2 before calling this, so the system has enabled `xgetbv`.
        let saved = || unsafe { _xgetbv(0) };
        __cpuid_count(7, 0).edx & BF16_TILE_INT8 == BF16_TILE_INT8
            && saved() & TILE_STATE == TILE_STATE
    }

    /// Linux ends a process that uses the tiles without having asked.
    pub(super) fn is_permitted() -> bool {
        #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
        {
            const ARCH_REQ_XCOMP_PERM: libc::c_long = 0x1023;
            const XFEATURE_XTILEDATA: libc::c_long = 18;
            // SAFETY: the request takes two numbers, and touches no memory.
            unsafe {
                libc::syscall(libc::SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) == 0
            }
        }
        #[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
        true
    }
}
