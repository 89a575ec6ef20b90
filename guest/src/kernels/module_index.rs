//! What `depmod` writes, for packages and build trees that come without it and hosts that lack it.
//! kmod's `modprobe` reads the `.bin` files, and BusyBox's the text.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::time::SystemTime;

use object::{Object, ObjectSymbol};
use rayon::prelude::*;

use super::modules::{ModuleFile, modinfo, module_name};
use super::surroundings::ModulePlace;
use super::trie::Trie;

/// The lists that the kernel's build leaves.
pub(super) const INPUTS: [&str; 3] = ["modules.order", "modules.builtin", "modules.builtin.modinfo"];

#[derive(Default)]
struct Module {
    path: String,
    depends: Vec<String>,
    aliases: Vec<String>,
    soft_dependencies: Vec<String>,
    exports: Vec<String>,
}

type ByName = BTreeMap<String, Module>;

pub(super) fn write(place: &ModulePlace, folder: &Path) -> io::Result<()> {
    let mut paths = place.modules();
    // Of two with one name, the later stays: a module that was added replaces the kernel's own.
    paths.sort_by_key(|path| (path.starts_with("updates/"), !path.starts_with("kernel/")));
    let modules: Vec<_> =
        paths.into_par_iter().filter_map(|path| Some((module_name(&path)?, read(place, path)))).collect();
    let modules: ByName = modules.into_iter().collect();
    let ranks: BTreeMap<_, _> = (place.text("modules.order").lines())
        .filter_map(|line| module_name(&line.replace(".o", ".ko")))
        .zip(0..)
        .collect();

    let (mut dependencies, mut aliases, mut symbols) = (Index::default(), Index::default(), Index::default());
    let mut soft = String::new();
    for (name, module) in &modules {
        let rank = ranks.get(name).copied().unwrap_or(u32::MAX);
        let line = dependency_line(module, &modules);
        dependencies.add(&line, name, &line, rank);
        for alias in &module.aliases {
            aliases.add(&format!("alias {alias} {name}"), &normalize(alias), name, rank);
        }
        for symbol in &module.exports {
            symbols.add(&format!("alias symbol:{symbol} {name}"), &format!("symbol:{symbol}"), name, rank);
        }
        soft.extend(module.soft_dependencies.iter().map(|words| format!("softdep {name} {words}\n")));
    }
    for (name, index) in
        [("modules.dep", dependencies), ("modules.alias", aliases), ("modules.symbols", symbols)]
    {
        save(folder, name, index.text.as_bytes())?;
        save(folder, &format!("{name}.bin"), &index.trie.encode())?;
    }
    save(folder, "modules.softdep", soft.as_bytes())?;
    write_built_in(place, folder)
}

fn write_built_in(place: &ModulePlace, folder: &Path) -> io::Result<()> {
    let (mut names, mut aliases) = (Trie::default(), Trie::default());
    for name in place.text("modules.builtin").lines().filter_map(module_name) {
        names.insert(&name, "", 0);
    }
    for item in place.text("modules.builtin.modinfo").split('\0') {
        if let Some((name, alias)) =
            item.split_once('.').and_then(|(name, rest)| Some((name, rest.strip_prefix("alias=")?)))
        {
            aliases.insert(&normalize(alias), name, 0);
        }
    }
    save(folder, "modules.builtin.bin", &names.encode())?;
    save(folder, "modules.builtin.alias.bin", &aliases.encode())
}

#[derive(Default)]
struct Index {
    text: String,
    trie: Trie,
}

impl Index {
    fn add(&mut self, line: &str, key: &str, value: &str, rank: u32) {
        self.text.extend([line, "\n"]);
        self.trie.insert(key, value, rank);
    }
}

/// A damaged module is listed without its needs, so the error comes when someone loads it.
fn read(place: &ModulePlace, path: String) -> Module {
    let bytes = ModuleFile::read(&place.host_path(&path)).map(|file| file.bytes).unwrap_or_default();
    let Ok(file) = object::File::parse(&*bytes) else { return Module { path, ..Module::default() } };
    let values = |key| modinfo(&file, key).filter(|value| !value.contains('\n'));
    let exports = file.symbols().filter_map(|symbol| symbol.name().ok()?.strip_prefix("__ksymtab_"));
    Module {
        path,
        depends: values("depends")
            .flat_map(|names| names.split(','))
            .map(|name| name.replace('-', "_"))
            .collect(),
        aliases: values("alias").map(str::to_owned).collect(),
        soft_dependencies: values("softdep").map(str::to_owned).collect(),
        exports: exports.map(str::to_owned).collect(),
    }
}

/// The module, then all that it needs directly or not. They are loaded from the last to the first.
fn dependency_line(module: &Module, modules: &ByName) -> String {
    fn visit<'a>(module: &'a Module, modules: &'a ByName, seen: &mut Vec<&'a str>, order: &mut Vec<&'a str>) {
        seen.push(&module.path);
        for needed in module.depends.iter().filter_map(|name| modules.get(name)) {
            if !seen.contains(&&*needed.path) {
                visit(needed, modules, seen, order);
                order.push(&needed.path);
            }
        }
    }
    let mut order = Vec::new();
    visit(module, modules, &mut Vec::new(), &mut order);
    order.iter().rev().fold(format!("{}:", module.path), |line, path| line + " " + path)
}

/// A dash equals an underscore, except in a pattern's brackets.
fn normalize(alias: &str) -> String {
    let mut in_brackets = false;
    let convert = |letter| {
        in_brackets = letter == '[' || in_brackets && letter != ']';
        if letter == '-' && !in_brackets { '_' } else { letter }
    };
    alias.chars().map(convert).collect()
}

/// The guest sees the file's date, which must not tell when the cache was filled.
fn save(folder: &Path, name: &str, bytes: &[u8]) -> io::Result<()> {
    let mut file = File::create(folder.join(name))?;
    file.write_all(bytes)?;
    file.set_modified(SystemTime::UNIX_EPOCH)
}
