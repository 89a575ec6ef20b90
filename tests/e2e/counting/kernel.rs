//! The kernel's counts, on each stock kernel, against what the kernel itself says.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use guest::kernels::Cache;
use serde_json::Value;
use symbols::Kallsyms;

use super::{address_in, count_at, hexadecimal, instructions, number};
use crate::support::Project;

const PROBED: [&str; 20] = [
    "__x64_sys_getppid",
    "__x64_sys_sendto",
    "__x64_sys_brk",
    "ksys_mmap_pgoff",
    "do_mmap",
    "do_sys_openat2",
    "do_filp_open",
    "filp_close",
    "vfs_read",
    "fput",
    "dput",
    "handle_mm_fault",
    "filemap_map_pages",
    "lru_add_drain",
    "udp_sendmsg",
    "udp_rcv",
    "net_rx_action",
    "hrtimer_interrupt",
    "update_process_times",
    "do_group_exit",
];

fn kernel(package: &str) -> guest::kernels::Kernel {
    Cache::open(false).unwrap().kernel(Some(Path::new(package)), None, &mut |_| {}).unwrap()
}

fn assert_nothing_is_lost(project: &Project) {
    let summary: Value = serde_json::from_str(&project.read("summary.json")).unwrap();
    for key in ["process", "module", "instruction"] {
        let table = project.ringcov(&["profile", "--by", key, "--phase", "all", "--format", "csv"]).success();
        let text = table.text();
        let mut column = text.lines().map(|line| line.split(',').next().unwrap());
        assert_eq!(column.next(), Some("instructions"));
        let total: u64 = column.map(|count| count.parse::<u64>().unwrap()).sum();
        assert_eq!(total, number(&summary, "instructions"), "by {key}");
    }
}

fn module_names(project: &Project) -> BTreeSet<String> {
    let rows = project.rows(&["profile", "--by", "module", "--phase", "all"]);
    rows.iter().map(|row| row["module"].as_str().unwrap().to_owned()).collect()
}

/// One guest serves all checks, since most of the cost is its boot.
fn check_kernel(package: &str) {
    for project in Project::in_each_tier() {
        project.compile("counting/calls.c", &[]);
        let script = format!(
            "set -e
        cat /proc/kallsyms >out/kallsyms
        cp calls alone; ./alone 1000
        for name in dummy eql dummy; do modprobe $name; rmmod $name; done
        mount -t tracefs none /sys/kernel/tracing; cd /sys/kernel/tracing
        for name in {}; do echo p:$name $name >>kprobe_events; done
        echo 1 >events/kprobes/enable
        \"$OLDPWD/calls\" 50 & wait
        echo 0 >events/kprobes/enable
        cat trace >\"$OLDPWD/out/trace\"; cat kprobe_profile >\"$OLDPWD/out/profile\"
        echo $!",
            PROBED.join(" ")
        );
        project.write("out/kallsyms", "");
        let options = ["--kernel", package, "--summary", "summary.json", "--write", "out"];
        let probed_pid = project.sh(&options, &format!("PATH=$PATH:/usr/sbin\n{script}")).success().text();
        let symbols = project.read("out/kallsyms");

        assert_nothing_is_lost(&project);
        assert!(!module_names(&project).contains("[anon]"));
        assert_eq!(project.ringcov(&["ps"]).success().stderr, "", "there are gaps");
        check_symbols(package, &symbols);
        check_boot(&project, package);
        check_contexts(&project, &symbols);
        check_modules(&project);
        check_probes(&project, &symbols, probed_pid.trim());
    }
}

fn check_symbols(package: &str, listed: &str) {
    let symbols = Kallsyms::read(kernel(package).image().elf()).unwrap();
    let ours = symbols
        .iter()
        .map(|symbol| format!("{:016x} {} {}", symbol.address, char::from(symbol.kind), symbol.name));
    assert!(ours.eq(listed.lines().filter(|line| !line.ends_with(']'))));
}

/// The boot begins under a one-to-one mapping, and goes on in text that is freed later.
fn check_boot(project: &Project, package: &str) {
    let symbols = Kallsyms::read(kernel(package).image().elf()).unwrap();
    let idle = instructions(project, &["--phase", "boot", "--process", "0", "--module", "[kernel]"]);
    for function in ["startup_64", "start_kernel"] {
        assert_eq!(count_at(&idle, symbols.address_of(function).unwrap()), 1, "{function}");
    }
}

fn check_contexts(project: &Project, symbols: &str) {
    let [task, interrupt] = ["task", "interrupt"].map(|context| {
        instructions(project, &["--process", "alone", "--context", context, "--module", "[kernel]"])
    });
    let calls = |function| [&task, &interrupt].map(|rows| count_at(rows, address_in(symbols, function)));
    assert_eq!(calls("__do_sys_getppid"), [1000, 0]);
    assert_eq!(calls("udp_sendmsg"), [5, 0]);
    assert_eq!(calls("udp_rcv"), [0, 5]);
    assert_eq!(calls("do_exit"), [1, 0]);
    for function in ["asm_sysvec_apic_timer_interrupt", "hrtimer_interrupt", "irq_exit_rcu"] {
        assert!(matches!(calls(function), [0, (1..)]), "{function}: {:?}", calls(function));
    }
    let spaces = project.rows(&["ps", "--context", "interrupt", "--phase", "all"]);
    assert!(spaces.iter().all(|space| space["user_instructions"] == 0));

    // The call for ftrace at the start of each function, after any `endbr64`, has become a nop.
    let entry = address_in(symbols, "udp_sendmsg");
    let is_patched: Vec<_> = task.range(entry..).take(4).map(|(_, row)| row["patched"] == true).collect();
    assert!(is_patched[..2].contains(&true) && !is_patched[3], "{is_patched:?}");
}

fn check_modules(project: &Project) {
    for (module, loadings) in [("dummy.ko", 2), ("eql.ko", 1)] {
        let rows = project.rows(&["profile", "--by", "instruction", "--module", module]);
        let mut sections = BTreeMap::<_, BTreeMap<_, _>>::new();
        for row in &rows {
            let address = hexadecimal(row["address"].as_str().unwrap());
            sections
                .entry(row["section"].as_str().unwrap())
                .or_default()
                .insert(address, number(row, "count"));
        }
        for section in [".init.text", ".exit.text"] {
            assert_eq!(sections[section].values().next(), Some(&loadings), "{module} {section}");
        }
        let patched = rows.iter().filter(|row| row["patched"] == true).count();
        assert!(0 < patched && patched < rows.len() / 5, "relocations pass for patches in {module}");
    }
}

fn check_probes(project: &Project, symbols: &str, pid: &str) {
    let (trace, profile) = (project.read("out/trace"), project.read("out/profile"));
    let counted = instructions(project, &["--process", pid, "--module", "[kernel]"]);
    let kept_of_written = trace.split("entries-written: ").nth(1).unwrap().split([' ', '/']).take(2);
    assert_eq!(kept_of_written.collect::<BTreeSet<_>>().len(), 1, "the trace lost events");
    // The probes count for all processes, so the hits of one are taken from their events.
    for function in PROBED {
        let (process, event) = (format!("-{pid} "), format!(" {function}: ("));
        let hits = trace.lines().filter(|line| line.contains(&process) && line.contains(&event)).count();
        assert!(hits > 0, "{function} never ran");
        // A probe misses an interrupt that arrives during another probe's handler, and says so.
        let totals = profile.lines().find(|line| line.split_whitespace().next() == Some(function));
        let missed: usize = totals.unwrap().split_whitespace().nth(2).unwrap().parse().unwrap();
        let count = usize::try_from(count_at(&counted, address_in(symbols, function))).unwrap();
        assert!((hits..=hits + missed).contains(&count), "{function}: {count}, not {hits} (+{missed})");
    }
}

#[test]
fn cloud_kernel_is_counted_exactly() {
    check_kernel("linux-image-cloud-amd64");
}

#[test]
fn generic_kernel_is_counted_exactly() {
    check_kernel("linux-image-amd64");
}

#[test]
fn newer_kernel_is_counted_exactly() {
    check_kernel("linux-image-6.12-cloud-amd64");
}

#[test]
fn a_kernel_without_types_is_counted_by_cr3_and_says_so() {
    for project in Project::in_each_tier() {
        let kernel = kernel("linux-image-cloud-amd64");
        let mut image = kernel.image().elf().to_vec();
        // The section names end the file.
        let name = image.windows(6).rposition(|bytes| bytes == b"\0.BTF\0").unwrap();
        image[name + 2] = b'X';
        project.write("vmlinux", image);
        let (_, code) = kernel.module_tree().into_iter().find(|(name, _)| name == "kernel").unwrap();
        let modules = code.parent().unwrap().to_str().unwrap();
        let options = ["--kernel", "vmlinux", "--kernel-modules", modules, "--summary", "summary.json"];
        project.sh(&options, "/bin/true; /bin/true").success();

        assert_nothing_is_lost(&project);
        assert_eq!(module_names(&project), ["[anon]", "[kernel-anon]", "[kernel]"].map(String::from).into());
        project.ringcov(&["ps"]).success().says("CONFIG_DEBUG_INFO_BTF").says("by CR3");
        let spaces = project.rows(&["ps", "--ring", "user"]);
        assert!(
            spaces.len() > 2 && spaces.iter().all(|space| space["pid"].is_null() && space["cr3"].is_string())
        );
    }
}
