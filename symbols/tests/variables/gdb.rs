//! A program stopped under gdb.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use iced_x86::Register;

pub(crate) struct Gdb {
    child: Child,
    answers: BufReader<ChildStdout>,
}

/// The general registers, `rip` and the base of `fs`.
pub(crate) struct Registers(Vec<u64>);

impl Registers {
    pub(crate) fn get(&self, register: Register) -> u64 {
        match register {
            Register::RIP => self.0[16],
            Register::FS => self.0[17],
            _ if register.is_gpr() => self.0[register.full_register().number()],
            _ => 0,
        }
    }
}

impl Gdb {
    /// Stops at the first instruction of `main`.
    pub(crate) fn start(program: &Path, input: &str) -> Self {
        let mut child = Command::new("gdb")
            .args(["-nx", "-batch", "-iex", "set debuginfod enabled off", "-x"])
            .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/variables/oracle.py"))
            .arg(program)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("these tests need gdb");
        let mut gdb = Self { answers: BufReader::new(child.stdout.take().unwrap()), child };

        for command in ["tbreak *main", &format!("run <{input} >/dev/null")] {
            gdb.run(command);
        }
        gdb
    }

    pub(crate) fn ask(&mut self, question: &[&str]) -> Result<Vec<String>, String> {
        writeln!(self.child.stdin.as_ref().unwrap(), "{}", question.join("\t")).unwrap();
        let mut lines = (&mut self.answers).lines().map(Result::unwrap);
        let answer = lines.find_map(|line| line.strip_prefix('@').map(str::to_owned)).expect("gdb ended");
        match answer.strip_prefix('!') {
            Some(error) => Err(error.to_owned()),
            None => Ok(answer.split_terminator('\t').map(str::to_owned).collect()),
        }
    }

    fn numbers<T: std::str::FromStr>(&mut self, question: &[&str]) -> Vec<T> {
        self.ask(question).unwrap_or_default().iter().filter_map(|text| text.parse().ok()).collect()
    }

    pub(crate) fn run(&mut self, command: &str) {
        self.ask(&["run", command]).unwrap();
    }

    /// None once the program has ended.
    pub(crate) fn registers(&mut self) -> Option<Registers> {
        Some(Registers(self.numbers(&["registers"]))).filter(|registers| !registers.0.is_empty())
    }

    pub(crate) fn memory(&mut self, address: u64, size: u64) -> Vec<u8> {
        self.numbers(&["memory", &address.to_string(), &size.to_string()])
    }

    pub(crate) fn register_bytes(&mut self, registers: &Registers, register: Register) -> Vec<u8> {
        if register.is_gpr() {
            return registers.get(register).to_le_bytes()[..register.size()].to_vec();
        }
        self.numbers(&["vector", &register.number().to_string()])
    }
}

impl Drop for Gdb {
    fn drop(&mut self) {
        // Waiting closes its input, on which it ends, and the program with it.
        let _ = self.child.wait();
    }
}
