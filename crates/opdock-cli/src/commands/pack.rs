//! `opdock pack`.

use crate::building::Building;
use crate::{library, output, protected, save};
use opdock::{Context, Result, ensure};
use opdock_pack::{Options, Packed};
use std::io::Write;
use std::path::{Path, PathBuf};

/// Make a pack or a wheel of a plugin, which runs on other machines with no compiler
#[derive(clap::Args)]
#[command(after_help = "Examples:
  opdock pack my_plugin -o packs/my_plugin
  opdock pack kernels.cu --cuda 12.8 -o packs/my_plugin
  opdock pack packs/my_plugin --wheel -o dist")]
pub struct Pack {
    /// A library, a manifest or a pack, or sources to build
    #[arg(value_name = "SOURCE", required = true)]
    sources: Vec<PathBuf>,
    /// The pack's folder, which may have other variants already; with --wheel, where that goes
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// Write a wheel for Python, and print its path
    #[arg(long)]
    wheel: bool,
    /// The plugin's name [default: that in its manifest, or its file's]
    #[arg(long)]
    name: Option<String>,
    /// The version of CUDA that it was built with, such as 12.8
    #[arg(long, value_name = "VERSION")]
    cuda: Option<String>,
    /// Its license, such as Apache-2.0
    #[arg(long, value_name = "SPDX")]
    license: Option<String>,
    #[command(flatten)]
    building: Building,
}

impl Pack {
    pub fn run(self) -> Result<()> {
        ensure!(
            self.wheel || !opdock_build::is_source(&self.output),
            ValueError,
            "{} has sources, and a pack needs a folder of its own",
            self.output.display()
        );
        let options = self.name.iter().fold(Options::new(), Options::name);
        let options = self.cuda.iter().fold(options, Options::cuda);
        let options = self.license.iter().fold(options, Options::license);
        let packed = options.read(self.plugin()?)?;
        if self.wheel {
            return self.save_wheels(&packed);
        }
        let sha256 = packed.write(&self.output)?;
        for variant in packed.variant_names() {
            output::note(format_args!(
                "packed {}",
                self.output.join("build").join(variant).display()
            ));
        }
        output::print(sha256)
    }

    /// The library, manifest or pack that was named, or the library that the sources give.
    fn plugin(&self) -> Result<PathBuf> {
        let is_object = |path: &Path| path.extension().is_some_and(|it| it == "o" || it == "a");
        if let [one] = &self.sources[..]
            && !opdock_pack::is_source(one)
            && !is_object(one)
        {
            let (is_plain, name) = (self.building == Building::default(), one.display());
            ensure!(
                is_plain,
                ValueError,
                "{name} is built already, so it takes no compiler's options"
            );
            protected::add([one]);
            return Ok(one.clone());
        }
        if let Some(flag) = self.building.flag_for_this_machine() {
            opdock::fail!(
                ValueError,
                "what is built with {flag} may work only on this machine: leave that out"
            );
        }
        library::build(&self.building.of(&self.sources))
    }

    fn save_wheels(&self, packed: &Packed) -> Result<()> {
        let wheels = packed.wheels()?;
        std::fs::create_dir_all(&self.output).context(|| save::cannot_save(&self.output))?;
        let paths: Vec<_> = wheels.iter().map(|(name, _)| self.output.join(name)).collect();
        let paths: Vec<_> = paths.iter().map(PathBuf::as_path).collect();
        save::files(&paths, |at, file| Ok(file.write_all(&wheels[at].1)?))?;
        paths.iter().try_for_each(|path| output::print(path.as_os_str().as_encoded_bytes()))
    }
}
