//! Reloads the file when it changes.
//!
//! It reads the path again and compares content. File events would miss an editor's rename, and the symlink swap by
//! which Kubernetes updates a ConfigMap.

use std::path::PathBuf;
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::{parse_file, read};
use crate::Policies;

const INTERVAL: Duration = Duration::from_millis(250);
/// Half a file is often valid TOML, so content counts only once this many further reads have found it unchanged.
const CONFIRMATIONS: u32 = 2;

/// Keeps [`Policies`] in step with their file until it is dropped. Made by [`Policies::watch`].
#[derive(Debug)]
#[must_use = "watching stops when this is dropped; bind it with `let _watch = ...`"]
pub struct Watch(Option<JoinHandle<()>>);

impl Watch {
    /// `loaded` is the path, and the text that was read from it.
    pub(in crate::policy) fn start(policies: Policies, loaded: Option<(PathBuf, String)>) -> Self {
        Self(loaded.map(|(path, text)| tokio::spawn(run(policies, path, text))))
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.0.iter().for_each(JoinHandle::abort);
    }
}

async fn run(policies: Policies, path: PathBuf, loaded: String) {
    // The text, or why it cannot be read, in a form that can be compared.
    let mut last_handled: Result<String, String> = Ok(loaded);
    let mut last_read = last_handled.clone();
    let mut confirmations = 0;
    loop {
        sleep(INTERVAL).await;
        let content = read(&path).await;
        let comparable = content.clone().map_err(|error| error.to_string());
        if comparable != last_read {
            last_read = comparable;
            confirmations = 0;
        } else if last_read != last_handled {
            confirmations += 1;
        }
        if confirmations == CONFIRMATIONS {
            last_handled = last_read.clone();
            confirmations = 0;
            let settings = content.and_then(|text| parse_file(&path, &text));
            // The outcome is reported as an event.
            drop(policies.reload(settings));
        }
    }
}
