//! Answers init's calls, which [`init::protocol`] describes.

use std::io;

use init::protocol::{CHUNK, CLOSED, Call, Output, RETRY, Route, Step};
use rustix::io::Errno;
use tracer::{Gpr, Machine, VirtualAddress};

use super::demand::Demand;
use super::driver::Driver;
use super::ending::{Ending, Going};
use super::error::SessionError;
use crate::at_most;
use crate::disk::Root;
use crate::recording::{Check, Event, Payload};

const NEEDS_FILE_SYSTEMS: &str = "; the kernel needs CONFIG_PROC_FS, SYSFS, DEVTMPFS, TMPFS and UNIX98_PTYS";
const NEEDS_FILE_DRIVERS: &str = "; the kernel needs CONFIG_VIRTIO_PCI with VIRTIO_FS, or with NET_9P_VIRTIO and 9P_FS, built in or as modules";
const NEEDS_FILE_SYSTEM: &str = "the kernel lacks that file system: build it in, or give --kernel-modules";
const NEEDS_DISK: &str =
    "the kernel needs CONFIG_VIRTIO_PCI, VIRTIO_BLK, and MSDOS_PARTITION or EFI_PARTITION";
const MAY_BE_DAMAGED: &str =
    "the image may be damaged or cut short: check it with fsck, and check rootflags=";
const NEEDS_SERIAL: &str = "; the kernel needs CONFIG_SERIAL_8250";

impl Driver<'_> {
    pub(super) fn answer_call(&mut self) -> Going {
        let put_out = put_out_by_init(&self.guest.machine);
        let check = self
            .tape
            .is_some()
            .then(|| Check::of(&self.guest.machine, put_out.as_ref().map_or(&[], |(_, bytes)| bytes)));
        let mut written = Vec::new();
        let answer = self.find_answer(put_out, &mut written);
        if let Some((tape, check)) = self.tape.as_mut().zip(check) {
            tape.add(Event::Answer {
                check,
                value: *answer.as_ref().unwrap_or(&0),
                written: Payload::Inline(written),
            });
        }
        answer.map(|answer| self.guest.machine.set_gpr(Gpr::Rax, answer))
    }

    /// `written` gets what it has put into init's buffer.
    fn find_answer(&mut self, put_out: Option<(Output, Vec<u8>)>, written: &mut Vec<u8>) -> Going<u64> {
        let [first, second, third] =
            [Gpr::Rdi, Gpr::Rsi, Gpr::Rdx].map(|register| self.guest.machine.gpr(register));
        let buffer = VirtualAddress(first);
        Ok(match Call::from_number(self.guest.machine.gpr(Gpr::Rax)) {
            Some(Call::Request) => self.give_request(buffer, second, written),
            Some(Call::InputReady) => self.watch_input(first),
            Some(Call::Start) => self.start_command().map(|()| 0)?,
            Some(Call::Output) => self.take_output(put_out, third)?,
            Some(Call::Input) => self.give_input(buffer, second, written),
            Some(Call::WindowSize) => self.streams.take_terminal_size(),
            Some(Call::Exit) => {
                self.streams.leave_input_at(second);
                return Err(Ending::of_command(first));
            }
            Some(Call::Fail) => return Err(self.failure(first, second, third)),
            Some(Call::HandOver) | None => CLOSED,
        })
    }

    /// Returns how many bytes were written, or asks init to try again.
    fn write_to_init(&mut self, buffer: VirtualAddress, bytes: Vec<u8>, written: &mut Vec<u8>) -> u64 {
        let machine = &mut self.guest.machine;
        let Some(()) = machine.write_virtual(machine.cr3(), buffer, &bytes) else { return RETRY };
        *written = bytes;
        written.len() as u64
    }

    fn give_request(&mut self, buffer: VirtualAddress, capacity: u64, written: &mut Vec<u8>) -> u64 {
        let request = self.setting.lay_out(&self.streams, buffer.0);
        if request.len() as u64 > capacity {
            return request.len() as u64;
        }
        self.files.set_clock(self.setting.clock, &self.guest.machine);
        self.write_to_init(buffer, request, written)
    }

    fn watch_input(&mut self, route: u64) -> u64 {
        let route = Route::from_number(route).unwrap_or(Route::File);
        self.streams.set_input_route(route);
        let layout = self.guest.landmarks.input.filter(|_| route != Route::File);
        self.demand = layout.map(|layout| Demand::watch(layout, route, &mut self.guest.machine));
        0
    }

    fn take_output(&mut self, put_out: Option<(Output, Vec<u8>)>, stream: u64) -> Going<u64> {
        let Some((output, bytes)) = put_out else {
            return Ok(Output::from_number(stream).map_or(CLOSED, |_| RETRY));
        };
        self.yield_screen();
        // The two may go to one place.
        self.drain_console()?;
        Ok(if self.streams.write(output, &bytes, self.watchdog)? { 0 } else { CLOSED })
    }

    fn give_input(&mut self, buffer: VirtualAddress, capacity: u64, written: &mut Vec<u8>) -> u64 {
        let Some(fetched) = self.streams.fetched_input() else {
            if let Some(demand) = self.demand.take() {
                demand.end(&mut self.guest.machine);
            }
            return CLOSED;
        };
        let bytes = fetched[..at_most(capacity, fetched.len())].to_vec();
        let answer = self.write_to_init(buffer, bytes, written);
        self.streams.consume_input(written.len());
        answer
    }

    fn failure(&self, step: u64, errno: u64, module: u64) -> Ending {
        let cause = io::Error::from_raw_os_error(errno.try_into().unwrap_or(0));
        let Root { device, file_system, inits, .. } = self.recipe.root.clone().unwrap_or_default();
        let (action, remedy) = match Step::from_number(step) {
            Some(Step::MountRoot) => {
                let remedy = match Errno::from_io_error(&cause) {
                    Some(Errno::NODEV) => NEEDS_FILE_SYSTEM,
                    Some(Errno::NOENT) => NEEDS_DISK,
                    _ => MAY_BE_DAMAGED,
                };
                return SessionError::Root { device, file_system, cause, remedy }.into();
            }
            Some(Step::StartInit) => return SessionError::NoInit { programs: inits, device, cause }.into(),
            Some(Step::Execute) => {
                return Ending::NotExecuted { program: self.setting.program().into(), cause };
            }
            Some(Step::EnterDirectory) => {
                return SessionError::Directory { path: self.setting.directory().into(), cause }.into();
            }
            Some(Step::LoadModule) => {
                let path = self.recipe.module_paths.get(at_most(module, usize::MAX));
                return SessionError::Module { path: path.cloned().unwrap_or_default(), cause }.into();
            }
            Some(Step::MountKernelFileSystems) => ("mount /proc, /sys and /dev", NEEDS_FILE_SYSTEMS),
            Some(Step::MountView) => ("mount the host's files", NEEDS_FILE_DRIVERS),
            Some(Step::OpenDoorbell) => ("open /dev/ttyS0", NEEDS_SERIAL),
            Some(Step::EnterView) => ("make the host's files its root", ""),
            Some(Step::SetClockAndName) => ("set the clock and the host name", "; check --clock"),
            Some(Step::MakeStreams) => ("make the command's streams", ""),
            Some(Step::SetIds) => ("take your user and group ids", "; try without --user"),
            Some(Step::StartCommand) | None => ("start the command", ""),
        };
        SessionError::Init { action, cause, remedy }.into()
    }
}

/// At a call of init's: what it has for the host's streams, if that is the call and the bytes can be read.
pub(super) fn put_out_by_init(machine: &Machine) -> Option<(Output, Vec<u8>)> {
    let [call, buffer, length, output] =
        [Gpr::Rax, Gpr::Rdi, Gpr::Rsi, Gpr::Rdx].map(|register| machine.gpr(register));
    let output = Output::from_number(output).filter(|_| Call::from_number(call) == Some(Call::Output))?;
    let mut bytes = vec![0; at_most(length, CHUNK)];
    machine.read_virtual(machine.cr3(), VirtualAddress(buffer), &mut bytes).map(|()| (output, bytes))
}
