//! Call stacks, and what is made of them.

use std::collections::{BTreeMap, BTreeSet};

use super::{recorded, stacks, sum};
use crate::support::Project;

/// A call of `work` takes this many instructions.
fn cost_of_work(project: &Project) -> u64 {
    let rows = project.query("profile --function work");
    sum(&rows, "instructions") / sum(&rows, "count")
}

fn folded(project: &Project, options: &str) -> BTreeMap<String, u64> {
    let text = project.script(&format!("ringcov trace --format folded {options}"));
    let mut stacks = BTreeMap::new();
    for (stack, count) in text.lines().map(|line| line.rsplit_once(' ').unwrap()) {
        // The C library's names differ with its debug info.
        let own =
            ["main;", "in_thread;", "coroutine;"].iter().find_map(|first| stack.find(&format!(";{first}")));
        *stacks.entry(stack[own.map_or(0, |start| start + 1)..].replace("__kill", "kill")).or_default() +=
            count.parse::<u64>().unwrap();
    }
    stacks
}

#[test]
fn stacks_are_right_across_tail_calls_jumps_signals_and_switches() {
    let project = stacks();
    let expected = [
        ("coroutine;work", 3),
        ("in_thread;work", 3),
        ("main;child;in_child;work", 1),
        ("main;coroutines;work", 3),
        ("main;even;work", 1),
        ("main;long_jump;work", 1),
        ("main;signals;after_signal;work", 2),
        ("main;signals;send;kill;[signal];handler;work", 2),
        ("main;tail_calls;middle;last;work", 1),
        ("main;threads;in_thread;work", 3),
    ];
    let cost = cost_of_work(&project);
    assert_eq!(
        folded(&project, "--function work"),
        expected.map(|(stack, calls)| (stack.to_owned(), calls * cost)).into()
    );
    // What came before a window is followed too.
    assert_eq!(
        folded(&project, "--function work --from last --to even"),
        [(expected[8].0.to_owned(), cost)].into()
    );

    let all = folded(&project, "");
    assert_eq!(all.values().sum::<u64>(), sum(&project.query("profile --by ring"), "instructions"));
    let has = |parts: &[&str]| {
        all.keys().any(|stack| {
            parts.iter().try_fold(&stack[..], |rest, part| Some(rest.split_once(part)?.1)).is_some()
        })
    };
    assert!(has(&["main;system_call;", "getppid;entry_SYSCALL_64;do_syscall_64;", "sys_getppid"]));
    assert!(
        has(&["main;child;", "wait4", ";schedule;__schedule;"]) && has(&["main;child;", "ret_from_fork"])
    );
    assert!(
        has(&["asm_exc_page_fault;exc_page_fault;", "handle_mm_fault"])
            && has(&["asm_common_interrupt;common_interrupt;"])
    );
    // A frame that was left behind would stay for good.
    let deepest = all.keys().max_by_key(|stack| stack.matches(';').count()).unwrap();
    assert!(
        deepest.matches(';').count() < 80 && !has(&["entry_SYSCALL_64;", "entry_SYSCALL_64;"]),
        "{deepest}"
    );

    let calls = folded(&project, "-e syscall --from main --to child");
    assert_eq!(calls.get("main;signals;send;kill"), Some(&2), "{calls:#?}");
}

#[test]
fn calls_and_returns_nest() {
    let project = stacks();
    let (mut threads, mut works, mut last) = (BTreeMap::<_, Vec<_>>::new(), Vec::new(), None);
    for event in project.query(
        "trace -e call,syscall,interrupt,process -F event,n,tid,kind,target_function,depth,instructions",
    ) {
        assert!(event["n"].as_u64() >= std::mem::replace(&mut last, event["n"].as_u64()), "{event}");
        let stack = threads.entry(event["tid"].as_u64()).or_default();
        if event["event"] == "call" {
            assert_eq!(event["depth"], stack.len(), "{event}");
            stack.push(event["target_function"].clone());
        } else if event["event"] == "return" {
            assert_eq!(
                (stack.pop(), &event["depth"]),
                (Some(event["target_function"].clone()), &stack.len().into())
            );
            works.extend(event["instructions"].as_u64().filter(|_| event["target_function"] == "work"));
        }
    }
    assert_eq!((works.len(), works.iter().min()), (20, Some(&cost_of_work(&project))));
}

#[test]
fn inclusive_counts_are_callgrinds_and_a_flame_graph_has_them() {
    let project = super::statics();
    project.host(&["valgrind", "--tool=callgrind", "--callgrind-out-file=theirs", "./statics"]);
    project.script("ringcov report --callgrind ours --module ./statics");
    // It shortens the paths in its own folder for functions, but not for calls of them.
    let annotate = "callgrind_annotate --inclusive=yes --auto=no --threshold=100";
    let annotated =
        |file| project.script(&format!("cd /proc; {annotate} \"$OLDPWD/{file}\"")).replace(',', "");
    let row = |line: &str| {
        let name = line.split_once("statics.c:")?.1.split(' ').next()?.to_owned();
        Some((name, line.split_whitespace().next()?.parse::<u64>().ok()?))
    };
    let (ours, theirs) =
        (annotated("ours").lines().filter_map(row).collect::<BTreeMap<_, _>>(), annotated("theirs"));
    // Valgrind finds no names in such a program, and counts each round of a `rep`.
    for function in ["by_columns", "by_rows", "scatter", "sprawl"] {
        assert!(
            theirs.lines().any(|line| line.trim_start().starts_with(&format!("{} (", ours[function]))),
            "{function}"
        );
    }
    let rows = project.query("profile --inclusive --flamegraph flames.svg --module ./statics");
    assert_eq!(
        rows.iter()
            .map(|row| (row["function"].as_str().unwrap().to_owned(), row["inclusive"].as_u64().unwrap()))
            .collect::<BTreeMap<_, _>>(),
        ours
    );
    assert_eq!(ours["_start"], sum(&rows, "instructions"));
    assert_eq!(rows.iter().find(|row| row["function"] == "sprawl").unwrap()["calls"], 40);
    assert_eq!(project.script("awk -F'[= ]' '/^calls=/ { n += $2 } END { print n }' ours"), "48\n");

    let titles = project
        .host(&["xmllint", "--xpath", "//*[local-name()='title']/text()", "flames.svg"])
        .replace(',', "");
    assert!(titles.contains(&format!("by_rows in statics: {} instructions", ours["by_rows"])), "{titles}");
}

#[test]
fn recursion_counts_once() {
    let project = stacks();
    let rows = project.query("profile --inclusive --module ./stacks");
    let deep = rows.iter().find(|row| row["function"] == "deep").unwrap();
    // Only the way to `longjmp` comes on top, through the linker's stubs.
    assert_eq!((&deep["calls"], &deep["inclusive"]), (&4.into(), &deep["instructions"]));
}

#[test]
fn an_exception_ends_the_frames_that_it_leaves() {
    let project = Project::new();
    project.run(&["--record"], &[&project.compile("trace/throws.cc", &["-O2"])]).success();
    let expected = [
        ("main;catcher;rethrower;passer;thrower;thrower;work", 1),
        ("main;catcher;rethrower;passer;thrower;work", 1),
        ("main;catcher;rethrower;work", 1),
        ("main;catcher;work", 2),
        ("main;work", 1),
    ];
    let cost = cost_of_work(&project);
    assert_eq!(
        folded(&project, "--function work"),
        expected.map(|(stack, calls)| (stack.to_owned(), calls * cost)).into()
    );
}

#[test]
fn a_call_that_is_interrupted_in_the_plt_goes_on() {
    let project = recorded("stubs", &["-O2", "-fno-builtin", "-Wl,-z,now"]);
    let interrupts = project.query("trace -e interrupt --module ./stubs --from spin -F function");
    assert!(interrupts.iter().filter(|event| event["function"].is_null()).count() > 10);

    let stacks = folded(&project, "--process stubs --ring user");
    let own = stacks.keys().filter(|stack| stack.starts_with("main;spin"));
    assert_eq!(
        own.map(|stack| stack.split(";[signal]").next().unwrap()).collect::<BTreeSet<_>>(),
        ["main;spin", "main;spin;by_tail_call", "main;spin;by_tail_call;abs", "main;spin;labs"].into()
    );
    let rows = project.query("profile --inclusive --process stubs --ring user");
    for function in ["abs", "labs"] {
        assert_eq!(rows.iter().find(|row| row["function"] == function).unwrap()["calls"], 300_000);
    }
    let callers = "ringcov trace -e call --module libc.so.6 --function abs -F event,function,target_function \
        | grep '^call .* abs$' | uniq -c";
    assert_eq!(project.script(callers).trim(), "300000 call by_tail_call abs");
}

#[test]
fn the_top_of_a_very_deep_stack_is_one_frame() {
    let project = recorded("deep", &["-O0"]);
    let stacks = folded(&project, "--function down --module ./deep");
    let all = sum(&project.query("profile --function down --module ./deep"), "instructions");
    assert!(stacks.len() <= 1000 && stacks.values().sum::<u64>() == all);
    let (_, deeper) = stacks.iter().find(|(stack, _)| stack.ends_with(";down;[deeper]")).unwrap();
    project.script("ringcov profile --function down --module ./deep --flamegraph flames.svg");
    assert!(
        project.read("flames.svg").replace(',', "").contains(&format!("[deeper]: {deeper} instructions"))
    );
}

#[test]
fn a_function_that_a_fault_returns_from_is_called_and_left() {
    let project = Project::new();
    let program = project.compile("trace/returns.c", &["-O2"]);
    let calls = || {
        let line = "ringcov trace -e call --module ./returns --from mid -F event,target_function,depth";
        project.script(&format!("{line} | grep -E ' (main|mid|leaf|work|by_tail_call) '"))
    };
    project.run(&["--record"], &[&program]).success();
    let expected = calls();
    assert_eq!(expected.matches("call leaf").count(), 3);
    project.script("ringcov inject --record --at 'leaf#2' --return 7 --at 'leaf#3' --return 7 -- ./returns");
    assert_eq!(sum(&project.query("profile --function leaf"), "count"), 1);
    assert_eq!(calls(), expected);
}

#[test]
fn the_start_of_a_thread_is_no_call() {
    let project = stacks();
    let rows = project.query("profile --inclusive --process stacks --ring user");
    let counts = project.query("profile --process stacks --ring user");
    let differing = rows.iter().filter(|row| {
        let is_same =
            |other: &&serde_json::Value| ["function", "module"].iter().all(|&key| other[key] == row[key]);
        row["function"].is_string()
            && row["calls"].as_u64() > counts.iter().find(is_same).unwrap()["count"].as_u64()
    });
    assert_eq!(differing.collect::<Vec<_>>(), [&serde_json::Value::Null; 0]);
}
