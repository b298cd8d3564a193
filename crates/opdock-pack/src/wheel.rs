//! A wheel: a Python package around a pack.

use crate::folder::{Contents, contents};
use crate::variant::{self, VariantFiles, python_module};
use crate::{Packed, manylinux, stubs};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use opdock::{Context, Result, ensure, error};
use sha2::{Digest, Sha256};
use std::collections::BTreeMap;
use std::io::{Cursor, Write};
use zip::write::SimpleFileOptions;

/// `1.2.0-rc.1+cu12` is `1.2.0rc1+cu12` to Python.
fn python_version(text: &str) -> Option<String> {
    let semver::Version { major, minor, patch, pre, build } = text.parse().ok()?;
    let word = pre.trim_end_matches(|c: char| c.is_ascii_digit());
    let number = pre[word.len()..].parse().unwrap_or(0u64);
    let pre = match word.trim_end_matches('.') {
        _ if pre.is_empty() => String::new(),
        "alpha" | "a" => format!("a{number}"),
        "beta" | "b" => format!("b{number}"),
        "rc" => format!("rc{number}"),
        "dev" => format!(".dev{number}"),
        _ => return None,
    };
    let local =
        if build.is_empty() { String::new() } else { format!("+{}", build.replace('-', ".")) };
    Some(format!("{major}.{minor}.{patch}{pre}{}", local.to_lowercase()))
}

fn module_name(plugin: &str) -> Result<String> {
    let name = plugin.replace('-', "_");
    let is_valid = name.is_ascii()
        && name.starts_with(char::is_alphabetic)
        && name.ends_with(char::is_alphanumeric)
        && !stubs::is_python_keyword(&name)
        && !name.eq_ignore_ascii_case("opdock");
    ensure!(
        is_valid,
        ValueError,
        "`{plugin}` cannot be a Python package's name: give another with --name"
    );
    Ok(name)
}

fn zipped(mut files: Contents<'_>, info: &str) -> Result<Vec<u8>> {
    let line = |(name, bytes): (&String, &std::borrow::Cow<'_, [u8]>)| {
        let hash = BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(bytes));
        format!("\"{}\",sha256={hash},{}\n", name.replace('"', "\"\""), bytes.len())
    };
    let record: String = files.iter().map(line).chain([format!("{info}/RECORD,,\n")]).collect();
    files.insert(format!("{info}/RECORD"), record.into_bytes().into());

    let mut files: Vec<_> = files.into_iter().collect();
    files.sort_by_key(|(name, _)| name.starts_with(info));
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in files {
        let options =
            SimpleFileOptions::DEFAULT.unix_permissions(0o644).large_file(bytes.len() >= 1 << 31);
        zip.start_file(name, options).map_err(std::io::Error::from)?;
        zip.write_all(&bytes)?;
    }
    Ok(zip.finish().map_err(std::io::Error::from)?.into_inner())
}

impl Packed {
    /// A wheel for each processor, as its file's name and its bytes.
    ///
    /// Fails with a `ValueError` if Python cannot have its name or its version or an op is called
    /// `plugin`, and with an `OSError` if no `manylinux` tag is true of it.
    pub fn wheels(&self) -> Result<Vec<(String, Vec<u8>)>> {
        let mut by_processor = BTreeMap::<_, Vec<_>>::new();
        for (name, variant) in &self.variants {
            let processor = name.rsplit('-').nth(1).unwrap_or_default();
            by_processor.entry(processor).or_default().push((name, variant));
        }
        let wheels =
            by_processor.iter().map(|(processor, variants)| self.wheel(processor, variants));
        wheels.collect::<Result<_>>().context(|| format!("cannot make a wheel of `{}`", self.name))
    }

    fn wheel(
        &self,
        processor: &str,
        variants: &[(&String, &VariantFiles)],
    ) -> Result<(String, Vec<u8>)> {
        let module = module_name(&self.name)?;
        let version = python_version(&self.version).ok_or_else(|| {
            error!(ValueError, "Python has no version like {}: a pre-release is alpha, beta, rc or dev, with a number", self.version)
        })?;
        let (mut libraries, mut manifests) = (Vec::new(), Vec::new());
        for (_, variant) in variants {
            libraries.extend(variant::libraries(&variant.files)?);
            manifests.extend(variant.manifest()?);
        }
        let ops = manifests.iter().flat_map(|it| &it.ops).map(|op| (op.schema.name(), op));
        let ops: Vec<_> = ops.collect::<BTreeMap<_, _>>().into_values().collect();
        let is_hidden = ops.iter().any(|op| op.schema.name() == "plugin");
        ensure!(
            !is_hidden,
            ValueError,
            "`{module}.plugin` is the plugin itself: rename the op `plugin`"
        );

        let tag = format!("py3-none-{}", manylinux::tag(processor, &libraries)?);
        let words: Vec<_> = module.split('_').filter(|it| !it.is_empty()).collect();
        let stem = format!("{}-{version}", words.join("_").to_lowercase());
        let (info, ours) = (format!("{stem}.dist-info"), env!("CARGO_PKG_VERSION"));
        let license = Some(&variants[0].1.license).filter(|it| !it.is_empty());
        let metadata = format!(
            "Metadata-Version: 2.1\nName: {module}\nVersion: {version}\nSummary: Native ops for opdock\n{}\
             Requires-Dist: opdock>={ours}\nDescription-Content-Type: text/plain\n\n{}",
            license.map(|it| format!("License: {it}\n")).unwrap_or_default(),
            stubs::description(&ops)
        );
        let wheel = format!(
            "Wheel-Version: 1.0\nGenerator: opdock {ours}\nRoot-Is-Purelib: false\nTag: {tag}\n"
        );

        let pack = contents(variants.iter().copied())?.into_iter();
        let mut files: Contents<'_> =
            pack.map(|(name, it)| (format!("{module}/{name}"), it)).collect();
        let own = [
            (format!("{module}/__init__.py"), python_module(&self.name, &self.name)),
            (format!("{module}/__init__.pyi"), stubs::stubs(&ops).into()),
            (format!("{module}/py.typed"), Vec::new()),
            (format!("{info}/METADATA"), metadata.into()),
            (format!("{info}/WHEEL"), wheel.into()),
        ];
        files.extend(own.map(|(name, bytes)| (name, bytes.into())));
        Ok((format!("{stem}-{tag}.whl"), zipped(files, &info)?))
    }
}
