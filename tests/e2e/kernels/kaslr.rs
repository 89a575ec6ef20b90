//! A bzImage that unpacks itself at a random place. Its own `/proc/kallsyms` says where that is.

use std::collections::BTreeSet;

use guest::kernels::Cache;
use serde_json::Value;
use symbols::Kallsyms;

use crate::support::{Project, RINGCOV, default_kernel, finish};

const CALL: &str = "__do_sys_getppid";

fn hexadecimal(text: &str) -> u64 {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).unwrap_or_else(|_| panic!("{text:?}"))
}

fn field(row: &Value, name: &str) -> u64 {
    hexadecimal(row[name].as_str().unwrap())
}

fn words(line: &str) -> Vec<&str> {
    line.split_whitespace().collect()
}

/// One guest serves all checks, since most of the cost is its boot.
#[test]
fn coverage_faults_traces_and_gdb_follow_the_slide() {
    let project = Project::new();
    project.compile("counting/calls.c", &[]);
    let image = default_kernel();
    let package = image.ancestors().nth(2).unwrap().to_str().unwrap();
    project.host(&["sh", "-ec", "mkdir own; cp -r \"$0/boot\" own; ln -s \"$0/lib\" own", package]);
    let kernel = Cache::open(false).unwrap().kernel(None, None, &mut |_| {}).unwrap();
    let linked = Kallsyms::read(kernel.image().elf()).unwrap().address_of(CALL).unwrap();

    let script = format!(
        "set -e; grep -m1 ' {CALL}$' /proc/kallsyms | cut -c-16; /sbin/modprobe dummy
         cp calls /dev/shm/alone; /dev/shm/alone 1000; date >/dev/null"
    );
    let slide_with = |options: &str| {
        let output = project.sh(&words(options), &script).success();
        assert_eq!(output.stderr, "", "there are gaps");
        hexadecimal(output.text().trim()) - linked
    };
    assert_eq!(slide_with("--name fixed"), 0);
    let slide = slide_with("--kernel own --record");
    assert_ne!(slide, 0);

    check_coverage(&project);
    check_trace(&project, linked, slide);
    check_gdb(&project, linked + slide);
    let mut replay = project.command(RINGCOV);
    replay.args(["replay", "--quiet"]).env("XDG_CACHE_HOME", project.path("empty"));
    assert_eq!(hexadecimal(finish(&mut replay).success().text().trim()), linked + slide);
    check_faults(&project);
}

fn check_coverage(project: &Project) {
    let modules = project.rows(&words("profile --by module --phase all"));
    for name in ["[decompressor]", "[dummy.ko]", "[vdso]", "/dev/shm/alone"] {
        assert!(modules.iter().any(|row| row["module"] == name), "{name}");
    }
    let files = project.lcov(&words("--process alone --module [kernel] --include */kernel/sys.c"));
    let (_, counts) = files.first_key_value().unwrap();
    assert_eq!(counts.functions[CALL], 1000);
    assert!(counts.lines.values().filter(|&&count| count == 1000).count() >= 3);

    // The addresses in instructions have moved, which is no patch.
    let [fixed, slid] = ["fixed", "2"].map(|run| {
        let rows = project.rows(&words(&format!("profile --by instruction --module [kernel] --run {run}")));
        rows.iter().map(|row| (field(row, "address"), row["patched"] == true)).collect::<BTreeSet<_>>()
    });
    assert!(fixed.intersection(&slid).count() * 10 > fixed.len() * 9);
    assert_eq!(slid.iter().find(|&&(address, is_patched)| fixed.contains(&(address, !is_patched))), None);
}

fn check_trace(project: &Project, linked: u64, slide: u64) {
    let events = project.rows(&words(&format!("trace -e insn --process alone --function {CALL}")));
    assert_eq!(events.iter().filter(|event| field(event, "address") == linked).count(), 1000);
    assert!(events.iter().all(|event| field(event, "ip") - field(event, "address") == slide));
    let accesses = project.rows(&words("trace -e mem --function tick_do_update_jiffies64"));
    assert!(
        accesses.iter().any(|it| it["variable"].as_str().is_some_and(|name| name.starts_with("jiffies")))
    );
}

fn check_gdb(project: &Project, entry: u64) {
    let mut line = vec!["debug", "--at", CALL, "--process", "alone", "--", "-nx", "-batch"];
    let commands = ["p/x $pc", "p init_task.comm", "backtrace", "break udp_sendmsg", "continue"];
    line.extend(commands.iter().flat_map(|command| ["-ex", command]));
    let text = project.ringcov(&line).success().text();
    for part in
        [&format!("$1 = {entry:#x}"), "$2 = \"swapper/0", "do_syscall_64", "in main", "1, udp_sendmsg ("]
    {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

fn check_faults(project: &Project) {
    let inject = |fault: &str, command: &str| {
        project.ringcov(&words(&format!("inject --kernel own {fault} -- {command}"))).success().text()
    };
    assert_eq!(inject("--at __x64_sys_geteuid --return 77", "id -u"), "77\n");
    assert_eq!(inject("--at 1000 --set var:panic_timeout=4242", "cat /proc/sys/kernel/panic"), "4242\n");
}
