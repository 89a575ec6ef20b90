//! Compiles the guest's init into a static program, which the library embeds.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=init/src");
    let variable = |name| env::var_os(name).unwrap_or_else(|| panic!("cargo sets {name}"));
    let status = Command::new(variable("RUSTC"))
        .args(["init/src/lib.rs", "--crate-name=init", "--crate-type=bin", "--edition=2024"])
        .args(["--cfg=freestanding", "--cap-lints=allow", "-Copt-level=s", "-Clto", "-Ccodegen-units=1"])
        .args(["-Cpanic=abort", "-Cstrip=debuginfo", "-Crelocation-model=static"])
        .args(["-Clink-arg=-nostdlib", "-Clink-arg=-static", "-Clink-arg=-Wl,--build-id"])
        .arg("-o")
        .arg(PathBuf::from(variable("OUT_DIR")).join("init"))
        .status()
        .expect("cannot start rustc");
    assert!(status.success(), "the guest's init does not compile");
}
