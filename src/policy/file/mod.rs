//! The settings file: reading it, the environment that overrides it, and watching it.

mod environment;
mod locate;
mod text;
mod watch;

use std::path::Path;

use tokio::io::AsyncReadExt;

pub(super) use self::environment::variables;
pub use self::watch::Watch;
use super::Settings;
use crate::ConfigError;
use crate::settings::{Section, Value};

const MAX_SIZE: u64 = 1 << 20;
const ONLY_TOML: &str = "but the seawall command reads only TOML, and so does `Policies::load`. Write it as TOML, or \
    have your program deserialize `seawall::Settings` from it with serde and pass that to `Policies::new`";

impl Settings {
    /// Reads and checks a TOML file of at most 1 MiB, with the [overrides](Self::with_overrides) in the environment.
    /// The file is UTF-8, or UTF-16 with a byte-order mark.
    pub async fn load(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        parse_file(path.as_ref(), &read(path.as_ref()).await?)
    }

    /// Reads and checks TOML text. The environment plays no part.
    pub fn from_toml(text: &str) -> Result<Self, ConfigError> {
        parse("settings", text, &[])
    }
}

pub(super) async fn read(path: &Path) -> Result<String, ConfigError> {
    let fault = |message: String, line| ConfigError::new(message).written_in(path.display().to_string(), line);
    let mut bytes = Vec::new();
    let read = async { tokio::fs::File::open(path).await?.take(MAX_SIZE + 1).read_to_end(&mut bytes).await };
    match read.await {
        Err(error) => Err(fault(format!("cannot be read: {error}"), None)),
        Ok(size) if size as u64 > MAX_SIZE => {
            Err(fault("is larger than 1 MiB, the limit for a settings file".into(), None))
        }
        Ok(_) => text::decode(&bytes).map_err(|invalid| fault(invalid.to_string(), Some(invalid.line))),
    }
}

pub(super) fn parse_file(path: &Path, text: &str) -> Result<Settings, ConfigError> {
    parse(&path.display().to_string(), text, &variables()?)
}

fn parse(source: &str, text: &str, variables: &[(String, String)]) -> Result<Settings, ConfigError> {
    let mut value: Value = toml::from_str(text).map_err(|error| syntax_error(source, text, &error))?;
    locate::sort_as_written(&mut value, text);
    let in_file = |error: ConfigError| {
        let line = locate::line_of(text, error.path());
        error.written_in(source, line)
    };
    let settings = Settings::from_value(&value).map_err(in_file)?;
    // An editor empties a file before it writes it, and that must not read as "no protection".
    let policies = settings.clients().count() + settings.servers().count() + settings.services().count();
    if policies == 0 && settings.store.is_none() {
        return Err(in_file(ConfigError::new("defines no policy; start one with a line such as [client.payments]")));
    }
    let settings = settings.with_overrides(variables.iter().cloned())?;
    let Err(error) = settings.completed() else { return Ok(settings) };
    match environment::variable_for(error.path(), variables) {
        Some(variable) => Err(error.written_in(variable, None)),
        None => Err(in_file(error)),
    }
}

fn syntax_error(source: &str, text: &str, cause: &toml::de::Error) -> ConfigError {
    if let Some(format) = other_format(source, text) {
        return ConfigError::new(format!("looks like {format}, {ONLY_TOML}")).written_in(source, None);
    }
    let offset = cause.span().map(|span| span.start);
    let path = offset.map(|offset| locate::path_at(text, offset)).unwrap_or_default();
    // The parser takes `full` for a misspelt `false`, and `5s` for a faulty number.
    let advice = if path.is_empty() { "" } else { r#"; words and units go in quotes, as in "5s""# };
    let error = ConfigError::new(format!("not valid TOML: {}{advice}", cause.message().trim_end()));
    let error = path.iter().rfold(error, |error, key| error.under(key));
    error.written_in(source, offset.map(|offset| locate::line_at(text, offset)))
}

/// What a file that is not TOML seems to be, by its name or its first line.
fn other_format(name: &str, text: &str) -> Option<&'static str> {
    let name = name.to_lowercase();
    let first = text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#')).unwrap_or_default();
    if name.ends_with(".json") || first.starts_with('{') {
        return Some("JSON");
    }
    let is_yaml = name.ends_with(".yml") || name.ends_with(".yaml") || first == "---" || first.ends_with(':');
    is_yaml.then_some("YAML")
}
