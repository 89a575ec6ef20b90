//! Answers init's calls, which [`init::protocol`] describes.

use std::io;

use init::protocol::{CHUNK, CLOSED, Call, Output, RETRY, Route, Step};
use tracer::{Gpr, VirtualAddress};

use super::demand::Demand;
use super::driver::Driver;
use super::ending::{Ending, Going};
use super::error::SessionError;

const NEEDS_FILE_SYSTEMS: &str = "; the kernel needs CONFIG_PROC_FS, SYSFS, DEVTMPFS, TMPFS and UNIX98_PTYS";
const NEEDS_VIRTIO_FS: &str = "; the kernel needs CONFIG_VIRTIO_PCI and VIRTIO_FS, built in or as modules";
const NEEDS_SERIAL: &str = "; the kernel needs CONFIG_SERIAL_8250";

impl Driver<'_> {
    pub(super) fn pending_call(&self) -> Option<Call> {
        Call::from_number(self.guest.machine.gpr(Gpr::Rax))
    }

    pub(super) fn answer_call(&mut self) -> Going {
        let [first, second, third] =
            [Gpr::Rdi, Gpr::Rsi, Gpr::Rdx].map(|register| self.guest.machine.gpr(register));
        let buffer = VirtualAddress(first);
        let answer = match self.pending_call() {
            Some(Call::Request) => self.give_request(buffer, second),
            Some(Call::InputReady) => self.watch_input(first),
            Some(Call::Start) => self.start_command().map(|()| 0)?,
            Some(Call::Output) => self.take_output(buffer, second, third)?,
            Some(Call::Input) => self.give_input(buffer, second),
            Some(Call::WindowSize) => self.streams.take_terminal_size(),
            Some(Call::Exit) => {
                self.streams.leave_input_at(second);
                return Err(Ending::of_command(first));
            }
            Some(Call::Fail) => return Err(self.failure(first, second, third)),
            None => CLOSED,
        };
        self.guest.machine.set_gpr(Gpr::Rax, answer);
        Ok(())
    }

    /// Returns how many bytes were written, or asks init to try again.
    fn write_to_init(&mut self, buffer: VirtualAddress, bytes: &[u8]) -> u64 {
        let machine = &mut self.guest.machine;
        machine.write_virtual(machine.cr3(), buffer, bytes).map_or(RETRY, |()| bytes.len() as u64)
    }

    fn give_request(&mut self, buffer: VirtualAddress, capacity: u64) -> u64 {
        let request = self.setting.lay_out(&self.streams, buffer.0);
        if request.len() as u64 > capacity {
            return request.len() as u64;
        }
        self.files.set_clock(self.setting.clock, &self.guest.machine);
        self.write_to_init(buffer, &request)
    }

    fn watch_input(&mut self, route: u64) -> u64 {
        let route = Route::from_number(route).unwrap_or(Route::File);
        self.streams.set_input_route(route);
        let layout = self.guest.landmarks.input.filter(|_| route != Route::File);
        self.demand = layout.map(|layout| Demand::watch(layout, route, &mut self.guest.machine));
        0
    }

    fn take_output(&mut self, buffer: VirtualAddress, length: u64, output: u64) -> Going<u64> {
        let Some(output) = Output::from_number(output) else { return Ok(CLOSED) };
        let mut bytes = vec![0; at_most(length, CHUNK)];
        if self.guest.machine.read_virtual(self.guest.machine.cr3(), buffer, &mut bytes).is_none() {
            return Ok(RETRY);
        }
        self.yield_screen();
        // The two may go to one place.
        self.drain_console()?;
        Ok(if self.streams.write(output, &bytes, self.watchdog)? { 0 } else { CLOSED })
    }

    fn give_input(&mut self, buffer: VirtualAddress, capacity: u64) -> u64 {
        let Some(fetched) = self.streams.fetched_input() else {
            if let Some(demand) = self.demand.take() {
                demand.end(&mut self.guest.machine);
            }
            return CLOSED;
        };
        let bytes = fetched[..at_most(capacity, fetched.len())].to_vec();
        let answer = self.write_to_init(buffer, &bytes);
        if answer != RETRY {
            self.streams.consume_input(bytes.len());
        }
        answer
    }

    fn failure(&self, step: u64, errno: u64, module: u64) -> Ending {
        let cause = io::Error::from_raw_os_error(errno.try_into().unwrap_or(0));
        let (action, remedy) = match Step::from_number(step) {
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
            Some(Step::MountView) => ("mount the host's files", NEEDS_VIRTIO_FS),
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

fn at_most(number: u64, limit: usize) -> usize {
    usize::try_from(number).map_or(limit, |number| number.min(limit))
}
