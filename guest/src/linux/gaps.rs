//! What could not be measured exactly.

use serde::{Deserialize, Serialize};

const MAX_GAPS: usize = 20;

/// Sentences, each once, in the order in which they came up.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Gaps(Vec<String>);

impl Gaps {
    pub(super) fn note(&mut self, sentence: &str) {
        if self.0.len() <= MAX_GAPS && !self.0.iter().any(|known| known == sentence) {
            let sentence = if self.0.len() < MAX_GAPS { sentence } else { "There are more gaps than these." };
            self.0.push(sentence.to_owned());
        }
    }

    /// Notes that a kernel structure could not be read, and what follows from it.
    pub(super) fn unless_read<T>(&mut self, read: Option<T>, consequence: &str) -> Option<T> {
        if read.is_none() {
            self.note(&format!("The guest kernel's data could not be read, so {consequence}."));
        }
        read
    }

    pub(super) fn sentences(&self) -> &[String] {
        &self.0
    }
}
