//! The command's setting, and the options that change it.

use std::env;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use super::host_script;
use crate::support::{Project, RINGCOV, finish};

#[test]
fn the_readmes_listing_is_the_hosts() {
    let project = Project::new();
    let names = |listing: String| -> Vec<String> {
        listing.lines().skip(1).map(|line| line.split_whitespace().skip(8).collect()).collect()
    };
    assert_eq!(
        names(project.run(&[], &["ls", "-l", "/"]).success().text()),
        names(project.host(&["ls", "-l", "/"]))
    );
}

#[test]
fn the_command_has_the_callers_setting_and_nothing_more() {
    const KEPT: [&str; 3] = ["HOME", "PATH", "XDG_CACHE_HOME"];
    let project = Project::new();
    project.run(&[], &["true"]).success();
    let script = "pwd; umask; uname -n; env | sort; printf '<%s>' \"$@\"; grep ^SigBlk /proc/self/status";
    let odd = OsStr::from_bytes(b"a \n\xff=");
    let setting = |mut command: Command| {
        command.env_clear().envs(env::vars_os().filter(|(name, _)| KEPT.iter().any(|kept| name == kept)));
        command.args(["-c", script, "sh", "", "--quiet"]).arg(odd).env("ODD", odd);
        finish(&mut command).success().stdout.escape_ascii().to_string()
    };
    assert_eq!(setting(project.run_command(&[], &["sh"])), setting(project.command("sh")));
    assert_eq!(
        project.sh(&[], "ls /proc/$$/fd; grep ^SigIgn /proc/$$/status").text(),
        "0\n1\n2\nSigIgn:\t0000000000000000\n"
    );
}

#[test]
fn the_clock_starts_at_the_next_midnight_or_where_it_is_set() {
    let project = Project::new();
    let seconds = |text: String| text.trim().parse::<u64>().unwrap();
    let before = seconds(project.host(&["date", "+%s"]));
    let guest = seconds(project.run(&[], &["date", "+%s"]).success().text());
    let after = seconds(project.host(&["date", "+%s"]));
    assert!(guest % 86_400 == 0 && guest > before && guest <= after + 86_400, "{guest}");

    let script = "sleep 60; touch new; date -u +%FT%T; date -ur new +%FT%H:%M";
    assert_eq!(
        project.sh(&["--clock", "2040-01-01"], script).success().text(),
        "2040-01-01T00:01:00\n2040-01-01T00:01\n"
    );
}

#[test]
fn machine_options_reach_the_kernel() {
    let project = Project::new();
    let random = "head -c 16 /dev/urandom | od -An -tx8";
    let usual = project.sh(&[], random).success().text();
    let options =
        ["--seed", "7", "--memory", "300M", "--cpu", "x86-64-v2", "--append", "one=1", "--append", "two"];
    let script =
        format!("{random}; cat /proc/cmdline; grep -cw avx2 /proc/cpuinfo; grep MemTotal /proc/meminfo");
    let text = project.sh(&options, &script).success().text();
    let lines: Vec<&str> = text.lines().collect();

    assert_ne!(lines[0], usual.trim_end());
    assert!(lines[1].ends_with(" one=1 two"), "{text}");
    assert_eq!(lines[2], "0");
    let kibibytes: u64 = lines[3].split_whitespace().nth(1).unwrap().parse().unwrap();
    assert!((240 << 10..300 << 10).contains(&kibibytes), "{text}");
}

#[test]
fn the_console_has_the_boot_and_what_follows() {
    let project = Project::new();
    let script = "echo '<2>from the command' >/dev/kmsg";
    assert_eq!(project.sh(&["--console", "console.txt"], script).success().text(), "");
    for console in [project.read("console.txt"), project.sh(&["--console", "-"], script).success().text()] {
        assert!(console.contains("Linux version") && console.ends_with("] from the command\n"), "{console}");
    }
}

#[test]
fn the_summary_names_the_run_and_the_writes_that_were_discarded() {
    let project = Project::new();
    project.write("kept/old", "");
    let script = "echo a >kept/new; echo b >lost";
    let output = project.ringcov(&["run", "--name", "first", "--write", "kept", "--", "sh", "-c", script]);
    let output = output.success().says("run 1 exited with 0").says("discarded writes").says("/lost");

    assert!(!output.stderr.contains("kept/new"), "{}", output.stderr);
    assert_eq!(project.read("kept/new"), "a\n");
    assert!(!project.path("lost").exists());
    assert_eq!(project.rows(&["runs"])[0]["name"], "first");
}

/// A test run by root does this as `nobody`, with copies of what root's home may hide.
#[test]
fn a_user_who_is_not_root_is_root_inside_unless_they_ask() {
    let project = Project::new();
    project.run(&[], &["true"]).success();
    project.write("mine", "");
    let (user, become_user) = match project.path("mine").metadata().unwrap().uid() {
        0 => (65534, "chown -R 65534:65534 . && setpriv --reuid 65534 --regid 65534 --clear-groups"),
        user => (user, ""),
    };
    project.write(
        "guest",
        "id -u; stat -c %u mine; echo fine >/dev/stderr; cat /etc/shadow 2>/dev/null; touch out/$1",
    );
    let script = format!(
        "set -e; mkdir out cache; cp {RINGCOV} .; package={:?}
         mkdir -p kernel/lib; cp -r \"$package/boot\" kernel; cp -r \"$package/lib/modules\" kernel/lib
         export XDG_CACHE_HOME=$PWD/cache PATH=/usr/bin:/bin; run='./ringcov run --quiet --write out --kernel'
         {become_user} $run kernel/boot/vmlinuz-* -- sh guest root
         {become_user} $run kernel/boot/vmlinuz-* --user -- sh guest user
         mkdir -m 0 locked; export PATH=$PWD/locked:$PATH
         {become_user} $run kernel/boot/vmlinuz-* -- no-such-command 2>/dev/null || echo $?; rmdir locked",
        crate::support::default_kernel().parent().unwrap().parent().unwrap(),
    );
    let output = host_script(&project, &script).success();

    assert_eq!(
        (output.text(), output.stderr),
        (format!("0\n0\n{user}\n{user}\n127\n"), "fine\nfine\n".to_owned())
    );
    assert_eq!(["out/root", "out/user"].map(|name| project.path(name).metadata().unwrap().uid()), [user; 2]);
}
