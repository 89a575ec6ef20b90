//! The 16550A at COM1. Its line is infinitely fast, so the guest never waits to write.
//!
//! vm-superio has the registers' logic. Its UART owns its output and cannot be cloned, so only its
//! state is kept here, and one is made from that for each access.

use std::cell::Cell;
use std::collections::VecDeque;
use std::convert::Infallible;

use serde::{Deserialize, Serialize};
use vm_superio::Trigger;
use vm_superio::serial::{NoEvents, SerialState};

use super::DeviceEvent;

/// The bytes of output at which the client is asked to take them.
const OUTPUT_LIMIT: usize = 1 << 16;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Serial {
    #[serde(with = "StateFields")]
    state: SerialState,
    output: Vec<u8>,
    waiting_input: VecDeque<u8>,
    interrupted: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "SerialState")]
struct StateFields {
    baud_divisor_low: u8,
    baud_divisor_high: u8,
    interrupt_enable: u8,
    interrupt_identification: u8,
    line_control: u8,
    line_status: u8,
    modem_control: u8,
    modem_status: u8,
    scratch: u8,
    in_buffer: Vec<u8>,
}

#[derive(Default)]
struct Edge(Cell<bool>);

impl Trigger for Edge {
    type E = Infallible;

    fn trigger(&self) -> Result<(), Infallible> {
        self.0.set(true);
        Ok(())
    }
}

type Uart<'a> = vm_superio::Serial<Edge, NoEvents, &'a mut Vec<u8>>;

impl Serial {
    pub(super) fn read(&mut self, register: u8) -> u8 {
        self.with_uart(|uart| uart.read(register))
    }

    pub(super) fn write(&mut self, register: u8, value: u8) -> Option<DeviceEvent> {
        self.with_uart(|uart| uart.write(register, value)).expect("neither the output nor the edge can fail");
        self.fullness()
    }

    /// Adds to the output what has not passed through the UART.
    pub(super) fn print(&mut self, byte: u8) -> Option<DeviceEvent> {
        self.output.push(byte);
        self.fullness()
    }

    fn fullness(&self) -> Option<DeviceEvent> {
        (self.output.len() >= OUTPUT_LIMIT).then_some(DeviceEvent::ConsoleFull)
    }

    pub(super) fn queue_input(&mut self, bytes: &[u8]) {
        self.waiting_input.extend(bytes);
        self.with_uart(|_| ());
    }

    pub(super) fn has_input(&self) -> bool {
        !self.state.in_buffer.is_empty() || !self.waiting_input.is_empty()
    }

    pub(super) fn take_output(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.output)
    }

    /// Whether the interrupt line has risen since the last call.
    pub(super) fn take_interrupt(&mut self) -> bool {
        std::mem::take(&mut self.interrupted)
    }

    fn with_uart<T>(&mut self, action: impl FnOnce(&mut Uart) -> T) -> T {
        let mut uart = Uart::from_state(&self.state, Edge::default(), NoEvents, &mut self.output)
            .expect("the state came from a UART");
        // Restoring repeats the edge of an interrupt that is still pending.
        uart.interrupt_evt().0.set(false);
        let result = action(&mut uart);
        let taken = uart.enqueue_raw_bytes(self.waiting_input.as_slices().0).unwrap_or(0);
        self.waiting_input.drain(..taken);
        self.interrupted |= uart.interrupt_evt().0.get();
        self.state = uart.state();
        result
    }
}
