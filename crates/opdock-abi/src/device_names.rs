//! The names of devices, such as `cuda:0`.

use crate::DLDevice;
use core::fmt;

const KINDS: [(i32, &str); 19] = [
    (1, "cpu"),
    (2, "cuda"),
    (3, "cuda_host"),
    (4, "opencl"),
    (7, "vulkan"),
    (8, "metal"),
    (9, "vpi"),
    (10, "rocm"),
    (11, "rocm_host"),
    (12, "ext_dev"),
    (13, "cuda_managed"),
    (14, "oneapi"),
    (15, "webgpu"),
    (16, "hexagon"),
    (17, "maia"),
    (18, "trn"),
    (19, "tpu"),
    (20, "tpu_host"),
    (21, "ascend"),
];

impl DLDevice {
    /// The device written `kind` or `kind:index`.
    pub fn parse(text: &str) -> Option<Self> {
        let (name, index) = text.split_once(':').unwrap_or((text, "0"));
        let (device_type, _) = *KINDS.iter().find(|(_, known)| known.eq_ignore_ascii_case(name))?;
        Some(Self { device_type, device_id: index.parse().ok().filter(|index| *index >= 0)? })
    }

    /// The name of its kind, such as `cuda`.
    pub fn kind_name(self) -> Option<&'static str> {
        KINDS.iter().find(|(code, _)| *code == self.device_type).map(|(_, name)| *name)
    }

    /// The name of every kind.
    pub fn kind_names() -> impl Iterator<Item = &'static str> {
        KINDS.iter().map(|(_, name)| *name)
    }
}

impl fmt::Display for DLDevice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind_name() {
            Some(name) => write!(f, "{name}:{}", self.device_id),
            None => write!(f, "device{}:{}", self.device_type, self.device_id),
        }
    }
}
