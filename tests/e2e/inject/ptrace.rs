//! Flips against the host's CPU.

use std::fs::File;

use super::{address_of, inject};
use crate::support::{Project, finish};

const ROUNDS: usize = 200;
/// What a round of the program writes.
const ROUND_BYTES: usize = 152;
const REGISTERS: &str = "rax rbx rcx rdx rsi rdi rbp r8 r9 r10 r11 r12 r13 r14 r15 rflags rflags xmm0 xmm1";

#[test]
fn random_flips_have_the_effect_that_they_have_under_ptrace() {
    let project = Project::new();
    let program = project.compile("inject/mixer.S", &["-nostdlib", "-static"]);
    let flipper = project.compile("inject/flip_by_ptrace.c", &[]);
    let mut random = fastrand::Rng::with_seed(5);
    let registers: Vec<_> = REGISTERS.split(' ').collect();
    let mut draw = || {
        let register = registers[random.usize(..registers.len())];
        let bit = match register {
            "rflags" => [0, 6, 7, 11][random.usize(..4)],
            _ => random.u32(..if register.starts_with("xmm") { 128 } else { 64 }),
        };
        (random.u32(..100), register, bit)
    };
    let flips: Vec<_> = (0..ROUNDS).map(|_| draw()).collect();

    let list: Vec<_> =
        flips.iter().map(|(steps, register, bit)| format!("{steps} {register} {bit}")).collect();
    let list = File::open(project.write("flips", list.join("\n"))).unwrap();
    let start = format!("{:x}", address_of(&project, &program, "round"));
    let host = finish(project.command(&flipper).args([&program, &start]).stdin(list)).success();
    let unharmed = finish(&mut project.command(&program)).success().stdout;
    let rounds = |bytes: &[u8]| bytes.chunks(ROUND_BYTES).map(<[u8]>::to_vec).collect::<Vec<_>>();
    let changed =
        rounds(&host.stdout).iter().zip(rounds(&unharmed)).filter(|(one, other)| *one != other).count();
    assert!((ROUNDS / 2..ROUNDS).contains(&changed), "{changed} flips had an effect");

    let compare = |moments: Vec<String>| {
        let fault =
            |(moment, (_, register, bit)): (_, &(_, _, _))| format!("--at {moment} --flip {register}:{bit} ");
        let options: String = moments.iter().zip(&flips).map(fault).collect();
        let (guest, faults) = inject(&project, &format!("{options} -- {program}"), "wrong-output");
        assert_eq!(guest.stdout.len(), ROUNDS * ROUND_BYTES);
        for (round, (ours, theirs)) in rounds(&guest.stdout).iter().zip(rounds(&host.stdout)).enumerate() {
            assert_eq!(*ours, theirs, "{}", faults[round]);
        }
        let addresses: Vec<_> = faults.iter().map(|fault| fault["address"].as_str().unwrap()).collect();
        assert_eq!(addresses, host.stderr.lines().collect::<Vec<_>>());
        faults
    };
    let by_place =
        compare((1..).zip(&flips).map(|(round, flip)| format!("round#{round} --after {}", flip.0)).collect());
    compare(by_place.iter().map(|fault| fault["at"].to_string()).collect());
}
