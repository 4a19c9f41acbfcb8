use std::fmt;

use super::Value;
use super::foreign::Equivalent;

/// A setting is wrong. The message says which, where it was written, and what to write instead.
#[derive(Clone)]
pub struct ConfigError(Box<Details>);

#[derive(Clone, Default)]
struct Details {
    message: String,
    path: Vec<String>,
    /// The key is unknown where it stands, and no enclosing section has recognised it yet.
    stray: bool,
    /// The file or environment variable.
    source: Option<String>,
    line: Option<usize>,
}

impl ConfigError {
    /// The dotted path of the faulty setting, such as `client.payments.retry.max_attempts`.
    pub fn key(&self) -> Option<String> {
        (!self.0.path.is_empty()).then(|| self.0.path.join("."))
    }

    /// The line of the settings file, from 1.
    pub fn line(&self) -> Option<usize> {
        self.0.line
    }

    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self(Box::new(Details { message: message.into(), ..Details::default() }))
    }

    pub(crate) fn at(key: &str, message: impl Into<String>) -> Self {
        Self::new(message).under(key)
    }

    /// `name` is none of `known`. `what` says what kind of name it is.
    pub(crate) fn unknown<'a>(what: &str, known: impl IntoIterator<Item = &'a str>, name: &str) -> Self {
        let known: Vec<_> = known.into_iter().collect();
        let typed = name.to_lowercase().replace('-', "_");
        let likeness = |candidate: &str| strsim::jaro_winkler(&typed, &candidate.to_lowercase());
        let nearest = known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
        Self::new(match nearest {
            Some(nearest) if likeness(nearest) > 0.8 => {
                format!("unknown {what} {name:?}; did you mean {nearest:?}?")
            }
            Some(_) => format!("unknown {what} {name:?}; expected one of {known:?}"),
            None => format!("unknown {what} {name:?}; there are none"),
        })
    }

    /// `key`, which was given `value`, is none of the `known` keys of its section.
    pub(crate) fn unknown_key(known: &[String], key: &str, value: &Value) -> Self {
        let here = Equivalent::all_for(key).find(|ours| known.iter().any(|known| known == ours.key()));
        let is_slip = known.iter().any(|known| strsim::damerau_levenshtein(known, key) == 1);
        let elsewhere = if is_slip { None } else { Equivalent::all_for(key).next() };
        let mut error = match here.or(elsewhere) {
            Some(ours) => Self::new(format!("unknown setting {key:?}; {}", ours.advice(value))),
            None => Self::unknown("setting", known.iter().map(String::as_str), key),
        };
        error.0.stray = true;
        error
    }

    /// If the key is unknown where it stands and `search` finds it nearby, says where it belongs.
    pub(crate) fn with_home(mut self, search: impl FnOnce(&str) -> Vec<String>) -> Self {
        let Some(key) = self.0.path.last().filter(|_| self.0.stray) else { return self };
        // Most sections have this key, and moving it to another would switch that one off instead.
        if key == "enabled" {
            return self;
        }
        let homes = search(key);
        if !homes.is_empty() {
            self.0.message = format!("{key:?} is in the wrong section; it belongs at {}", homes.join(" or "));
            self.0.stray = false;
        }
        self
    }

    pub(crate) fn under(mut self, key: &str) -> Self {
        self.0.path.insert(0, key.to_owned());
        self
    }

    pub(crate) fn path(&self) -> &[String] {
        &self.0.path
    }

    pub(crate) fn written_in(mut self, source: impl Into<String>, line: Option<usize>) -> Self {
        self.0.source = Some(source.into());
        self.0.line = line;
        self
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.0.source, self.0.line) {
            (Some(source), Some(line)) => write!(f, "{source}:{line}: ")?,
            (Some(source), None) => write!(f, "{source}: ")?,
            (None, _) => {}
        }
        if let Some(key) = self.key() {
            write!(f, "{}: ", key.escape_debug())?;
        }
        f.write_str(&self.0.message)
    }
}

// `main` and `unwrap` print errors with `Debug`, and the reader is the person who wrote the setting.
impl fmt::Debug for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ConfigError({self})")
    }
}

impl std::error::Error for ConfigError {}
