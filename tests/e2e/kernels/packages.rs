use std::fs;
use std::process::Stdio;

use serde_json::json;

use super::stand_in::Host;
use crate::support::{Output, RINGCOV, finish};

#[test]
fn a_fetched_kernel_is_whole_and_stays_until_it_is_updated() {
    let host = Host::new();
    host.publish_kernel("cloud-amd64", 7);
    assert!(host.kernels().is_empty());
    host.fetch(&["--image-only"]).success().says("6.1.0-7-cloud-amd64").says("without debug info");
    assert!(!host.cached("debug").exists() && !host.path("hook-ran").exists());

    host.publish_kernel("cloud-amd64", 8);
    host.fetch(&[]).success().says("6.1.0-7-cloud-amd64").says("with debug info and sources");
    assert!(host.read("cache/ringcov/kernels-1/sources/linux-6.1.7-1/init/main.c").contains("6.1.0-7"));
    host.fetch(&["--update", "--image-only"]).success().says("6.1.0-8-cloud-amd64");

    fs::remove_dir_all(host.path("repository")).unwrap();
    host.fetch(&["--offline", "--image-only"]).success().says("6.1.0-8-cloud-amd64");
    host.fetch(&["--update"]).exited(2).says("check the network");
    let columns = ["release", "default", "packages", "debug_info", "sources"];
    let rows: Vec<_> = host.kernels().iter().map(|row| columns.map(|name| row[name].clone())).collect();
    let expected = json!([
        ["6.1.0-7-cloud-amd64", false, [], true, true],
        ["6.1.0-8-cloud-amd64", true, ["linux-image-cloud-amd64"], false, false],
    ]);
    assert_eq!(json!(rows), expected);
}

#[test]
fn a_modules_debug_info_is_unpacked_when_it_is_first_needed() {
    let host = Host::new();
    host.publish_kernel("cloud-amd64", 7);
    host.fetch(&[]).success();
    let folder = host.cached("debug/linux-image-6.1.0-7-cloud-amd64-dbg_6.1.7-1");
    assert!(!folder.join("loop.ko").exists());
    let unpacked = fs::read(folder.join("virtiofs.ko")).unwrap();
    fs::remove_file(folder.join("virtiofs.ko")).unwrap();
    host.fetch(&["--offline"]).success();
    assert_eq!(fs::read(folder.join("virtiofs.ko")).unwrap(), unpacked);
}

#[test]
fn fetches_at_once_or_after_a_failed_one_leave_one_kernel() {
    let host = Host::new();
    host.publish_kernel("amd64", 7);
    host.write(
        "apt/sources.list.d/down.list",
        format!("deb [trusted=yes] copy:{} ./\n", host.path("down").display()),
    );
    let package = "repository/linux-image-6.1.0-7-amd64_6.1.7-1.deb";
    let bytes = fs::read(host.path(package)).unwrap();
    host.write(package, &bytes[..bytes.len() / 2]);
    host.fetch(&[]).exited(2).says("cannot download linux-image-6.1.0-7-amd64");
    assert!(host.kernels().is_empty());

    host.write(package, bytes);
    let left_by_a_kill = host.write("cache/ringcov/kernels-1/packages/.partial/1/boot/vmlinuz-0", "half");
    let start = |_| host.ringcov_command(&["kernel", "fetch"]).stderr(Stdio::piped()).spawn().unwrap();
    for child in [(); 4].map(start) {
        Output::from(child.wait_with_output().unwrap()).success().says("with debug info and sources");
    }
    let kernels = host.kernels();
    assert_eq!((kernels.len(), &kernels[0]["packages"]), (1, &json!(["linux-image-amd64"])));
    assert!(!left_by_a_kill.exists());
}

#[test]
fn what_cannot_be_fetched_says_why_and_what_to_do() {
    let host = Host::new();
    host.publish_kernel("cloud-amd64", 7);
    host.fetch(&["--offline"]).exited(2).says("--offline").says("ringcov kernel fetch");
    host.call(&["run", "--offline", "--", "true"]).exited(125).says("ringcov kernel fetch");
    host.fetch(&["linux-image-cloud.amd64"]).exited(2).says("no package linux-image-cloud.amd64");
    host.fetch(&["linux-image-6.1.0-7-cloud-amd64-dbg"]).exited(2).says("holds no kernel image");

    let mut without_apt = host.command("env");
    without_apt.args(["PATH=/nowhere", RINGCOV, "kernel", "fetch", "linux-image-amd64"]);
    finish(without_apt.env("XDG_CACHE_HOME", host.path("cache"))).exited(2).says("this host has no apt");
    let file = host.write("file", "");
    finish(host.ringcov_command(&["kernel", "fetch"]).env("XDG_CACHE_HOME", file))
        .exited(2)
        .says("XDG_CACHE_HOME");

    host.fetch(&["--image-only"]).success();
    host.write("repository/Packages", "");
    host.publish_kernel("cloud-amd64", 8);
    host.fetch(&[]).exited(2).says("-dbg 6.1.7-1").says("--update");

    let unreachable = Host::new();
    fs::remove_dir_all(unreachable.path("repository")).unwrap();
    let output =
        unreachable.call(&["run", "--", "true"]).exited(125).says("check the network").says("--kernel");
    assert_eq!(output.stderr.lines().count(), 1);
}
