//! Other processes: the command, and the examples.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Mutex;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, Command};
use tokio::task::JoinHandle;

use super::{Log, until};

pub struct Ran {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Ran {
    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.out).unwrap_or_else(|error| panic!("{error}: {}{}", self.out, self.err))
    }
}

pub async fn seawall(arguments: &[&str]) -> Ran {
    seawall_with(&[], arguments).await
}

pub async fn seawall_with(variables: &[(&str, &str)], arguments: &[&str]) -> Ran {
    let mut command = Command::new(env!("CARGO_BIN_EXE_seawall"));
    command.args(arguments).envs(variables.iter().copied()).env("NO_PROXY", "*").stdin(Stdio::null());
    let output = command.output().await.unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Ran { code: output.status.code(), out, err }
}

/// A file in a folder that goes when this does.
pub struct Scratch {
    pub folder: tempfile::TempDir,
    pub path: String,
}

pub fn scratch(content: impl AsRef<[u8]>) -> Scratch {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("file.toml").to_str().unwrap().to_owned();
    std::fs::write(&path, content).unwrap();
    Scratch { folder, path }
}

/// Builds an example, unless this run has, since `cargo test --test it` does not.
fn example(name: &'static str) -> PathBuf {
    static BUILT: Mutex<Vec<&str>> = Mutex::new(Vec::new());
    let mut built = BUILT.lock().unwrap();
    if !built.contains(&name) {
        let mut cargo = std::process::Command::new(env!("CARGO"));
        // Build scripts watch what Cargo sets for a test, and would all run again.
        let is_ours = |variable: &String| variable.starts_with("CARGO_PKG") || variable.starts_with("CARGO_MANIFEST");
        std::env::vars()
            .map(|(variable, _)| variable)
            .filter(is_ours)
            .for_each(|variable| _ = cargo.env_remove(variable));
        cargo
            .args(["build", "--quiet", "--all-features", "--example", name])
            .args((!cfg!(debug_assertions)).then_some("--release"));
        assert!(cargo.status().unwrap().success());
        built.push(name);
    }
    Path::new(env!("CARGO_BIN_EXE_seawall")).with_file_name("examples").join(name)
}

/// An example that is running. It is killed when this is dropped.
pub struct Process {
    child: Child,
    input: ChildStdin,
    reader: JoinHandle<()>,
    pub lines: Log<String>,
}

impl Process {
    pub fn start(name: &'static str, arguments: &[&str]) -> Self {
        Self::start_with(&[], name, arguments)
    }

    pub fn start_with(variables: &[(&str, &str)], name: &'static str, arguments: &[&str]) -> Self {
        let mut command = Command::new(example(name));
        command.envs(variables.iter().copied());
        command.args(arguments).env("NO_PROXY", "*").stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
        let (mut child, lines) = (command.spawn().unwrap(), Log::new());
        let (mut output, log) = (BufReader::new(child.stdout.take().unwrap()).lines(), lines.clone());
        let reader = tokio::spawn(async move {
            while let Ok(Some(line)) = output.next_line().await {
                log.push(line);
            }
        });
        Self { input: child.stdin.take().unwrap(), child, reader, lines }
    }

    pub async fn tell(&mut self, line: &str) {
        self.input.write_all(format!("{line}\n").as_bytes()).await.unwrap();
    }

    /// The rest of each line so far that begins with `prefix`.
    pub fn said(&self, prefix: &str) -> Vec<String> {
        self.lines.all().iter().filter_map(|line| line.strip_prefix(prefix).map(String::from)).collect()
    }

    /// Waits for the `number`th line that begins with `prefix`, from 1, and returns the rest of it.
    pub async fn nth(&self, prefix: &str, number: usize) -> String {
        until(async || self.said(prefix).len() >= number).await;
        self.said(prefix).swap_remove(number - 1)
    }

    /// Sends a signal, named as `kill` names it.
    pub async fn signal(&self, name: &str) {
        let id = self.child.id().unwrap().to_string();
        assert!(Command::new("kill").args(["-s", name, &id]).status().await.unwrap().success());
    }

    /// Waits for its end, and returns whether it exited with 0.
    pub async fn succeeds(&mut self) -> bool {
        self.child.wait().await.unwrap().success()
    }

    /// Sends SIGKILL, and returns all that it had printed.
    pub async fn kill(mut self) -> Vec<String> {
        self.child.kill().await.unwrap();
        self.reader.await.unwrap();
        self.lines.all()
    }
}
