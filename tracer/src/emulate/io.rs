//! Ports, and what comes back from devices.

use iced_x86::{Instruction, Mnemonic};

use super::memory::Reference;
use super::{Attempt, Core, Trap, require};
use crate::devices::{DeviceEvent, UnsupportedAccess};
use crate::stop::{Stop, Unsupported};

/// Where the TSS says where its bitmap of forbidden ports is.
const BITMAP_POINTER: u64 = 0x66;

impl Core {
    pub(super) fn device_trap(&self, access: UnsupportedAccess) -> Trap {
        Trap::Unsupported(Box::new(Unsupported::Device { ip: self.ip(), access }))
    }

    pub(super) fn after_device_write(
        &mut self,
        written: Result<Option<DeviceEvent>, UnsupportedAccess>,
    ) -> Attempt {
        self.outcome.is_interrupt_point = true;
        if let Some(event) = written.map_err(|access| self.device_trap(access))? {
            self.notify(Stop::Device(event));
        }
        Ok(())
    }

    pub(super) fn check_port(&mut self, port: u16, size: usize) -> Attempt {
        if self.io_privilege_allows() && !self.system.execution.is_virtual_8086() {
            return Ok(());
        }
        let tss = self.system.tss;
        require(!tss.is_short)?;
        let mut read_word = |offset: u64| {
            require(offset < tss.limit.into())?;
            self.read_integer(Reference::system(tss.base).offset(offset), 2)
        };
        let bitmap = read_word(BITMAP_POINTER)?;
        let forbidden = read_word(bitmap + u64::from(port / 8))?;
        require(forbidden >> (port % 8) & ((1 << size) - 1) == 0)
    }

    pub(super) fn read_port(&mut self, port: u16, size: usize) -> Attempt<u64> {
        self.outcome.is_interrupt_point = true;
        self.match_port_breakpoints(port, size);
        self.devices
            .port_read(port, size, self.time())
            .map(u64::from)
            .map_err(|access| self.device_trap(access))
    }

    pub(super) fn write_port(&mut self, port: u16, size: usize, value: u64) -> Attempt {
        self.match_port_breakpoints(port, size);
        let written = self.devices.port_write(port, size, value as u32, self.time());
        self.after_device_write(written)
    }

    pub(super) fn port_instruction(&mut self, instruction: &Instruction) -> Attempt {
        let is_in = instruction.mnemonic() == Mnemonic::In;
        let port = self.operand(instruction, is_in.into())? as u16;
        let data = instruction.op_register((!is_in).into());
        self.check_port(port, data.size())?;
        if !is_in {
            return self.write_port(port, data.size(), self.register(data));
        }
        let value = self.read_port(port, data.size())?;
        self.set_register(data, value);
        Ok(())
    }
}
