//! The lcov tracefile.

use std::io::{self, Write};
use std::path::Path;

use crate::coverage::Coverage;

/// Writes `coverage` under the test name `name`, and returns warnings for the user.
///
/// `genhtml` stops at a source file that it cannot read, so those of packages, which users seldom
/// have, get blank stand-ins under `cache_dir`.
pub fn write(
    _coverage: &Coverage,
    _name: &str,
    _cache_dir: Option<&Path>,
    _out: impl Write,
) -> io::Result<Vec<String>> {
    unimplemented!()
}
