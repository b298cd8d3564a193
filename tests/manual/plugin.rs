//! The plugin that the manual shows. Its programs load it as `kernels.so`.

include!(concat!(env!("OUT_DIR"), "/plugin.rs"));
