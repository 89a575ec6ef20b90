//! The streams of a run that is to be compared with others.
//!
//! Such runs must differ in nothing but what is done to them. So the guest has no terminal, and stands
//! still until the host gives the input that it asks for. Each run then gets the same pieces at the same
//! instructions as the first did.

use std::ffi::OsString;
use std::sync::Arc;

use init::protocol::Output;

const LONGEST_TIMESTAMP: usize = 20;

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
    /// The end of the console, while that may turn out to be a timestamp.
    held: Vec<u8>,
    kept: Option<[Vec<u8>; 2]>,
}

impl Transcript {
    /// Of each stream. The rest is only hashed.
    pub const MOST_KEPT_BYTES: usize = 256 << 20;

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
        let [mut standard, error] = self.output.clone();
        [standard.update(&self.held).finalize().into(), error.finalize().into()]
    }

    /// Standard output and error, if they are kept.
    pub fn output(&self) -> Option<&[Vec<u8>; 2]> {
        self.kept.as_ref()
    }

    pub(super) fn add_output(&mut self, output: Output, bytes: &[u8]) {
        let stream = usize::from(output == Output::Error);
        self.output[stream].update(bytes);
        self.keep(stream, bytes);
    }

    fn keep(&mut self, stream: usize, bytes: &[u8]) {
        if let Some(kept) = &mut self.kept {
            let room = Self::MOST_KEPT_BYTES - kept[stream].len();
            kept[stream].extend_from_slice(&bytes[..bytes.len().min(room)]);
        }
    }

    /// The kernel's timestamps are not hashed, since they change with every instruction more or less.
    pub(super) fn add_console(&mut self, bytes: &[u8]) {
        self.keep(0, bytes);
        let mut hashed = Vec::with_capacity(bytes.len());
        for &byte in bytes {
            match byte {
                b']' if is_timestamp(&self.held) => self.held.clear(),
                b' ' | b'.' | b'0'..=b'9' if (1..LONGEST_TIMESTAMP).contains(&self.held.len()) => {
                    self.held.push(byte)
                }
                _ => {
                    hashed.append(&mut self.held);
                    if byte == b'[' { &mut self.held } else { &mut hashed }.push(byte);
                }
            }
        }
        self.output[0].update(&hashed);
    }
}

/// Whether `text` is as printk's `[%5lu.%06lu` leaves it.
fn is_timestamp(text: &[u8]) -> bool {
    let is_number = |digits: &[u8]| !digits.is_empty() && digits.iter().all(u8::is_ascii_digit);
    matches!(text.split_last_chunk::<6>(), Some(([b'[', seconds @ .., b'.'], fraction))
        if seconds.len() >= 5 && is_number(seconds.trim_ascii_start()) && is_number(fraction))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_console_is_hashed_without_its_timestamps_however_it_is_cut() {
        let text = b"[    0.120034] a[3] [[12345.000001][1.000001] [ OK ] [   12.5";
        for cut in 0..text.len() {
            let mut transcript = Transcript::default();
            transcript.add_console(&text[..cut]);
            transcript.add_console(&text[cut..]);
            assert_eq!(
                transcript.output_hashes()[0],
                *blake3::hash(b" a[3] [[1.000001] [ OK ] [   12.5").as_bytes()
            );
        }
    }
}
