//! The registry of named policies.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::control::Preset;
use super::settings::AllSettings;
use super::{ClientLayer, ServerLayer, Settings, Snapshot, Watch, file};
use crate::ConfigError;
use crate::base::layer::opaque_debug;
use crate::base::sync::Mutex;
use crate::event::{Event, EventKind, Listener, Reporter};

/// Named client and server policies, whose settings can change while the program runs.
///
/// ```no_run
/// # async fn example() -> Result<(), seawall::ConfigError> {
/// let policies = seawall::Policies::load("seawall.toml").await?;
/// let _watch = policies.watch();
/// let payments = policies.client("payments")?;
/// let checkout = policies.server("checkout")?;
/// # Ok(()) }
/// ```
///
/// Environment variables [override](Settings::with_overrides) the settings, wherever those come from. Clones share
/// everything.
#[derive(Clone)]
pub struct Policies(Arc<Shared>);

opaque_debug!(Policies);

struct Shared {
    registry: Mutex<Registry>,
    /// The file, and its text when it was loaded.
    loaded: Option<(PathBuf, String)>,
    /// Emits the reload events.
    reporter: Reporter,
}

#[derive(Default)]
struct Registry {
    settings: Settings,
    clients: BTreeMap<String, ClientLayer>,
    servers: BTreeMap<String, ServerLayer>,
    listeners: Vec<Listener>,
}

impl Policies {
    /// Reads the policies from a TOML file. An error names the file, the line and the key.
    pub async fn load(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let path = path.as_ref();
        let text = file::read(path).await?;
        let settings = file::parse_file(path, &text)?;
        // The program may change its directory later. Links stay unresolved, since a ConfigMap swaps them.
        Self::start(settings, Some((std::path::absolute(path).unwrap_or_else(|_| path.to_owned()), text)))
    }

    /// Makes the policies from settings that come from anywhere else.
    pub fn new(settings: Settings) -> Result<Self, ConfigError> {
        Self::start(settings.with_overrides(file::variables())?, None)
    }

    fn start(settings: Settings, loaded: Option<(PathBuf, String)>) -> Result<Self, ConfigError> {
        let mut registry = Registry::default();
        registry.stage(settings)?;
        Ok(Self(Arc::new(Shared { registry: Mutex::new(registry), loaded, reporter: Reporter::default() })))
    }

    /// The client policy `name`. Every layer returned for one name is the same policy.
    pub fn client(&self, name: &str) -> Result<ClientLayer, ConfigError> {
        let found = find(&self.0.registry.lock().clients, name);
        found.map_err(|error| self.in_file(error))
    }

    /// The server policy `name`. Every layer returned for one name is the same policy.
    pub fn server(&self, name: &str) -> Result<ServerLayer, ConfigError> {
        let found = find(&self.0.registry.lock().servers, name);
        found.map_err(|error| self.in_file(error))
    }

    /// Applies each change to the file within two seconds, until the returned guard is dropped.
    ///
    /// A file that is wrong, empty or missing leaves the old settings in force. That is reported once, as an
    /// [event](EventKind::ReloadFailed), and watching goes on. Policies that were not loaded from a file have nothing
    /// to watch.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    pub fn watch(&self) -> Watch {
        Watch::start(self.clone(), self.0.loaded.clone())
    }

    /// Replaces the settings of all policies, or of none if anything is wrong.
    ///
    /// Breaker states and timers, budgets, pauses, permits, hooks and listeners all stay. Settings that leave out a
    /// policy which is in use are rejected.
    pub fn apply(&self, settings: Settings) -> Result<(), ConfigError> {
        self.reload(settings.with_overrides(file::variables()))
    }

    pub(super) fn reload(&self, settings: Result<Settings, ConfigError>) -> Result<(), ConfigError> {
        let staged = settings.and_then(|settings| self.0.registry.lock().stage(settings));
        if let Err(error) = &staged {
            self.0.reporter.emit(EventKind::ReloadFailed { error: error.clone() });
            return staged;
        }
        let (clients, servers) = self.layers();
        clients.values().for_each(ClientLayer::refresh);
        servers.values().for_each(ServerLayer::refresh);
        self.0.reporter.emit(EventKind::Reloaded {});
        Ok(())
    }

    /// The settings last applied, as they were written. [`Settings::resolved`] fills in the rest.
    pub fn settings(&self) -> Settings {
        self.0.registry.lock().settings.clone()
    }

    /// The state of every policy now.
    pub fn snapshot(&self) -> Snapshot {
        let (clients, servers) = self.layers();
        Snapshot {
            client: clients.into_iter().map(|(name, layer)| (name, layer.snapshot())).collect(),
            server: servers.into_iter().map(|(name, layer)| (name, layer.snapshot())).collect(),
        }
    }

    /// Adds a listener for reloads, and for the [events](crate::event) of every policy, present and future.
    #[must_use]
    pub fn on_event(self, listener: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        let listener: Listener = Arc::new(listener);
        let mut registry = self.0.registry.lock();
        let policies =
            registry.clients.values().map(Preset::reporter).chain(registry.servers.values().map(Preset::reporter));
        policies.chain([&self.0.reporter]).for_each(|reporter| reporter.listen(Arc::clone(&listener)));
        registry.listeners.push(listener);
        drop(registry);
        self
    }

    /// Copies, to use without the lock: reading a breaker can emit an event, and its listener may call back.
    fn layers(&self) -> (BTreeMap<String, ClientLayer>, BTreeMap<String, ServerLayer>) {
        let registry = self.0.registry.lock();
        (registry.clients.clone(), registry.servers.clone())
    }

    fn in_file(&self, error: ConfigError) -> ConfigError {
        match &self.0.loaded {
            Some((path, _)) => error.written_in(path.display().to_string(), None),
            None => error,
        }
    }
}

impl Registry {
    /// Checks everything before it changes anything.
    fn stage(&mut self, settings: Settings) -> Result<(), ConfigError> {
        let AllSettings { client, server } = settings.completed()?;
        check_none_vanishes(&self.clients, &client)?;
        check_none_vanishes(&self.servers, &server)?;
        stage(&mut self.clients, &client, &self.listeners);
        stage(&mut self.servers, &server, &self.listeners);
        self.settings = settings;
        Ok(())
    }
}

fn find<P: Preset>(policies: &BTreeMap<String, P>, name: &str) -> Result<P, ConfigError> {
    let unknown = || ConfigError::unknown(&format!("{} policy", P::SIDE), policies.keys().map(String::as_str), name);
    policies.get(name).cloned().ok_or_else(unknown)
}

fn check_none_vanishes<P: Preset>(
    policies: &BTreeMap<String, P>,
    configs: &BTreeMap<String, P::Config>,
) -> Result<(), ConfigError> {
    match policies.iter().find(|(name, policy)| policy.is_shared() && !configs.contains_key(*name)) {
        Some((name, _)) => {
            Err(ConfigError::at(name, "is in use, so removing or renaming it needs a restart; put it back")
                .under(P::SIDE))
        }
        None => Ok(()),
    }
}

fn stage<P: Preset>(policies: &mut BTreeMap<String, P>, configs: &BTreeMap<String, P::Config>, listeners: &[Listener]) {
    policies.retain(|name, _| configs.contains_key(name));
    for (name, config) in configs {
        policies.entry(name.clone()).and_modify(|policy| policy.stage(config)).or_insert_with(|| {
            let policy = P::from_completed(config);
            policy.reporter().set_name(name);
            listeners.iter().for_each(|listener| policy.reporter().listen(Arc::clone(listener)));
            policy
        });
    }
}
