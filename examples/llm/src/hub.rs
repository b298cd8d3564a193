//! Fetches a public model's files from Hugging Face.

use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};
use std::{env, fs, io};
use ureq::tls::{RootCerts, TlsConfig};

const CACHE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/models");

/// The path of a model's file, which is fetched unless it is in a folder or in the cache.
pub fn file(model: &str, name: &str) -> Result<PathBuf> {
    if Path::new(model).is_dir() {
        return Ok(Path::new(model).join(name));
    }
    let is_word = |part: &str| part.starts_with(char::is_alphanumeric);
    let is_name = model.split('/').map(is_word).eq([true, true]);
    ensure!(is_name, "there is no such folder, and a name on Hugging Face is OWNER/MODEL");
    let path = Path::new(CACHE).join(model).join(name);
    if !path.exists() {
        let hub = env::var("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
        let url = format!("{}/{model}/resolve/main/{name}", hub.trim_end_matches('/'));
        eprintln!("Fetching {url}");
        fetch(&url, &path)
            .with_context(|| format!("it is no folder, and fetching {url} failed"))?;
    }
    Ok(path)
}

fn fetch(url: &str, path: &Path) -> Result<()> {
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build();
    let body = ureq::get(url).config().tls_config(tls).build().call()?.into_body();
    fs::create_dir_all(path.with_file_name(""))?;
    // A fetch that is interrupted must not look finished.
    let mut partial = tempfile::NamedTempFile::new_in(CACHE)?;
    io::copy(&mut body.into_reader(), &mut partial)?;
    partial.persist(path)?;
    Ok(())
}
