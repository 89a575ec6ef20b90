//! Progress on standard error. It is drawn only on a terminal, and leaves nothing behind.

use std::time::Duration;

use guest::kernels;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

#[derive(Clone, Copy)]
pub(crate) struct Progress {
    quiet: bool,
}

impl Progress {
    pub(crate) fn new(quiet: bool) -> Self {
        Self { quiet }
    }

    pub(crate) fn is_quiet(self) -> bool {
        self.quiet
    }

    /// For work of unknown length. It turns by itself until it is dropped.
    pub(crate) fn spinner(self, message: impl Into<String>) -> ProgressBar {
        self.bar(None, "{spinner} {wide_msg} {elapsed}", message.into())
    }

    /// For a download or an unpacking; the caller sets the position.
    pub(crate) fn bytes(self, message: impl Into<String>, total: u64) -> ProgressBar {
        self.bar(Some(total), "{msg} {wide_bar} {bytes}/{total_bytes}, {eta} left", message.into())
    }

    /// For work of many like pieces; the caller sets the position and the message.
    pub(crate) fn pieces(self, total: u64) -> ProgressBar {
        self.bar(Some(total), "{bar:20} {human_pos}/{human_len}, {eta} left  {wide_msg}", String::new())
    }

    /// Shows the steps of fetching a kernel, one at a time, until it is dropped.
    pub(crate) fn steps(self) -> impl FnMut(kernels::Progress) {
        let mut shown: Option<ProgressBar> = None;
        move |kernels::Progress { step, bytes }| {
            let total = bytes.map(|(_, total)| total);
            if let Some(ended) = shown.take_if(|bar| bar.message() != step || bar.length() != total) {
                ended.finish_and_clear();
            }
            let bar = shown.get_or_insert_with(|| {
                total.map_or_else(|| self.spinner(step), |total| self.bytes(step, total))
            });
            bar.set_position(bytes.map_or(0, |(done, _)| done));
        }
    }

    fn bar(self, total: Option<u64>, template: &str, message: String) -> ProgressBar {
        let target = if self.quiet { ProgressDrawTarget::hidden() } else { ProgressDrawTarget::stderr() };
        let bar = ProgressBar::with_draw_target(total, target)
            .with_style(ProgressStyle::with_template(template).expect("the templates above are valid"))
            .with_message(message)
            .with_finish(ProgressFinish::AndClear);
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(100));
        }
        bar
    }
}
