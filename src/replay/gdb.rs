//! Starts gdb or waits for one, and serves it on a socket.

use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::{Command, ExitCode};
use std::sync::atomic::Ordering;
use std::time::Duration;
use std::{fs, thread};

use ::replay::debug::{Debugger, Link, SymbolFiles, serve};
use anyhow::Context;

use crate::resources::say;
use crate::run::Signals;

const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// `None` once `gives_up` says so.
fn accept(path: &Path, mut gives_up: impl FnMut() -> anyhow::Result<bool>) -> anyhow::Result<Option<Link>> {
    let listener = UnixListener::bind(path)
        .with_context(|| format!("cannot listen on {path:?}; give a short path that is free"))?;
    let mut wait = || -> anyhow::Result<Option<UnixStream>> {
        listener.set_nonblocking(true)?;
        while !gives_up()? {
            match listener.accept() {
                Err(error) if error.kind() == ErrorKind::WouldBlock => thread::sleep(POLL_INTERVAL),
                accepted => return Ok(Some(accepted?.0)),
            }
        }
        Ok(None)
    };
    let stream = wait();
    let _ = fs::remove_file(path);
    Ok(stream?.map(|stream| Link::new(stream.try_clone()?, stream)).transpose()?)
}

pub(super) fn listen(debugger: Debugger, path: &Path, files: &SymbolFiles) -> anyhow::Result<()> {
    let signals = Signals::catch()?;
    let mut advice = Some(format!(
        "connect with: gdb -x {} -ex 'target remote {}'",
        files.script().display(),
        path.display()
    ));
    let link = accept(path, || {
        advice.take().inspect(|advice| say(advice));
        Ok(signals.received().load(Ordering::Relaxed) != 0)
    })?;
    signals.release();
    Ok(link.map_or(Ok(()), |link| serve(debugger, link))?)
}

/// Ctrl-C is gdb's, which passes it on.
pub(super) fn launch(
    debugger: Debugger,
    program: &OsStr,
    arguments: &[OsString],
    files: &SymbolFiles,
) -> anyhow::Result<ExitCode> {
    let _signals = Signals::catch()?;
    let mut command = Command::new(program);
    command
        .args(["-q", "-ix"])
        .arg(files.script())
        .arg("-ex")
        .arg(format!("target remote {}", files.socket().display()));
    let mut gdb = None;
    let link = accept(&files.socket(), || {
        let child = match &mut gdb {
            Some(child) => child,
            none => none.insert(
                command
                    .args(arguments)
                    .spawn()
                    .with_context(|| format!("cannot run {program:?}; install gdb, or use --listen"))?,
            ),
        };
        Ok(child.try_wait()?.is_some())
    })?;
    let served = link.map_or(Ok(()), |link| serve(debugger, link));
    let status = gdb.map(|mut child| child.wait()).transpose()?.and_then(|status| status.code());
    served?;
    Ok(status.and_then(|status| u8::try_from(status).ok()).map_or(ExitCode::FAILURE, ExitCode::from))
}
