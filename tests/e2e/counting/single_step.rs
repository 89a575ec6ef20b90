//! Whole programs, against the host's CPU under ptrace.

use std::collections::BTreeMap;

use super::{hexadecimal, instructions, number};
use crate::support::Project;

#[test]
fn every_instruction_counts_as_single_stepping_does() {
    for project in Project::in_each_tier() {
        let stepper = project.compile("counting/single_step.c", &["-O1"]);
        let c = project.copy_source("counting/control_flow.c");
        let assembly = project.copy_source("counting/odd_flow.S");
        let builds: [(&str, &[&str]); 12] = [
            ("./static-O0", &[&c, "-O0", "-static", "-nostdlib", "-DFREESTANDING"]),
            ("./static-O2", &[&c, "-O2", "-static", "-nostdlib", "-DFREESTANDING"]),
            ("./pie-O0", &[&c, "-O0", "-pie", "-fPIE"]),
            ("./pie-O2", &[&c, "-O2", "-pie", "-fPIE"]),
            ("./packed-O2", &[&c, "-O2", "-no-pie", "-Wl,-z,noseparate-code"]),
            ("./static-32", &[&c, "-m32", "-O2", "-static", "-nostdlib", "-DFREESTANDING"]),
            ("./pie-32-O0", &[&c, "-m32", "-O0", "-pie", "-fPIE"]),
            ("./pie-32-O2", &[&c, "-m32", "-O2", "-pie", "-fPIE"]),
            ("./fixed-32-Os", &[&c, "-m32", "-Os", "-no-pie", "-fno-pie"]),
            ("./vector-32-O3", &[&c, "-m32", "-O3", "-mavx2", "-mfpmath=sse", "-fstack-protector-all"]),
            ("./static-assembly", &[&assembly, "-static", "-nostdlib"]),
            ("./pie-assembly", &[&assembly, "-static-pie", "-nostdlib"]),
        ];
        for (program, arguments) in builds {
            project.host(&[&["gcc", "-o", program], arguments].concat());
        }
        project.sh(&[], &builds.map(|(program, _)| program).join(" && ")).success();

        for (program, _) in builds {
            let stepped: BTreeMap<_, _> = (project.host(&[&stepper, program]).lines())
                .map(|line| {
                    let fields: Vec<_> = line.split(' ').collect();
                    (
                        hexadecimal(fields[0]),
                        (fields[1].parse::<u64>().unwrap(), fields[2].parse::<u64>().ok()),
                    )
                })
                .collect();
            let counted: BTreeMap<_, _> = (instructions(&project, &["--module", program]).into_iter())
                .map(|(address, row)| (address, (number(&row, "count"), row["taken"].as_u64())))
                .collect();
            assert!(stepped.len() > 30, "{program} hardly ran");
            assert_eq!(counted, stepped, "{program}");
        }
    }
}
