//! Reads NumPy's `.npz` files, which are zip archives of `.npy` files.

use super::npy;
use opdock::safetensors::internal::{no_such_tensor, open_regular};
use opdock::{Context, DType, Result, Tensor, error};
use std::fs::File;
use std::io::BufReader;
use std::path::Path;
use zip::ZipArchive;

pub struct Npz(ZipArchive<BufReader<File>>);

impl Npz {
    pub fn open(path: &Path) -> Result<Self> {
        ZipArchive::new(BufReader::new(open_regular(path)?)).map(Self).map_err(|error| {
            error!(ValueError, "it is not a whole .npz file, such as numpy.savez writes: {error}")
        })
    }

    pub fn names(&self) -> Vec<&str> {
        let mut names: Vec<_> =
            self.0.file_names().filter_map(|name| name.strip_suffix(".npy")).collect();
        names.sort_unstable();
        names
    }

    pub fn read(&mut self, name: &str, wants: &[DType]) -> Result<Tensor> {
        let at = self.0.index_for_name(&format!("{name}.npy"));
        let at = at.ok_or_else(|| no_such_tensor(name, &self.names()))?;
        self.read_member(at, wants).context(|| format!("`{name}`"))
    }

    fn read_member(&mut self, at: usize, wants: &[DType]) -> Result<Tensor> {
        let mut member = self.0.by_index(at).map_err(|error| error!(ValueError, "{error}"))?;
        let size = member.size();
        let tensor = npy::decode(&mut member, Some(size), wants)?;
        // The checksum is compared only at the member's end.
        std::io::copy(&mut member, &mut std::io::sink())?;
        Ok(tensor)
    }
}
