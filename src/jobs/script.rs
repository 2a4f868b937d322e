//! The `script` job.

use std::fs::Permissions;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use indexmap::IndexMap;
use rustix::process::{Pid, Signal, kill_process_group};
use serde::Serialize;
use serde_json::value::RawValue;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::process::Command;

use super::{MAX_OUTPUT_BYTES, StepContext, Workshop};
use crate::engine::{Error, ErrorKind, Result};
use crate::model::fault::Fault;
use crate::model::job::Script;
use crate::model::log::LogLevel;
use crate::model::value::{self, Value, Values};

const HOST: &str = include_str!("script_host.py");
const SWITCHED_OFF: &str =
    "scripts are off; they run as the service's user, so its operator must set ACEQUIA_ALLOW_SCRIPTS";
const DEFAULT_MEMORY_MB: u32 = 512;
/// `EX_TEMPFAIL`, with which a program says that it may succeed later.
const PASSING_EXIT: i32 = 75;
const MAX_LINE_BYTES: u64 = 4096;
const MAX_LINES: u32 = 10_000;
/// A process that has left the group may keep the pipes open.
const LAST_LINES_PATIENCE: Duration = Duration::from_secs(2);

pub fn check(workshop: &Workshop) -> Vec<Fault> {
    workshop.python.is_none().then(|| Fault::new("/type", SWITCHED_OFF)).into_iter().collect()
}

#[derive(Serialize)]
struct Input<'a> {
    code: &'a str,
    #[serde(serialize_with = "value::plain")]
    variables: Values,
}

/// Ends every process of the script when it is dropped.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        // An error only means that none is left.
        let _ = self.0.map(|leader| kill_process_group(leader, Signal::KILL));
    }
}

pub async fn run(script: &Script, context: &StepContext) -> Result<Values> {
    let python = context.workshop.python.as_ref().ok_or_else(|| Error::refused(SWITCHED_OFF))?;
    let unstarted =
        |cause: std::io::Error| Error::refused(format!("Python can't be started (see ACEQUIA_PYTHON): {cause}"));
    let folder = tempfile::Builder::new()
        .prefix("acequia-script-")
        .permissions(Permissions::from_mode(0o700))
        .tempdir()
        .map_err(unstarted)?;
    let (input, home) = (
        Input { code: script.code.trim_start_matches('\u{feff}'), variables: context.scope.values() },
        folder.path().join("home"),
    );
    std::fs::write(folder.path().join("input.json"), serde_json::to_vec(&input).unwrap_or_default())
        .map_err(unstarted)?;
    if let Some(payload) = &context.payload {
        std::fs::write(folder.path().join("payload"), &payload.body).map_err(unstarted)?;
    }
    std::fs::create_dir(&home).map_err(unstarted)?;
    if !context.may_repeat {
        context.journal.pass_undoing().await?;
    }

    let mut command = Command::new(python);
    command.args(["-I", "-u", "-X", "utf8", "-c", HOST]).arg(folder.path());
    command.arg(script.memory_mb.unwrap_or(DEFAULT_MEMORY_MB).to_string()).current_dir(&home).process_group(0);
    command.env_clear().env("PATH", "/usr/local/bin:/usr/bin:/bin").env("LANG", "C.UTF-8");
    command.env("HOME", &home).env("TMPDIR", &home);
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().map_err(unstarted)?;
    let group = Group(child.id().and_then(|id| Pid::from_raw(id.cast_signed())));
    let (_lifeline, output, errors, lines) =
        (child.stdin.take(), child.stdout.take(), child.stderr.take(), AtomicU32::new(0));

    let mut logged = std::pin::pin!(futures_util::future::maybe_done(async {
        tokio::join!(log(output, LogLevel::Info, &lines, context), log(errors, LogLevel::Warning, &lines, context))
    }));
    let ended = tokio::select! {
        ended = context.cancel.run_until_cancelled(child.wait()) => ended,
        () = async { logged.as_mut().await; std::future::pending().await } => None,
    };
    drop(group);
    let _ = tokio::join!(child.wait(), tokio::time::timeout(LAST_LINES_PATIENCE, logged));
    outcome(ended.ok_or_else(Error::canceled)?.map_err(unstarted)?, folder.path())
}

/// A longer line is logged in parts.
async fn log(pipe: Option<impl AsyncRead + Unpin>, level: LogLevel, lines: &AtomicU32, context: &StepContext) {
    let (Some(mut pipe), mut line) = (pipe.map(BufReader::new), Vec::new()) else { return };
    while (&mut pipe).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await.is_ok_and(|bytes| bytes > 0) {
        if lines.fetch_add(1, Ordering::Relaxed) >= MAX_LINES {
            context.note(
                LogLevel::Warning,
                format_args!("the script has printed {MAX_LINES} lines; the rest are left out"),
            );
            let _ = tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await;
            return;
        }
        context.note(level, format_args!("{}", String::from_utf8_lossy(&line).trim_end()));
        line.clear();
    }
}

fn outcome(status: ExitStatus, folder: &Path) -> Result<Values> {
    let read = |name: &str, most: u64| {
        let mut bytes = Vec::new();
        std::fs::File::open(folder.join(name)).and_then(|file| file.take(most).read_to_end(&mut bytes)).ok()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    };
    if !status.success() {
        let kind = if status.code() == Some(PASSING_EXIT) { ErrorKind::Contention } else { ErrorKind::Refused };
        let cause = read("error.txt", MAX_LINE_BYTES).unwrap_or_else(|| status.to_string());
        return Err(Error::new(kind, format!("the script failed: {cause}")));
    }
    // JSON may spell one byte as six.
    let text = read("outputs.json", 6 * MAX_OUTPUT_BYTES as u64)
        .ok_or_else(|| Error::refused("the script left without its outputs"))?;
    let too_large = |_| Error::refused(format!("the outputs take more than {MAX_OUTPUT_BYTES} bytes"));
    let outputs: IndexMap<String, &RawValue> = serde_json::from_str(&text).map_err(too_large)?;
    Ok(outputs.into_iter().map(|(name, json)| (name, Value::from_json(json))).collect())
}
