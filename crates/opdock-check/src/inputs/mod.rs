//! Makes up inputs that fit an op's schema.

pub(crate) mod elements;
pub(crate) mod recipe;
mod solve;
#[cfg(target_os = "linux")]
pub(crate) mod survey;

#[cfg(target_os = "linux")]
pub(crate) use solve::{Goal, nearby_numbers};
