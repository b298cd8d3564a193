//! What follows the colon in `name:options`.

use opdock_core::internal::listing;
use opdock_core::{Result, ensure, error};
use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;

/// Options of the form `key=value,key=value`. A bare number is short for `device=N`.
///
/// ```
/// use opdock_backend::Options;
///
/// let options = Options::parse("1,threads=4", &["device", "threads"])?;
/// assert_eq!(options.get("device")?, Some(1));
/// assert!(Options::parse("thraeds=4", &["device", "threads"]).is_err());
/// # Ok::<(), opdock_core::Error>(())
/// ```
#[derive(Debug)]
pub struct Options<'a>(BTreeMap<&'a str, &'a str>);

impl<'a> Options<'a> {
    /// Fails with a `ValueError` if a key is not `known`, comes twice or has no value.
    pub fn parse(text: &'a str, known: &[&str]) -> Result<Self> {
        let mut options = BTreeMap::new();
        for item in text.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            let (key, value) = match item.split_once('=') {
                Some((key, value)) => (key.trim(), value.trim()),
                None if item.parse::<i64>().is_ok() => ("device", item),
                None => (item, ""),
            };
            ensure!(
                known.contains(&key),
                ValueError,
                "unknown option `{key}`; the options are {}",
                listing(known)
            );
            ensure!(!value.is_empty(), ValueError, "the option `{key}` needs a value: `{key}=...`");
            let is_new = options.insert(key, value).is_none();
            ensure!(is_new, ValueError, "the option `{key}` is given twice");
        }
        Ok(Self(options))
    }

    /// An option's value, if it was given. Fails with a `ValueError` if it is not a `T`.
    pub fn get<T: FromStr<Err: Display>>(&self, key: &str) -> Result<Option<T>> {
        let parse = |text: &&str| {
            text.parse().map_err(|why| error!(ValueError, "bad option `{key}={text}`: {why}"))
        };
        self.0.get(key).map(parse).transpose()
    }

    /// The `device` option, if given. Fails with a `ValueError` unless it is in `0..count`.
    pub fn device(&self, count: usize) -> Result<Option<usize>> {
        match self.get("device")? {
            Some(index) if index >= count => {
                Err(error!(ValueError, "there is no device {index}: found {count}, counted from 0"))
            }
            index => Ok(index),
        }
    }
}
