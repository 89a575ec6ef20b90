//! Downloads debug files by build id. `curl` makes the requests, and so brings the host's proxy
//! settings and certificates.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Mutex, PoisonError};

/// Servers that did not answer. They are left alone, or each module would wait for them in turn.
static SILENT_SERVERS: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// curl's exit status for a `file:` URL that names nothing.
const NO_SUCH_FILE: i32 = 37;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Artifact {
    DebugInfo,
    Executable,
}

/// Writes the server's file for `build_id` to `target`, and says whether there is one.
pub(super) fn download(
    server: &str,
    build_id: &str,
    artifact: Artifact,
    target: &Path,
) -> Result<bool, String> {
    let silent_servers = || SILENT_SERVERS.lock().unwrap_or_else(PoisonError::into_inner);
    if silent_servers().iter().any(|silent| silent == server) {
        return Ok(false);
    }
    let output = Command::new("curl")
        .args(["--silent", "--show-error", "--fail", "--location", "--globoff"])
        .args(["--proto", "=http,https,file", "--proto-redir", "=http,https"])
        .args(["--connect-timeout", "10", "--speed-limit", "1000", "--speed-time", "90"])
        .args(["--write-out", "%{http_code}", "--url", &url(server, build_id, artifact), "--output"])
        .arg(target)
        .stdin(Stdio::null())
        .output();
    let cause = match output {
        Ok(output) if output.status.success() => return Ok(fs::metadata(target).is_ok()),
        Ok(output) if output.stdout == b"404" || output.status.code() == Some(NO_SUCH_FILE) => {
            return Ok(false);
        }
        Ok(output) => {
            let cause = String::from_utf8_lossy(&output.stderr).trim().to_owned();
            if output.stdout != b"000" {
                return Err(format!("cannot download {}: {cause}", url(server, build_id, artifact)));
            }
            cause
        }
        Err(error) if error.kind() == ErrorKind::NotFound => "install curl".to_owned(),
        Err(error) => error.to_string(),
    };
    let mut silent = silent_servers();
    if silent.iter().any(|silent| silent == server) {
        return Ok(false);
    }
    silent.push(server.to_owned());
    Err(format!("cannot get debug info from {server}, which DEBUGINFOD_URLS names: {cause}"))
}

pub(super) fn url(server: &str, build_id: &str, artifact: Artifact) -> String {
    let name = if artifact == Artifact::DebugInfo { "debuginfo" } else { "executable" };
    format!("{}/buildid/{build_id}/{name}", server.trim_end_matches('/'))
}
