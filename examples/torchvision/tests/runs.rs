//! The example needs nothing but the wheel's file.

use opdock_testkit::{prerequisite, run};
use std::process::Command;

#[test]
fn it_runs_with_no_environment() {
    let Some(library) = prerequisite("torchvision/_C_stable.so") else { return };
    let printed =
        run(Command::new(env!("CARGO_BIN_EXE_torchvision-example")).arg(library).env_clear());
    assert_eq!(printed, "kept [0, 2]\npooled [18.0, 49.5]\n");
}
