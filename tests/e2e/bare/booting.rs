//! What a kernel finds. Each expected text and status is that of QEMU 7.2 for the same kernel, with
//! `-m 64 -serial stdio -device isa-debug-exit,iobase=0xf4,iosize=4`.

use std::fs::{self, File};

use super::*;
use crate::support::{RINGCOV, finish};

#[test]
fn every_kind_of_file_is_told_what_qemu_tells() {
    for (kind, is_flat) in [(ELF_32, false), (ELF_64, false), (KLUDGE_32, false), (KLUDGE_64, true)] {
        let project = build(kind);
        let end = u64::from_str_radix(&address_of(&project, "bss_end")[2..], 16).unwrap();
        if is_flat {
            project.host(&["objcopy", "-O", "binary", "kernel"]);
        }
        project.write("m1", "abcde");
        project.write("m2", "fghijk");
        let [first, second] = [1, 2].map(|pages| end.next_multiple_of(4096) + pages * 4096);
        let expected = format!(
            "magic 2badb002|flags 0000024f|lower 0000027f|device 8000ffff|kernel i more|\
             module at {first:08x}|size 00000005|begins 64636261|m1 x,y|\
             module at {second:08x}|size 00000006|begins 69686766|m2|\
             usable from 00000000||usable from 00100000|\
             fw_cfg's memory 04000000|MiB above the first 0000003f|serial port 000003f8|"
        );
        let output = boot(&project, "run --append i~more --initrd m1~x,,y,m2").exited(DONE);
        assert_eq!(output.text().replace('\n', "|"), expected);
    }
}

#[test]
fn the_timer_interrupts_through_the_8259_and_the_serial_port_reads() {
    for project in [ELF_32, ELF_64].map(build) {
        assert_eq!(boot(&project, "run --append t").exited(DONE).text(), "ticks 0000000a\n");
        // Ten ticks take ten milliseconds.
        boot(&project, "run --append t --guest-timeout 8ms").exited(124);
        boot(&project, "run --append t --guest-timeout 11ms").exited(DONE);

        let input = File::open(project.write("input", "one line\nno more\n")).unwrap();
        let mut command = project.command(RINGCOV);
        let output = finish(command.args(["run", "--kernel", "kernel", "--append", "e"]).stdin(input));
        assert_eq!(output.exited(DONE).text(), "one line\n");
    }
}

#[test]
fn the_firmwares_tables_list_the_cpus_and_lead_to_sleep() {
    let project = build(ELF_32);
    let output = boot(&project, "run --append p --summary summary").success();
    assert_eq!(output.text(), "ACPI's CPUs 00000001\nchecksums 00000000\nfirst CPU's flags 00000003\n");
    assert_eq!(summary(&project)["ended_by"], "power-off");
    boot(&project, "run --append w").exited(43);
}

#[test]
fn a_halt_with_interrupts_off_ends_the_run_and_shows_the_screen() {
    let project = build(ELF_32);
    boot(&project, "run --summary summary").success().says("screen:\n\n hi\u{fffd}\nringcov: run 1 halted");
    assert_eq!(summary(&project)["ended_by"], "halt");
}

#[test]
fn a_triple_fault_says_where_and_why_and_keeps_the_coverage() {
    for project in [ELF_32, ELF_64].map(build) {
        let line = line_with(&project, "// unmapped");
        boot(&project, "run --quiet --append c").exited(123).says(&format!(
            " in crash ({}:{line}): #PF (a write to 0x12345678, which is not mapped); delivering #PF met #GP (entry \
             14 of the IDT); delivering #DF met #GP (entry 8 of the IDT); the IDT is at {} ",
            project.path("kernel.c").display(),
            address_of(&project, "idt")
        ));
        // The run has its own copy.
        fs::remove_file(project.path("kernel")).unwrap();
        let counts = &project.lcov(&[])[&project.path("kernel.c")];
        assert_eq!(
            [counts.functions["crash"], counts.functions["leave"], counts.lines[&(line + 1)]],
            [1, 0, 0]
        );
    }
}

#[test]
fn what_the_machine_cannot_do_is_named_with_its_address() {
    let project = build(ELF_32);
    boot(&project, "run --append b --summary summary")
        .exited(125)
        .says("single-stepping by branches is not supported (instruction at 0x");
    assert_eq!(summary(&project)["ended_by"], "unsupported");
}
