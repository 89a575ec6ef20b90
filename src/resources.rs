//! What the command line lends to reports: the cache of kernels, and standard error.

use std::io::{self, Write};
use std::sync::Mutex;

use guest::kernels::{self, Cache, DebugRequest};
use guest::session::INIT_PATH;
use reports::text::printable;
use reports::{KernelFiles, KernelRequest, Notice, Resources};
use symbols::SearchOptions;

use crate::options::DatabaseOptions;
use crate::progress::Progress;
use crate::selection::SymbolOptions;

/// A build runs dozens of programs that have no debug info.
const MAX_ADVICE: usize = 8;

struct Shown<Steps> {
    steps: Steps,
    warnings: Vec<String>,
    advice: Vec<String>,
}

/// Does `work` with its progress shown, and then prints its warnings and advice.
pub(crate) fn with_resources<T>(
    symbols: &SymbolOptions,
    database: &DatabaseOptions,
    progress: Progress,
    work: impl FnOnce(&Resources) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let shown = Mutex::new(Shown { steps: progress.steps(), warnings: Vec::new(), advice: Vec::new() });
    let shown_now = || shown.lock().expect("nothing panics while it holds the lock");
    let notify = |notice| {
        let add = |list: &mut Vec<String>, text| list.extend(Some(text).filter(|text| !list.contains(text)));
        match notice {
            Notice::Step(step) => (shown_now().steps)(kernels::Progress { step, bytes: None }),
            Notice::Warning(text) => add(&mut shown_now().warnings, text),
            Notice::Advice(text) => add(&mut shown_now().advice, text),
        }
    };

    let cache = Cache::open(database.offline);
    let find_kernel = |request: &KernelRequest| {
        let Ok(cache) = cache.as_ref().inspect_err(|error| notify(Notice::Warning(error.to_string()))) else {
            return KernelFiles::default();
        };
        let request = DebugRequest {
            path: &request.kernel.image,
            banner: &request.kernel.banner,
            build_id: request.build_id,
            modules: request.modules,
            sources: true,
            download: request.download,
        };
        let found = cache.debug_info(&request, &mut |progress| (shown_now().steps)(progress));
        found.warnings.into_iter().map(Notice::Warning).for_each(notify);
        KernelFiles {
            image: found.image,
            debug_files: found.files,
            source_dir: found.source_dir,
            path_maps: found.path_maps,
        }
    };
    let search = SearchOptions {
        cache_dir: cache.as_ref().ok().map(|cache| cache.directory().to_owned()),
        offline: database.offline,
        ..symbols.search()
    };
    let result = work(&Resources { search, init: INIT_PATH, find_kernel: &find_kernel, notify: &notify });

    let Shown { steps, warnings, advice } = shown.into_inner().expect("nothing panicked");
    drop(steps);
    warnings.iter().for_each(|warning| warn(warning));
    if !progress.is_quiet() {
        advice.iter().take(MAX_ADVICE).for_each(|line| say(line));
        if advice.len() > MAX_ADVICE {
            say(&format!("{} more modules have no debug info.", advice.len() - MAX_ADVICE));
        }
    }
    result
}

pub(crate) fn warn(text: &str) {
    say(&format!("warning: {text}"));
}

/// Writes one line to standard error. It may hold names that a guest chose.
pub(crate) fn say(text: &str) {
    let _ = writeln!(io::stderr(), "ringcov: {}", printable(text));
}
