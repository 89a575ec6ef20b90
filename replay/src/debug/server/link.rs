//! The bytes to and from gdb.

use std::io::{self, BufReader, BufWriter, Read, Write};
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::thread;

use gdbstub::conn::{Connection, ConnectionExt};

/// A socket or a pair of pipes. A thread reads it, so that an interruption shows while the guest plays.
pub struct Link {
    input: Receiver<u8>,
    peeked: Option<u8>,
    output: BufWriter<Box<dyn Write>>,
}

impl Link {
    pub fn new(input: impl Read + Send + 'static, output: impl Write + 'static) -> io::Result<Self> {
        let (sender, receiver) = mpsc::sync_channel(1 << 16);
        let forward = move || {
            BufReader::new(input).bytes().map_while(Result::ok).try_for_each(|byte| sender.send(byte))
        };
        thread::Builder::new().name("gdb".to_owned()).spawn(forward)?;
        Ok(Self { input: receiver, peeked: None, output: BufWriter::new(Box::new(output)) })
    }
}

impl Connection for Link {
    type Error = io::Error;

    fn write(&mut self, byte: u8) -> io::Result<()> {
        self.output.write_all(&[byte])
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }
}

impl ConnectionExt for Link {
    fn read(&mut self) -> io::Result<u8> {
        // An acknowledgement is not flushed by itself.
        self.output.flush()?;
        self.peeked.take().or_else(|| self.input.recv().ok()).ok_or(io::ErrorKind::UnexpectedEof.into())
    }

    fn peek(&mut self) -> io::Result<Option<u8>> {
        match self.peeked.map_or_else(|| self.input.try_recv(), Ok) {
            Err(TryRecvError::Disconnected) => Err(io::ErrorKind::UnexpectedEof.into()),
            next => {
                self.peeked = next.ok();
                Ok(self.peeked)
            }
        }
    }
}
