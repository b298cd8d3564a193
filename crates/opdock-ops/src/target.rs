//! Where a kernel applies.

use crate::Isa;
use opdock_core::internal::did_you_mean;
use opdock_core::{DType, Device, Error, Result, ensure, fail};
use std::fmt;

/// Where a kernel applies. It is written `device[:dtype][:isa][ when condition]`, as in
/// `cpu:float32:avx2`, `cuda:sm90` or `cpu when M == 1`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Target {
    /// A device of the kind that it runs on.
    pub device: Device,
    /// The one dtype that it takes, if it does not take all.
    pub dtype: Option<DType>,
    /// The processor features that it needs.
    pub isa: Isa,
    /// The generation of GPU that it needs.
    pub architecture: Option<Architecture>,
    /// What must be true of a call's sizes and parameters.
    pub when: Option<String>,
}

/// A generation of NVIDIA's GPUs, written as `sm90`. Later ones are preferred.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Architecture {
    capability: u32,
    reach: Reach,
}

/// Which later GPUs run code for an architecture.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Reach {
    All,
    /// With `f`: those of the same major version.
    Family,
    /// With `a`: only that architecture.
    None,
}

const SUFFIXES: [(&str, Reach); 3] = [("", Reach::All), ("f", Reach::Family), ("a", Reach::None)];

impl Architecture {
    #[doc(hidden)]
    pub fn parse(text: &str) -> Option<Self> {
        let rest = text.strip_prefix("sm")?.trim_start_matches('_');
        let digits = rest.trim_end_matches(|c: char| !c.is_ascii_digit());
        let (_, reach) =
            SUFFIXES.into_iter().find(|(suffix, _)| *suffix == &rest[digits.len()..])?;
        let capability = digits.parse().ok().filter(|number| (10..1000).contains(number))?;
        Some(Self { capability, reach })
    }

    /// Whether a GPU runs it. `capability` is 90 for compute capability 9.0.
    pub fn runs_on(self, capability: u32) -> bool {
        match self.reach {
            Reach::All => capability >= self.capability,
            Reach::Family => {
                capability >= self.capability && capability / 10 == self.capability / 10
            }
            Reach::None => capability == self.capability,
        }
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sm{}{}", self.capability, SUFFIXES[self.reach as usize].0)
    }
}

impl Target {
    /// The same target with no condition.
    pub fn place(&self) -> Self {
        Self { when: None, ..*self }
    }

    /// Among targets that apply, the greatest wins.
    pub(crate) fn rank(&self) -> impl Ord + use<> {
        (self.isa, self.architecture, self.dtype.is_some())
    }
}

impl std::str::FromStr for Target {
    type Err = Error;

    /// Fails with a `ValueError` if a part is unknown, repeated or not for that kind of device.
    fn from_str(text: &str) -> Result<Self> {
        let (place, when) = match text.split_once(" when ") {
            Some((place, when)) => (place, Some(when.trim().to_owned())),
            None => (text, None),
        };
        let mut parts = place.split(':').map(str::trim);
        let device: Device = parts.next().unwrap_or_default().parse()?;
        let (mut dtype, mut isa, mut architecture) = (None, None, None);
        for part in parts {
            let is_new = match (part.parse(), Architecture::parse(part), part.parse::<DType>()) {
                (Ok(level), ..) => isa.replace(level).is_none(),
                (_, Some(generation), _) => architecture.replace(generation).is_none(),
                (.., Ok(named)) if !part.is_empty() => dtype.replace(named).is_none(),
                _ => {
                    let others = ["float16", "float32", "float64", "int32", "int64", "sm90"];
                    let hint = did_you_mean(part, Isa::names().chain(others));
                    fail!(ValueError, "`{part}` is neither a dtype nor an instruction set{hint}");
                }
            };
            ensure!(is_new, ValueError, "`{place}` names two dtypes or two instruction sets");
        }
        ensure!(
            isa.is_none() || device.is_cpu(),
            ValueError,
            "only a cpu kernel has an instruction set"
        );
        ensure!(
            architecture.is_none() || device.kind() == Device::cuda(0).kind(),
            ValueError,
            "only a cuda kernel has an architecture such as sm90"
        );
        Ok(Self { device, dtype, isa: isa.unwrap_or(Isa::Baseline), architecture, when })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.device.kind_name().unwrap_or_default())?;
        self.dtype.iter().try_for_each(|dtype| write!(f, ":{dtype}"))?;
        if self.isa != Isa::Baseline {
            write!(f, ":{}", self.isa)?;
        }
        self.architecture.iter().try_for_each(|architecture| write!(f, ":{architecture}"))?;
        self.when.iter().try_for_each(|when| write!(f, " when {when}"))
    }
}
