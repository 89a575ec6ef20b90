//! Large, real programs in a guest. Each checks itself, or must print what it prints on the host.

use crate::support::Project;

/// Runs a script that must succeed without a complaint from the kernel, and returns what it printed.
fn in_guest(project: &Project, options: &[&str], script: &str) -> String {
    let text = project.sh(&[options, &["--console", "console"]].concat(), script).success().text();
    let console = project.read("console");
    assert!(console.contains("Linux version"), "{console}");
    for complaint in ["WARNING:", "BUG:", "Oops", "Call Trace", "segfault at", "traps:"] {
        assert!(!console.contains(complaint), "{console}");
    }
    text
}

#[track_caller]
fn compare_with_the_host(project: &Project, script: &str, expected_part: &str) {
    let expected = project.host(&["sh", "-c", script]);
    assert!(expected.contains(expected_part), "{expected}");
    for tier in ["auto", "always"] {
        assert_eq!(in_guest(project, &["--host-mmu", tier], script), expected, "{tier}");
    }
}

#[test]
fn stress_ng_verifies_its_own_results() {
    let stressors = [
        "cpu 1 --cpu-method all --cpu-ops 100",
        "vm 1 --vm-bytes 1m --vm-ops 500",
        "str 1 --str-ops 100",
        "memcpy 1 --memcpy-ops 2",
        "hash 1 --hash-ops 500",
        "zlib 1 --zlib-ops 2",
        "sigfpe 1 --sigfpe-ops 500",
        "fork 1 --fork-ops 30",
        "mmap 1 --mmap-bytes 1m --mmap-file --mmap-ops 5",
        "pipe 1 --pipe-ops 2000",
        "futex 1 --futex-ops 2000",
    ];
    let text =
        in_guest(&Project::new(), &[], &format!("stress-ng --verify --{} 2>&1", stressors.join(" --")));
    assert!(text.contains(" successful run completed") && !text.contains("fail:"), "{text}");
}

#[test]
fn python_and_node_compute_what_they_do_on_the_host() {
    let python = "import hashlib, math, multiprocessing, zlib
with multiprocessing.Pool(2) as pool: values = pool.map(math.factorial, range(300))
print(hashlib.sha256(zlib.compress(repr(values).encode())).hexdigest(), sum(values[:5]))";
    let node = "const seen = new Map(); let sum = 0;
        for (let i = 0; i < 1e6; i++) { sum = (sum * 31 + Math.floor(Math.sqrt(i) * 1000)) % 10007; seen.set(sum, i); }
        require('zlib').gzip(JSON.stringify([...seen]), (_, packed) =>
            console.log(sum, require('crypto').createHash('sha256').update(packed).digest('hex')));";
    let script = format!("/usr/bin/python3 -c \"{python}\" && node -e \"{node}\"");
    compare_with_the_host(&Project::new(), &script, " 34\n");
}

#[test]
fn a_program_built_in_the_guest_runs_under_strace_and_gdb() {
    let project = Project::new();
    let source = project.copy_source("real_programs/running_total.c");
    let script = format!(
        "set -e; gcc -g -o total {source}; ./total; strace -qq -e trace=write,exit_group ./total 2>&1
         gdb -q -nx -batch -iex 'set debug-file-directory' -ex 'tbreak add' -ex run -ex 'watch total' \
             -ex continue -ex 'delete' -ex 'print add(10)' -ex 'hbreak add' -ex continue -ex next \
             -ex 'print total' -ex backtrace ./total | sed 's/0x[0-9a-f]*//g'"
    );
    compare_with_the_host(&project, &script, "New value = 1\n");
}
