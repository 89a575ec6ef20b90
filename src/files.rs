//! Files that options name. `-` is standard output or input, and the folders above an output are made.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::path::Path;

use reports::Error;

pub(crate) fn input(path: &Path) -> &Path {
    if path == Path::new("-") { Path::new("/dev/stdin") } else { path }
}

pub(crate) fn create(path: &Path) -> Result<File, Error> {
    let file = match path == Path::new("-") {
        true => io::stdout().as_fd().try_clone_to_owned().map(File::from),
        false => path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| File::create(path)),
    };
    file.map_err(Error::writing(path))
}

pub(crate) fn write_file<T>(
    path: &Path,
    fill: impl FnOnce(&mut BufWriter<File>) -> io::Result<T>,
) -> Result<T, Error> {
    let mut out = BufWriter::with_capacity(1 << 20, create(path)?);
    fill(&mut out).and_then(|result| out.flush().map(|()| result)).map_err(Error::writing(path))
}
