//! `--disk`, as a root and beside a command.

use std::fs;

use super::{boot, calls_of, summary, with_init};
use crate::support::Project;

/// With `root/sbin/init` on the ext4 image `raw`.
fn with_disk() -> Project {
    let project = with_init();
    shell(&project, "mkdir -p root/sbin root/dev; mv init root/sbin; mkfs.ext4 -q -d root raw 16M");
    project
}

fn shell(project: &Project, script: &str) -> String {
    project.host(&["sh", "-ec", &format!("PATH=$PATH:/usr/sbin:/sbin; {script}")])
}

#[test]
fn an_image_boots_unchanged_and_replays_without_it() {
    let project = with_disk();
    shell(
        &project,
        "truncate -s 20M parted; echo 2048, | sfdisk -q -X gpt parted; dd if=raw of=parted bs=1M seek=1 conv=notrunc
         qemu-img convert -c -O qcow2 parted base; qemu-img create -f qcow2 -b base -F qcow2 top",
    );
    let hashes = shell(&project, "sha256sum raw base top");
    for (number, image) in [("1", "raw"), ("2", "top")] {
        let run = boot(&project, &format!("run --record --disk {image} --sysroot root")).success();
        assert!(run.text().contains("sum 135"));
        assert_eq!(summary(&project)["ended_by"], "power-off");
        assert_eq!(calls_of(&project, "triple", &["--run", number]), 10);
        assert_eq!(shell(&project, "sha256sum raw base top"), hashes);
        if image == "top" {
            shell(&project, "rm -r raw base top root");
            assert_eq!(project.ringcov(&["replay"]).success().text(), run.text());
            assert_eq!(project.query("trace -e call --function triple").len(), 20);
        }
    }
}

#[test]
fn programs_are_found_by_their_build_id_afterwards() {
    let project = with_disk();
    shell(&project, "mv root elsewhere; mkdir -p wrong/sbin; cp /bin/true wrong/sbin/init");
    boot(&project, "run --disk raw").success();
    assert!(calls_of(&project, "triple", &["--sysroot", "wrong"]).is_null());
    assert_eq!(calls_of(&project, "triple", &["--sysroot", "elsewhere"]), 10);
    assert_eq!(calls_of(&project, "triple", &["--debug-dir", "elsewhere"]), 10);
    let lines =
        project.lcov(&["--ring", "user", "--sysroot", "elsewhere"]).remove(&project.path("init.c")).unwrap();
    assert_eq!(lines.lines[&9], 10);
}

#[test]
fn a_command_writes_an_image_only_on_request() {
    let project = with_disk();
    shell(&project, "qemu-img convert -O qcow2 raw image");
    let (script, before) =
        ("mount /dev/vda /mnt && echo hi >/mnt/new && umount /mnt", fs::read(project.path("image")));
    project.ringcov(&["run", "--disk", "image", "--", "sh", "-c", script]).success().says("--write");
    assert!(fs::read(project.path("image")).unwrap() == before.unwrap());
    project.sh(&["--disk", "image", "--write", "image"], script).success();
    let check =
        "qemu-img check -q image; qemu-img convert image raw; e2fsck -fn raw >&2; debugfs -R 'cat new' raw";
    assert_eq!(shell(&project, check), "hi\n");
}

#[test]
fn bad_images_are_named_and_the_coverage_so_far_is_kept() {
    let project = with_disk();
    shell(
        &project,
        "mkfs.ext4 -q empty 4M; head -c 1M /dev/zero >zeros; head -c 2M raw >short
         qemu-img convert -O qcow2 raw cut; truncate -s -300k cut",
    );
    boot(&project, "run --disk zeros").exited(125).says("no root file system");
    for (run, (image, message)) in
        (1..).zip([("empty", "cannot start any of"), ("short", "cannot mount"), ("cut", "cut short")])
    {
        boot(&project, &format!("run --disk {image}")).exited(125).says(message);
        let phases = project.query(&format!("profile --by phase --run {run}"));
        assert!(phases[0]["instructions"].as_u64() > Some(1_000_000));
    }
}

#[test]
fn a_campaign_gives_each_fault_a_fresh_disk() {
    let project = with_disk();
    project.write(
        "faults.jsonl",
        r#"{"at": "triple#2", "flip": "rdi:4"}
           {"at": "triple#1", "flip": "r11:3"}"#,
    );
    boot(&project, "campaign --disk raw --sysroot root --faults faults.jsonl --results rows.jsonl").success();
    let outcome = |row| serde_json::from_str::<serde_json::Value>(row).unwrap()["outcome"].to_string();
    let mut outcomes: Vec<_> = project.read("rows.jsonl").lines().map(outcome).collect();
    outcomes.sort();
    assert_eq!(outcomes, ["\"masked\"", "\"wrong-output\""]);
}
