//! Starting the command, as a shell would.

use core::convert::Infallible;

use crate::host;
use crate::protocol::{Request, Step};
use crate::streams::Streams;
use crate::sys::{self, Errno, Fd, Result};

pub(crate) struct Command {
    pub(crate) pid: u64,
    /// The host listens only to init, so the child leaves a step and an errno in this pipe.
    failure: Fd,
}

pub(crate) fn start(request: &Request, streams: &Streams) -> Result<Command> {
    let [failure, failure_writer] = Fd::pipe()?;
    // Output then leaves the guest as it is written, and is out before a panic or a limit.
    sys::run_first()?;
    host::show_input(streams.command[0], streams.input_route);
    host::start();
    let pid = sys::fork()?;
    if pid == 0 {
        let Err((step, error)) = become_command(request, streams);
        let _ = failure_writer.write(&[step as u8, error.0 as u8]);
        sys::exit(if error == sys::ENOENT { 127 } else { 126 });
    }
    failure_writer.close();
    Ok(Command { pid, failure })
}

impl Command {
    /// Once the child has ended: tells the host if it never became the command.
    pub(crate) fn report_failure(&self) {
        let mut report = [0; 2];
        if self.failure.read(&mut report) == Ok(2)
            && let Some(step) = Step::from_number(report[0].into())
        {
            host::fail(step, Errno(report[1].into()), 0);
        }
    }
}

fn become_command(request: &Request, streams: &Streams) -> core::result::Result<Infallible, (Step, Errno)> {
    let during = |step| move |error| (step, error);
    shed_init(streams).map_err(during(Step::StartCommand))?;
    sys::set_umask(request.umask);
    sys::change_directory(request.directory).map_err(during(Step::EnterDirectory))?;
    if request.user != 0 || request.group != 0 || request.group_count != 0 {
        sys::set_ids(request.user, request.group, request.groups, request.group_count)
            .map_err(during(Step::SetIds))?;
    }
    Err((Step::Execute, execute(request)))
}

fn shed_init(streams: &Streams) -> Result {
    for (target, fd) in (0..).zip(streams.command) {
        fd.copy_to(target)?;
    }
    // The kernel's default, which the child of a real-time process may have lost.
    sys::set_timer_slack(50_000)?;
    sys::block_only(0)
}

/// Tries each candidate. A file that exists but may not be run is the better explanation.
fn execute(request: &Request) -> Errno {
    let arguments = request.shell_and_arguments + 8;
    let mut failure = sys::ENOENT;
    for index in 0.. {
        // SAFETY: the host has put a list there, and the loop ends with it.
        let path = unsafe { (request.candidates as *const u64).add(index).read() };
        if path == 0 {
            break;
        }
        match sys::execute(path, arguments, request.environment) {
            sys::ENOENT | sys::ENOTDIR => {}
            // To a shell, a folder that may not be searched does not have the command.
            sys::EACCES if !sys::exists(path) => {}
            sys::EACCES => failure = sys::EACCES,
            sys::ENOEXEC if is_text(path) => {
                // SAFETY: the list has at least the shell and one word, and nothing borrows it.
                let shell = unsafe {
                    (arguments as *mut u64).write(path);
                    (request.shell_and_arguments as *const u64).read()
                };
                return sys::execute(shell, request.shell_and_arguments, request.environment);
            }
            error => return error,
        }
    }
    failure
}

fn is_text(path: u64) -> bool {
    let mut start = [b' '; 80];
    Fd::open(path, sys::O_RDONLY).and_then(|file| file.read(&mut start)).is_ok()
        && start.iter().take_while(|&&byte| byte != b'\n').all(|&byte| byte != 0)
}
