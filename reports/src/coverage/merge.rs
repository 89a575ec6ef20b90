//! Adds up modules that were built from the same source files.

use super::{Coverage, FileCoverage, ModuleCoverage};

impl Coverage {
    pub fn merge(modules: impl IntoIterator<Item = ModuleCoverage>) -> Self {
        let mut files: Vec<_> = modules.into_iter().flat_map(|module| module.files).collect();
        files.sort_by(|a, b| a.path.cmp(&b.path));
        files.dedup_by(|next, kept| {
            let is_same = next.path.as_os_str() == kept.path.as_os_str();
            if is_same {
                kept.absorb(next);
            }
            is_same
        });
        Self { files }
    }
}

impl FileCoverage {
    fn absorb(&mut self, other: &mut Self) {
        self.is_packaged &= other.is_packaged;
        self.is_changed |= other.is_changed;
        self.lines.append(&mut other.lines);
        self.lines.sort_by_key(|line| line.line);
        self.lines.dedup_by(|next, kept| {
            if next.line == kept.line {
                kept.count += next.count;
                kept.is_patched |= next.is_patched;
            }
            next.line == kept.line
        });

        self.functions.append(&mut other.functions);
        self.functions.sort_by(|a, b| (a.line, &a.name).cmp(&(b.line, &b.name)));
        self.functions.dedup_by(|next, kept| {
            let is_same = next.line == kept.line && next.name == kept.name;
            if is_same {
                kept.count += next.count;
                kept.is_hit |= next.is_hit;
            }
            is_same
        });

        self.branches.append(&mut other.branches);
        self.instructions.append(&mut other.instructions);
        self.sort_machine_code();
    }

    /// Puts branches and instructions in the order of their lines.
    pub(super) fn sort_machine_code(&mut self) {
        self.branches.sort_by_key(|branch| branch.line);
        self.instructions.sort_by_key(|instructions| instructions.line);
        self.instructions.dedup_by(|next, kept| {
            if next.line == kept.line {
                (kept.hit, kept.all) = (kept.hit + next.hit, kept.all + next.all);
            }
            next.line == kept.line
        });
    }
}
