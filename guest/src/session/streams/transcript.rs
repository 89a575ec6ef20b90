//! The streams of a run that is to be compared with others.
//!
//! Such runs must differ in nothing but what is done to them. So the guest has no terminal, and stands
//! still until the host gives the input that it asks for. Each run then gets the same pieces at the same
//! instructions as the first did.

use std::ffi::OsString;
use std::sync::Arc;

use init::protocol::Output;

#[derive(Debug, Clone, Default)]
pub struct Transcript {
    /// Whether the run is the one that the user sees. The others leave the host's streams as they are.
    pub(super) is_shown: bool,
    /// If the input is a file: its path, and where the caller was in it.
    pub(in crate::session) input_file: Option<(OsString, u64)>,
    /// What the host has given, piece by piece. An empty one is the end.
    pub(in crate::session) input: Arc<Vec<Vec<u8>>>,
    /// Whether that is all, so that the host is not asked.
    pub(in crate::session) is_closed: bool,
    /// How many pieces this run has had.
    pub(super) taken: usize,
    /// Standard output and error.
    output: [blake3::Hasher; 2],
    kept: Option<[Vec<u8>; 2]>,
}

impl Transcript {
    /// By default, the command has input, and its [output](Self::output) is only hashed.
    pub fn new(has_input: bool, keeps_output: bool) -> Self {
        Self { is_closed: !has_input, kept: keeps_output.then(Default::default), ..Self::default() }
    }

    /// For another run with the same input.
    pub fn again(&self, is_shown: bool) -> Self {
        let (input_file, input) = (self.input_file.clone(), self.input.clone());
        Self { is_shown, input_file, input, is_closed: self.is_closed, ..Self::default() }
    }

    /// Of standard output and error.
    pub fn output_hashes(&self) -> [[u8; 32]; 2] {
        self.output.each_ref().map(|hasher| hasher.finalize().into())
    }

    /// Standard output and error, if they are kept.
    pub fn output(&self) -> Option<&[Vec<u8>; 2]> {
        self.kept.as_ref()
    }

    pub(super) fn add_output(&mut self, output: Output, bytes: &[u8]) {
        let stream = usize::from(output == Output::Error);
        self.output[stream].update(bytes);
        if let Some(kept) = &mut self.kept {
            kept[stream].extend_from_slice(bytes);
        }
    }
}
