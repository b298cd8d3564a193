//! `opdock cache`.

use crate::library::build_error;
use crate::{output, progress};
use indicatif::DecimalBytes;
use opdock::Result;
use std::time::Duration;

/// Show the cache's folder and size, or prune it
#[derive(clap::Args)]
#[command(after_help = "Examples:
  opdock cache
  opdock cache --prune 30")]
pub struct Cache {
    /// Remove what has not been used for this many days; 0 removes all
    #[arg(long, value_name = "DAYS")]
    prune: Option<u32>,
}

impl Cache {
    pub fn run(self) -> Result<()> {
        let cache = opdock_build::Cache::open().map_err(build_error)?;
        if let Some(days) = self.prune {
            let shown = progress::show("prune the cache, once no build is running");
            let freed = cache.prune(Duration::from_hours(24) * days).map_err(build_error)?;
            drop(shown);
            output::print(format!("removed {}", DecimalBytes(freed)))?;
        }
        output::print(format!("{} in {}", DecimalBytes(cache.size()), cache.path().display()))
    }
}
