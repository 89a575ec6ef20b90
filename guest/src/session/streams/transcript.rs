//! The streams of a run that is to be compared with others.
//!
//! Such runs must differ in nothing but what is done to them. So the guest has no terminal, and stands
//! still until the host gives the input that it asks for. Each run then gets the same pieces at the same
//! instructions as the first did.

use init::protocol::Output;

#[derive(Debug, Clone, Default)]
pub struct Transcript {
    /// Whether the run is the one that the user sees. The others leave the host's streams as they are.
    pub(super) is_shown: bool,
    /// What the host has given, piece by piece. An empty one is the end.
    pub(super) input: Vec<Vec<u8>>,
    /// How many of those this run has had.
    pub(super) taken: usize,
    /// Standard output and error.
    output: [blake3::Hasher; 2],
}

impl Transcript {
    /// For another run with the same input.
    pub fn again(&self, is_shown: bool) -> Self {
        Self { is_shown, input: self.input.clone(), ..Self::default() }
    }

    pub fn has_same_output(&self, other: &Self) -> bool {
        self.output.iter().zip(&other.output).all(|(ours, theirs)| ours.finalize() == theirs.finalize())
    }

    pub(super) fn add_output(&mut self, output: Output, bytes: &[u8]) {
        self.output[usize::from(output == Output::Error)].update(bytes);
    }
}
