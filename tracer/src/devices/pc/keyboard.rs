//! The 8042 keyboard controller, with a keyboard and a mouse that nobody touches. Kernels also use it to
//! reset the machine, and to open the A20 gate, which here is never closed.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::devices::DeviceEvent;

const ACKNOWLEDGED: u8 = 0xfa;
const QUEUE_LENGTH: usize = 16;

/// Translation, the system flag, and interrupts from both ports.
const CONFIGURATION_AFTER_BIOS: u8 = 0x47;
const KEYBOARD_OFF: u8 = 1 << 4;
const MOUSE_OFF: u8 = 1 << 5;
const TRANSLATES: u8 = 1 << 6;
/// Not in reset, and A20 open.
const OUTPUT_PORT: u8 = 0xcf;

/// Its number is that of the bit which enables its interrupt.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Port {
    Keyboard,
    Mouse,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Controller {
    configuration: u8,
    /// The command that the next data byte is for.
    command: Option<u8>,
    replies: VecDeque<(Port, u8)>,
    last_read: u8,
    /// Whether a byte has come to the front since the last look.
    is_fresh: bool,
}

impl Controller {
    pub(super) fn new() -> Self {
        let configuration = CONFIGURATION_AFTER_BIOS;
        Self { configuration, command: None, replies: VecDeque::new(), last_read: 0, is_fresh: false }
    }

    pub(super) fn status(&self) -> u8 {
        const UNLOCKED_AND_TESTED: u8 = 0x14;
        UNLOCKED_AND_TESTED | self.replies.front().map_or(0, |&(port, _)| 1 | (port as u8) << 5)
    }

    pub(super) fn read(&mut self) -> u8 {
        self.last_read = self.replies.pop_front().map_or(self.last_read, |(_, byte)| byte);
        self.is_fresh = true;
        self.last_read
    }

    pub(super) fn take_interrupt(&mut self) -> Option<Port> {
        let is_fresh = std::mem::take(&mut self.is_fresh);
        let &(port, _) = self.replies.front().filter(|_| is_fresh)?;
        (self.configuration >> port as u8 & 1 != 0).then_some(port)
    }

    pub(super) fn write_command(&mut self, command: u8) -> Option<DeviceEvent> {
        self.command = None;
        match command {
            0x20 => self.reply(Port::Keyboard, &[self.configuration]),
            0x60 | 0xd1..=0xd4 => self.command = Some(command),
            0xa7 => self.configuration |= MOUSE_OFF,
            0xa8 => self.configuration &= !MOUSE_OFF,
            // The tests of the two ports and of the controller pass.
            0xa9 | 0xab => self.reply(Port::Keyboard, &[0]),
            0xaa => self.reply(Port::Keyboard, &[0x55]),
            0xad => self.configuration |= KEYBOARD_OFF,
            0xae => self.configuration &= !KEYBOARD_OFF,
            0xd0 => self.reply(Port::Keyboard, &[OUTPUT_PORT]),
            0xf0.. if command & 1 == 0 => return Some(DeviceEvent::Reset),
            _ => {}
        }
        None
    }

    pub(super) fn write_data(&mut self, value: u8) -> Option<DeviceEvent> {
        let identity = if self.configuration & TRANSLATES != 0 { 0x41 } else { 0x83 };
        match (self.command.take(), value) {
            (Some(0x60), _) => self.configuration = value,
            (Some(0xd1), _) => return (value & 1 == 0).then_some(DeviceEvent::Reset),
            (Some(0xd2), _) => self.reply(Port::Keyboard, &[value]),
            (Some(0xd3), _) => self.reply(Port::Mouse, &[value]),
            // Identify and reset. All else, arguments too, is only acknowledged.
            (Some(_), 0xf2) => self.reply(Port::Mouse, &[ACKNOWLEDGED, 0]),
            (Some(_), 0xff) => self.reply(Port::Mouse, &[ACKNOWLEDGED, 0xaa, 0]),
            (Some(_), _) => self.reply(Port::Mouse, &[ACKNOWLEDGED]),
            (None, 0xee) => self.reply(Port::Keyboard, &[value]),
            (None, 0xf2) => self.reply(Port::Keyboard, &[ACKNOWLEDGED, 0xab, identity]),
            (None, 0xff) => self.reply(Port::Keyboard, &[ACKNOWLEDGED, 0xaa]),
            (None, _) => self.reply(Port::Keyboard, &[ACKNOWLEDGED]),
        }
        None
    }

    fn reply(&mut self, port: Port, bytes: &[u8]) {
        self.is_fresh |= self.replies.is_empty();
        self.replies.extend(bytes.iter().map(|&byte| (port, byte)));
        self.replies.truncate(QUEUE_LENGTH);
    }
}
