//! What it takes to make a fault-free run again, and to know that it is the same.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use guest::session::{Inputs, Options};
use serde::{Deserialize, Serialize};

use super::Request;
use crate::campaign::short_hash;
use crate::{Baseline, Error};

/// A fault-free run, by all that went into it.
#[derive(Debug, Serialize, Deserialize)]
pub struct FaultFree {
    /// A hash of that, and of what came out.
    pub id: String,
    pub request: Request,
    pub(super) kernel: OsString,
    pub(super) kernel_modules: Option<OsString>,
    pub(super) inputs: Arc<Inputs>,
}

impl FaultFree {
    /// What `--kernel` and `--kernel-modules` would be.
    pub fn kernel(&self) -> (&Path, Option<&Path>) {
        (self.kernel.as_ref(), self.kernel_modules.as_ref().map(Path::new))
    }

    /// Makes them those of this run.
    pub fn restore(&self, options: &mut Options) {
        self.request.restore(options);
        options.inputs = Some(self.inputs.clone());
    }

    /// The files that it read, and that are no longer the same on the host.
    pub fn changed_files(&self) -> Vec<PathBuf> {
        self.inputs.changed_files()
    }

    /// `baseline` was run with [restored](Self::restore) options.
    pub fn check(&self, baseline: &Baseline) -> Result<(), Error> {
        if identify(&self.request, baseline) == self.id {
            return Ok(());
        }
        Err(Error::Campaign(format!(
            "the run without faults is not the one that the campaign began with ({}), so their results cannot be put \
             together; use the same kernel, disk images, version of ringcov and make of CPU, or begin anew with --restart",
            self.id
        )))
    }
}

pub(super) fn identify(request: &Request, baseline: &Baseline) -> String {
    let Baseline { run, behaviour, inputs, setting, .. } = baseline;
    let image = setting.kernel.image();
    let request = request.without_images();
    let before = (request, image.banner(), image.build_id(), inputs.digest(), behaviour.disk_traffic);
    let ending = (run.instructions, run.command_instructions, run.ending.exit_status(), behaviour.guest_time);
    let all = (before, ending, behaviour.written, behaviour.transcript.output_hashes());
    short_hash(blake3::Hasher::new().update(&postcard::to_stdvec(&all).expect("it is plain data")))
}
