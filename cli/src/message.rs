//! What the command says on standard error.

use std::io::{self, Write};
use std::time::Instant;

use pgpsi_core::Error;
use pgpsi_driver::Driver;

use crate::escape;
use crate::progress;

pub fn error(error: &Error) {
    say("error", error);
}

pub fn warning(warning: &Error) {
    say("warning", warning);
}

/// One that comes with an answer, which may be a warning.
pub fn notice(notice: &Error) {
    say(if notice.sqlstate() == "01000" { "warning" } else { "notice" }, notice);
}

fn say(severity: &str, error: &Error) {
    note(&format!("pgpsi: {severity}: {error}"));
    for (label, text) in [("DETAIL", error.detail()), ("HINT", error.hint())] {
        if let Some(text) = text {
            note(&format!("{label}: {text}"));
        }
    }
}

pub fn stats(client: &Driver, started: Instant, has_jobs: bool) {
    let traffic = client.traffic();
    let fields = [
        ("protocol", client.last_protocol().map_or("null".into(), |name| format!("\"{name}\""))),
        ("bytes_sent", traffic.bytes_sent.to_string()),
        ("bytes_received", traffic.bytes_received.to_string()),
        ("round_trips", traffic.round_trips.to_string()),
        ("seconds", format!("{:.4}", started.elapsed().as_secs_f64())),
    ];
    let parts = has_jobs.then(|| ("parts", client.last_parts().to_string()));
    let fields =
        fields.into_iter().chain(parts).map(|(name, value)| format!("\"{name}\": {value}"));
    note(&format!("{{{}}}", Vec::from_iter(fields).join(", ")));
}

/// The server's words may be in it, so no control codes are, and further lines are indented.
pub fn note(text: &str) {
    progress::end();
    let lines: Vec<_> = text.lines().map(|line| escape::for_terminal(line.trim_start())).collect();
    // One write, which others' cannot split. There is nowhere left to report a failure to.
    let _ = io::stderr().write_all((lines.join("\n\t") + "\n").as_bytes());
}
