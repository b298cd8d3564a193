//! One variant: its name, its files and their metadata.

use crate::elf::Elf;
use crate::plugin::{MANIFEST, PluginFiles};
use crate::{Files, Options, Packed, dependencies};
use base64::prelude::{BASE64_STANDARD, Engine};
use opdock::ops::Manifest;
use opdock::packs::{Backend, Digest, FORMAT, METADATA, Metadata, Own, Variant, sha256_hex};
use opdock::{Result, ensure, error, fail};
use sha2::{Digest as _, Sha256};

pub(crate) struct VariantFiles {
    pub(crate) license: String,
    /// Every file of the variant, its metadata included.
    pub(crate) files: Files,
}

pub(crate) fn json(value: &impl serde::Serialize) -> Result<Vec<u8>> {
    let text = serde_json::to_string_pretty(value).map_err(|it| error!(ValueError, "{it}"))?;
    Ok((text + "\n").into())
}

/// The Python module that installs the pack in its own folder. Neither name needs quoting.
pub(crate) fn python_module(name: &str, installed_as: &str) -> Vec<u8> {
    let template = include_str!("../templates/__init__.py.in");
    template.replace("{{name}}", name).replace("{{installed_as}}", installed_as).into()
}

/// Hugging Face takes only lower-case words with `-` between them.
fn hub_name(name: &str) -> String {
    let name = name.to_ascii_lowercase();
    let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|it| !it.is_empty());
    let name = words.collect::<Vec<_>>().join("-");
    let is_valid = name.len() > 1 && name.starts_with(char::is_alphabetic);
    if is_valid { name } else { format!("plugin-{name}").trim_end_matches('-').into() }
}

/// The backend as a variant's name spells it: `cpu`, or `cu128`.
fn backend_of(libraries: &[Elf<'_>], given: Option<&str>) -> Result<String> {
    let needed = libraries.iter().map(Elf::needed).collect::<Result<Vec<_>>>()?.concat();
    let linked = needed.iter().find_map(|it| it.strip_prefix("libcudart.so.")?.get(..2));
    let Some(version) = given else {
        let uses_cuda = libraries.iter().any(Elf::has_device_code)
            || needed.iter().any(|it| dependencies::is_cudas(it));
        ensure!(
            linked.is_some() || !uses_cuda,
            ValueError,
            "it uses CUDA, but does not say which: give the version that it was built with, as in --cuda 12.8"
        );
        return Ok(linked.map_or("cpu".into(), |major| format!("cu{major}0")));
    };
    let numbers =
        version.split_once('.').map(|(major, minor)| (major.parse(), minor.parse::<u8>()));
    let Some((Ok(major @ 10..=99), Ok(minor))) = numbers else {
        fail!(ValueError, "the CUDA version `{version}` is not of the form 12.8");
    };
    if let Some(other) = linked.filter(|it| it.parse() != Ok::<u8, _>(major)) {
        fail!(ValueError, "it is linked to CUDA {other}, not {version}");
    }
    Ok(format!("cu{major}{minor}"))
}

pub(crate) fn libraries(files: &Files) -> Result<Vec<Elf<'_>>> {
    files.values().filter(|it| it.starts_with(b"\x7fELF")).map(|it| Elf::parse(it)).collect()
}

fn variant_name(files: &Files, cuda: Option<&str>) -> Result<String> {
    let libraries = libraries(files)?;
    let mut processors = libraries.iter().map(Elf::processor).collect::<Result<Vec<_>>>()?;
    processors.dedup();
    ensure!(processors.len() == 1, ValueError, "its libraries are for different processors");
    let is_extension = libraries.iter().any(|it| it.imports("aoti_torch_library_init_"));
    // Beside PyTorch, opdock runs an extension on 2.11 or later.
    let abi = if is_extension { "torch-stable-abi211" } else { "tvm-ffi01" };
    Ok(format!("{abi}-{}-{}-linux", backend_of(&libraries, cuda)?, processors[0]))
}

impl VariantFiles {
    pub(crate) fn make(plugin: PluginFiles, options: &Options) -> Result<Packed> {
        let PluginFiles { name, version, entry, mut files } = plugin;
        let variant = variant_name(&files, options.cuda.as_deref())?;
        let license = options.license.clone().unwrap_or_default();
        ensure!(!license.contains(char::is_control), ValueError, "the license must be one line");

        // Hugging Face loads one module for each id, so each build has its own.
        let hashes: Vec<_> = files.iter().map(|(name, it)| (name, sha256_hex(it))).collect();
        let hash = sha256_hex(&json(&(&name, &variant, &license, hashes))?);
        let id = format!("_{}_{}", hub_name(&name).replace('-', "_"), &hash[..16]);
        files.insert("__init__.py".into(), python_module(&name, &id));

        let digest = |(name, bytes): (&String, _)| {
            (name.clone(), BASE64_STANDARD.encode(Sha256::digest(bytes)))
        };
        let kind = if variant.contains("-cpu-") { "cpu" } else { "cuda" };
        let metadata = Metadata {
            id,
            name: hub_name(&name),
            version: semver::Version::parse(&version).map_or(0, |it| it.major),
            license: license.clone(),
            python_depends: Vec::new(),
            backend: Some(Backend { kind: kind.into(), archs: None }),
            digest: Some(Digest {
                algorithm: "sha256".into(),
                files: files.iter().map(digest).collect(),
            }),
            opdock: Some(Own {
                format: FORMAT,
                name: name.clone(),
                version: version.clone(),
                entry,
            }),
        };
        files.insert(METADATA.into(), json(&metadata)?);
        Ok(Packed { name, version, variants: [(variant, Self { license, files })].into() })
    }

    pub(crate) fn read(variant: &Variant) -> Result<Self> {
        let mut files = Files::from([(METADATA.into(), json(variant.metadata())?)]);
        for name in variant.files() {
            let path = variant.folder().join(name);
            let bytes = std::fs::read(&path)?;
            variant.check(&path, &sha256_hex(&bytes))?;
            files.insert(name.to_string_lossy().into(), bytes);
        }
        Ok(Self { license: variant.metadata().license.clone(), files })
    }

    pub(crate) fn manifest(&self) -> Result<Option<Manifest>> {
        self.files.get(MANIFEST).map(Manifest::parse).transpose()
    }
}
