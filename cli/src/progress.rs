//! One progress bar on standard error, if that is a terminal and a stage of the work is long.

use std::io::{self, IsTerminal};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::thread;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

const SHOWN_AFTER: Duration = Duration::from_millis(500);
const REDRAWN_AFTER: Duration = Duration::from_millis(100);

static BAR: Mutex<Option<ProgressBar>> = Mutex::new(None);
static DONE: AtomicU64 = AtomicU64::new(0);

/// Starts a stage of about so many bytes, in place of the last.
pub fn begin(stage: &'static str, total: Option<u64>) {
    static PAINTER: Once = Once::new();
    if !io::stderr().is_terminal() {
        return;
    }
    end();
    DONE.store(0, Relaxed);
    let template = match total {
        Some(_) => "{msg} [{wide_bar}] {percent:>2}% {elapsed_precise}",
        None => "{msg} {spinner} {elapsed_precise}",
    };
    let style = ProgressStyle::with_template(template).expect("a valid template");
    let hidden = ProgressBar::with_draw_target(total, ProgressDrawTarget::hidden());
    *bar() = Some(
        hidden.with_style(style.progress_chars("=> ").tick_chars("-\\|/ ")).with_message(stage),
    );
    // Without a thread to spare, the work goes on unseen.
    PAINTER.call_once(|| _ = thread::Builder::new().spawn(paint));
}

pub fn advance(bytes: usize) {
    DONE.fetch_add(bytes as u64, Relaxed);
}

/// Takes the bar off the screen.
pub fn end() {
    if let Some(bar) = bar().take() {
        bar.finish_and_clear();
    }
}

fn bar() -> MutexGuard<'static, Option<ProgressBar>> {
    BAR.lock().unwrap_or_else(PoisonError::into_inner)
}

fn paint() {
    loop {
        thread::sleep(REDRAWN_AFTER);
        if let Some(bar) = bar().as_ref().filter(|bar| bar.elapsed() >= SHOWN_AFTER) {
            if bar.is_hidden() {
                bar.set_draw_target(ProgressDrawTarget::stderr());
            }
            // A total may be an estimate, so only the end of the stage is the end.
            let most = bar.length().map_or(u64::MAX, |total| total - total.div_ceil(100));
            bar.set_position(DONE.load(Relaxed).min(most));
            bar.tick();
        }
    }
}
