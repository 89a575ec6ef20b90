//! Finds the source files that a patch names, and checks that they have its lines.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::patch::{Patch, PatchedFile, lines_of};
use super::read_source;
use crate::analysis::Analysis;
use crate::text::printable;
use crate::{Error, Notice, Resources};

/// The sorted numbers of each file's added lines.
pub(crate) struct ChangedLines(BTreeMap<PathBuf, Vec<u32>>);

impl ChangedLines {
    pub(crate) fn find(patch: &Patch, analysis: &Analysis, resources: &Resources) -> Result<Self, Error> {
        let bad =
            |cause: String| Error::BadPatch { path: patch.path.clone(), cause: printable(&cause).into() };
        let sources = analysis.modules.iter().flat_map(|module| &module.symbols.files);
        let sources: BTreeSet<_> = sources.map(|file| file.path.as_path()).collect();
        let roots: Vec<_> = std::env::current_dir().into_iter().chain(analysis.source_roots()).collect();
        let mut changed = BTreeMap::<_, Vec<u32>>::new();
        let mut unknown = Vec::new();
        for file in &patch.files {
            match source_of(&file.name, &sources, &roots).map_err(bad)? {
                Some(path) => {
                    check_applied(file, path).map_err(bad)?;
                    let lines = changed.entry(path.to_owned()).or_default();
                    lines.extend(file.added.iter().map(|&(line, _)| line));
                    lines.sort_unstable();
                }
                None => unknown.push(file.name.strip_prefix("b").unwrap_or(&file.name).to_string_lossy()),
            }
        }
        if !unknown.is_empty() {
            let names = unknown.join(", ");
            let warning =
                format!("the patch also changes files that no selected module has code of: {names}");
            (resources.notify)(Notice::Warning(warning));
        }
        Ok(Self(changed))
    }

    pub(super) fn of(&self, path: &Path) -> &[u32] {
        self.0.get(path).map_or(&[], Vec::as_slice)
    }
}

/// The file of that name under a root, or failing that, the one source whose path ends so.
fn source_of<'a>(
    name: &Path,
    sources: &BTreeSet<&'a Path>,
    roots: &[PathBuf],
) -> Result<Option<&'a Path>, String> {
    let stripped: PathBuf = name.components().skip(1).collect();
    let forms = if name.starts_with("b") { [&*stripped, name] } else { [name, &*stripped] };
    let forms = forms.iter().filter(|form| form.file_name().is_some());
    let places = forms.clone().flat_map(|form| roots.iter().map(move |root| root.join(form)));
    let on_disk: Vec<_> = places.filter_map(|place| place.canonicalize().ok()).collect();
    if !on_disk.is_empty() {
        return Ok(on_disk.iter().find_map(|path| sources.get(path.as_path()).copied()));
    }
    for form in forms {
        let mut matching = sources.iter().filter(|source| source.ends_with(form));
        match (matching.next(), matching.next()) {
            (Some(only), None) => return Ok(Some(only)),
            (Some(first), Some(second)) => {
                let (form, first, second) = (form.display(), first.display(), second.display());
                return Err(format!("{form} could be {first} or {second}: run from the top of its tree"));
            }
            (None, _) => {}
        }
    }
    Ok(None)
}

/// Otherwise the patch's line numbers would mean other lines.
fn check_applied(file: &PatchedFile, path: &Path) -> Result<(), String> {
    let Some(text) = read_source(path) else { return Ok(()) };
    let lines: Vec<_> = lines_of(&text).collect();
    for (number, added) in &file.added {
        let found = (*number as usize).checked_sub(1).and_then(|index| lines.get(index));
        if found.map(|line| line.trim_ascii()) != Some(added.trim_ascii()) {
            let path = path.display();
            return Err(format!(
                "{path}:{number} is not the line that it adds: pass one diff up to these sources"
            ));
        }
    }
    Ok(())
}
