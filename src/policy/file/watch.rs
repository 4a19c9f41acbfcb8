//! Reloads the file when it changes.
//!
//! It reads the path again and compares content. File events would miss an editor's rename, and the symlink swap by
//! which Kubernetes updates a ConfigMap.

use std::path::PathBuf;
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::{parse_file, read};
use crate::{ConfigError, Policies};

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
    let identity = |content: &Result<String, ConfigError>| content.clone().map_err(|error| error.to_string());
    let mut handled = Ok(loaded);
    let (mut seen, mut confirmations) = (handled.clone(), 0);
    loop {
        sleep(INTERVAL).await;
        let content = read(&path).await;
        if identity(&content) != seen {
            (seen, confirmations) = (identity(&content), 0);
        } else if seen != handled {
            confirmations += 1;
        }
        if confirmations == CONFIRMATIONS {
            (handled, confirmations) = (seen.clone(), 0);
            // The outcome is reported as an event.
            let settings = content.and_then(|text| parse_file(&path, &text));
            drop(policies.reload(settings));
        }
    }
}
