//! The pipes, terminal or file behind the command's standard streams.

use crate::host;
use crate::protocol::{Request, Route};
use crate::sys::{self, Fd, Result, address};

pub(crate) struct Streams {
    /// The command's standard input, output and error.
    pub(crate) command: [Fd; 3],
    /// Init's end of each that is a pipe.
    pub(crate) pipes: [Fd; 3],
    /// Init's end of the terminal.
    pub(crate) terminal: Fd,
    pub(crate) input_route: Route,
}

impl Streams {
    pub(crate) fn open(request: &Request) -> Result<Self> {
        let [master, slave] =
            if request.routes.contains(&Route::Terminal) { open_terminal(request)? } else { [Fd::NONE; 2] };
        let (mut command, mut pipes) = ([Fd::NONE; 3], [Fd::NONE; 3]);
        let mut routes = request.routes;
        if routes[0] == Route::File {
            match open_input_file(request) {
                Ok(file) => command[0] = file,
                Err(_) => routes[0] = Route::Pipe,
            }
        }
        for (stream, route) in routes.into_iter().enumerate() {
            match route {
                Route::File => {}
                Route::Terminal => command[stream] = slave,
                Route::SameAsOutput => command[stream] = command[1],
                Route::Pipe => {
                    let [reader, writer] = Fd::pipe()?;
                    // Else a command that is not root could not open `/dev/stderr`.
                    reader.give_to(request.user, request.group)?;
                    (command[stream], pipes[stream]) =
                        if stream == 0 { (reader, writer) } else { (writer, reader) };
                    pipes[stream].never_block()?;
                }
            }
        }
        Ok(Self { command, pipes, terminal: master, input_route: routes[0] })
    }

    /// Init keeps the input, which the host watches, and the terminal, which would hang up.
    pub(crate) fn close_command_outputs(&self) {
        for stream in 1..3 {
            if self.pipes[stream] != Fd::NONE {
                self.command[stream].close();
            }
        }
    }

    pub(crate) fn input_position(&self) -> u64 {
        if self.input_route == Route::File { self.command[0].advance(0).unwrap_or(0) } else { 0 }
    }
}

fn open_input_file(request: &Request) -> Result<Fd> {
    let file = Fd::open(request.input_path, sys::O_RDONLY)?;
    file.advance(request.input_position)?;
    Ok(file)
}

fn open_terminal(request: &Request) -> Result<[Fd; 2]> {
    let master = Fd::open(address(c"/dev/ptmx"), sys::O_RDWR | sys::O_NONBLOCK)?;
    master.set(sys::TIOCSPTLCK, address(&0u32))?;
    master.set(sys::TIOCSWINSZ, address(&host::window_size()))?;
    let slave = Fd::open(address(c"/dev/pts/0"), sys::O_RDWR)?;
    slave.set(sys::TCSETS, request.terminal_settings)?;
    slave.set(sys::TIOCSCTTY, 0)?;
    slave.give_to(request.user, request.group)?;
    Ok([master, slave])
}
