//! Instructions and branches.

use std::collections::{BTreeMap, HashMap};

use super::{address, hexadecimal, stacks, sum};
use crate::support::Project;

/// How often each line of a script's output comes.
fn tally(project: &Project, script: &str) -> BTreeMap<String, u64> {
    let mut counts = BTreeMap::new();
    project.script(script).lines().for_each(|line| *counts.entry(line.to_owned()).or_default() += 1);
    counts
}

fn stored_counts(project: &Project, selection: &str) -> BTreeMap<String, u64> {
    let mut counts = BTreeMap::new();
    for row in
        project.query(&format!("profile --by instruction {selection}")).iter().filter(|row| row["count"] != 0)
    {
        let place =
            ["module", "section", "address"].map(|field| row[field].as_str().unwrap_or("-")).join(" ");
        *counts.entry(place).or_default() += row["count"].as_u64().unwrap();
    }
    counts
}

#[test]
fn instructions_add_up_to_the_counts_in_the_database() {
    let project = stacks();
    let trace = |options: &str| format!("ringcov trace -F module,section,address {options};");
    for selection in [
        "--process stacks --ring user",
        "--context interrupt",
        "--module fuse.ko",
        "--function work --function schedule",
    ] {
        assert!(tally(&project, &trace(selection)) == stored_counts(&project, selection), "{selection}");
    }
    let windows = ["--to 700001", "--from 700001 --to long_jump", "--from long_jump"].map(trace).concat();
    assert!(tally(&project, &windows) == stored_counts(&project, ""));

    let window = "--from work#2 --to work#9";
    assert!(tally(&project, &trace(window)) == stored_counts(&project, window));
    assert_eq!(sum(&project.query(&format!("profile --function work {window}")), "count"), 7);
}

#[test]
fn a_phase_is_a_window_that_the_database_has() {
    let project = Project::new();
    let script = format!("{0} mark listing; ls / >/dev/null; {0} mark rest", super::RINGCOV);
    project.sh(&["--record"], &script).success();
    let traced = tally(&project, "ringcov trace -F module,section,address --phase listing");
    assert!(traced == stored_counts(&project, "--phase listing"));

    let boot = project.query("trace --from boot:1000000 --to boot:1000003 -F n,module");
    assert_eq!(
        boot.iter().map(|event| event["n"].as_str().unwrap()).collect::<Vec<_>>(),
        ["boot:1000000", "boot:1000001", "boot:1000002"]
    );
}

#[test]
fn branches_alone_give_the_path() {
    let (project, window) = (stacks(), "--from long_jump --to system_call");
    let text = project.script(&format!("ringcov trace -F ip,bytes {window}"));
    let path: Vec<_> = text
        .lines()
        .map(|line| line.split_once(' ').unwrap())
        .map(|(ip, bytes)| (hexadecimal(ip), bytes.len() as u64 / 2))
        .collect();
    // They stand for a disassembler.
    let lengths: HashMap<_, _> = path.iter().copied().collect();

    let (mut rebuilt, mut ip) = (Vec::new(), path[0].0);
    let branches = project.query(&format!("trace -e branch -F n,ip,kind,taken,target_ip {window}"));
    let first = project.query("trace --from long_jump --to deep -F n")[0]["n"].as_u64().unwrap();
    for branch in &branches {
        while ip != address(&branch["ip"]) {
            rebuilt.push(ip);
            ip += lengths[&ip];
        }
        assert_eq!(branch["n"], first + rebuilt.len() as u64, "{branch}");
        rebuilt.extend((branch["kind"] != "interrupt" && branch["kind"] != "exception").then_some(ip));
        ip = if branch["taken"] == true { address(&branch["target_ip"]) } else { ip + lengths[&ip] };
    }
    assert!(path.len() > 500_000 && path.iter().map(|&(ip, _)| ip).eq(rebuilt));
    for kind in [
        "conditional",
        "jump",
        "indirect-jump",
        "call",
        "indirect-call",
        "return",
        "syscall",
        "resume",
        "exception",
    ] {
        assert!(branches.iter().any(|branch| branch["kind"] == kind), "{kind}");
    }
}

#[test]
fn no_cache_of_the_machine_shows_in_a_trace() {
    let project = stacks();
    let fields = "event,n,time,tid,ip,address,target_ip,taken,depth,access,data_address,physical,size,value,variable,operands";
    let digest = |options| {
        let events = "insn,branch,call,mem,syscall,interrupt,process";
        project.script(&format!(
            "ringcov trace -e {events} -F {fields} --from main --to threads {options} | sha1sum"
        ))
    };
    let plain = digest("--host-mmu never");
    for options in ["--host-mmu always", "--flush-seed 1", "--flush-seed 2 --code-cache 4M"] {
        assert_eq!(digest(options), plain, "{options}");
    }
}

#[test]
fn samples_are_every_nth_instruction_with_the_branches_before_it() {
    let project = stacks();
    let all = project.query("trace -e insn,branch --process stacks --ring user -F event,n,tid,ip,kind,taken,target_ip --to threads");
    let samples = project.query("trace --every 997 --process stacks --ring user -F n,branches --to threads");
    let instructions = all.iter().filter(|event| event["event"] == "insn");
    assert!(
        instructions
            .skip(996)
            .step_by(997)
            .map(|event| &event["n"])
            .eq(samples.iter().map(|sample| &sample["n"]))
    );

    let is_in_ring =
        |event: &&serde_json::Value| event["taken"] == true && address(&event["target_ip"]) >> 63 == 0;
    let taken: Vec<_> = all.iter().filter(is_in_ring).collect();
    assert!(samples.len() > 100);
    for sample in &samples {
        let before =
            taken.iter().rev().skip_while(|branch| branch["n"].as_u64() >= sample["n"].as_u64()).take(32);
        let given = sample["branches"]
            .as_array()
            .unwrap()
            .iter()
            .map(|branch| (&branch["from"]["ip"], &branch["to"]["ip"]));
        assert!(before.map(|branch| (&branch["ip"], &branch["target_ip"])).eq(given), "{sample}");
    }
}
