//! How each kind of setting is written, and what it may be.

mod number;
mod status;
mod unit;

use std::collections::BTreeMap;
use std::marker::PhantomData;

pub(crate) use self::number::{Count, Factor, NonNegative, Ratio, Threshold};
pub(crate) use self::status::StatusList;
pub(crate) use self::unit::{Delay, Size, TimeLimit};
use super::{ConfigError, Section, Value, schema};

pub(crate) trait Codec<T: Clone> {
    fn parse(value: &Value) -> Result<T, ConfigError>;

    fn print(setting: &T) -> Value;

    fn schema() -> Value;

    /// Applies to settings from code and from files alike.
    fn check(_setting: &T) -> Result<(), ConfigError> {
        Ok(())
    }

    /// Parses and checks, so that a wrong value is reported where it is written and not where it is inherited.
    fn read(value: &Value) -> Result<T, ConfigError> {
        let setting = Self::parse(value)?;
        Self::check(&setting)?;
        Ok(setting)
    }

    fn inherit(setting: &mut Option<T>, base: &Option<T>) {
        if setting.is_none() {
            setting.clone_from(base);
        }
    }

    fn fill(_setting: &mut T) {}
}

/// A section within a section.
pub(crate) struct Nested;

impl<T: Section> Codec<T> for Nested {
    fn parse(value: &Value) -> Result<T, ConfigError> {
        T::from_value(value)
    }

    fn print(section: &T) -> Value {
        Value::Table(section.entries())
    }

    fn schema() -> Value {
        schema::object(T::properties())
    }

    fn check(section: &T) -> Result<(), ConfigError> {
        section.check()
    }

    /// Its settings are compared with each other only once it has inherited the rest.
    fn read(value: &Value) -> Result<T, ConfigError> {
        Self::parse(value)
    }

    fn inherit(section: &mut Option<T>, base: &Option<T>) {
        if let Some(base) = base {
            section.get_or_insert_default().inherit(base);
        }
    }

    fn fill(section: &mut T) {
        section.fill();
    }
}

/// Sections under names of the user's choosing.
pub(crate) struct Named;

impl<T: Section> Codec<BTreeMap<String, T>> for Named {
    fn parse(value: &Value) -> Result<BTreeMap<String, T>, ConfigError> {
        let Value::Table(entries) = value else {
            return Err(value.unexpected("a table of named policies"));
        };
        let keys = T::properties();
        let parse = |name: &String, value: &Value| match value {
            Value::Null => Ok(T::default()),
            _ if name.is_empty() || name.contains(char::is_control) => Err(ConfigError::new("not a usable name")),
            _ if keys.iter().any(|(key, _)| key == name) && !is_policy::<T>(name, value) => {
                Err(ConfigError::new(format!("the policy's name is missing just before {name:?}")))
            }
            _ => T::from_value(value),
        };
        let mut sections = BTreeMap::new();
        for (name, value) in entries {
            let section = parse(name, value).map_err(|error| error.under(name))?;
            sections.insert(name.clone(), section);
        }
        Ok(sections)
    }

    fn print(sections: &BTreeMap<String, T>) -> Value {
        Value::table(sections.iter().map(|(name, section)| (&**name, Nested::print(section))))
    }

    fn schema() -> Value {
        Value::table([("type", "object".into()), ("additionalProperties", <Nested as Codec<T>>::schema())])
    }

    fn check(sections: &BTreeMap<String, T>) -> Result<(), ConfigError> {
        sections.iter().try_for_each(|(name, section)| section.check().map_err(|error| error.under(name)))
    }

    fn read(value: &Value) -> Result<BTreeMap<String, T>, ConfigError> {
        Self::parse(value)
    }

    fn inherit(sections: &mut Option<BTreeMap<String, T>>, base: &Option<BTreeMap<String, T>>) {
        for (name, base) in base.iter().flatten() {
            sections.get_or_insert_default().entry(name.clone()).or_default().inherit(base);
        }
    }

    fn fill(sections: &mut BTreeMap<String, T>) {
        sections.values_mut().for_each(T::fill);
    }
}

/// Whether `value`, which has the `name` of a policy's key, is meant as a policy.
fn is_policy<T: Section>(name: &str, value: &Value) -> bool {
    // An empty table could be either. It is a policy under any other name, so that a new key never breaks a file.
    const RESERVED: [&str; 14] = [
        "breaker",
        "bulkhead",
        "chaos",
        "dead_letter",
        "enabled",
        "extends",
        "fallback",
        "hedge",
        "idempotency",
        "max_origins",
        "rate_limit",
        "retry",
        "retry_after",
        "timeout",
    ];
    let Ok(policy) = T::from_value(value) else { return false };
    !RESERVED.contains(&name) || policy.entries().iter().any(|(key, _)| key != "enabled")
}

pub(crate) struct Flag;

impl Codec<bool> for Flag {
    fn parse(value: &Value) -> Result<bool, ConfigError> {
        match (value, value.word().as_deref()) {
            (Value::Bool(flag), _) => Ok(*flag),
            (Value::Integer(1), _) | (_, Some("true" | "yes" | "on")) => Ok(true),
            (Value::Integer(0), _) | (_, Some("false" | "no" | "off")) => Ok(false),
            _ => Err(value.unexpected("true or false")),
        }
    }

    fn print(flag: &bool) -> Value {
        Value::Bool(*flag)
    }

    fn schema() -> Value {
        schema::of_type("boolean")
    }
}

pub(crate) struct Text;

impl Codec<String> for Text {
    fn parse(value: &Value) -> Result<String, ConfigError> {
        match value {
            // Dropping the space would change a name or a password, and keeping it would hide a slip.
            Value::Text(text) if text.trim() != text => Err(ConfigError::new("begins or ends with a space; remove it")),
            Value::Text(text) => Ok(text.clone()),
            _ => Err(value.unexpected("text in quotes")),
        }
    }

    fn print(text: &String) -> Value {
        Value::Text(text.clone())
    }

    fn schema() -> Value {
        schema::of_type("string")
    }
}

/// A codec for [`Text`] that must also pass a check.
pub(crate) trait CheckedText {
    fn check_text(text: &str) -> Result<(), ConfigError>;
}

impl<C: CheckedText> Codec<String> for C {
    fn parse(value: &Value) -> Result<String, ConfigError> {
        Text::parse(value)
    }

    fn print(text: &String) -> Value {
        Text::print(text)
    }

    fn schema() -> Value {
        Text::schema()
    }

    fn check(text: &String) -> Result<(), ConfigError> {
        C::check_text(text)
    }
}

/// An enum declared with [`choice!`](super::choice).
pub(crate) trait Words: Copy + PartialEq + 'static {
    const WORDS: &[(&str, Self)];
}

pub(crate) struct Word;

impl<T: Words> Codec<T> for Word {
    fn parse(value: &Value) -> Result<T, ConfigError> {
        let words = || T::WORDS.iter().map(|(word, _)| *word);
        let typed = value.word().ok_or_else(|| value.unexpected(&format!("one of {:?}", Vec::from_iter(words()))))?;
        let found = T::WORDS.iter().find(|(word, _)| *word == typed);
        found.map(|(_, choice)| *choice).ok_or_else(|| ConfigError::unknown("value", words(), &typed))
    }

    fn print(choice: &T) -> Value {
        T::WORDS.iter().find(|(_, known)| known == choice).map_or(Value::Null, |(word, _)| (*word).into())
    }

    fn schema() -> Value {
        Value::table([("enum", Value::List(T::WORDS.iter().map(|(word, _)| (*word).into()).collect()))])
    }
}

/// A list of what `C` reads. One item may stand without brackets.
pub(crate) struct ListOf<C>(PhantomData<C>);

impl<T: Clone, C: Codec<T>> Codec<Vec<T>> for ListOf<C> {
    fn parse(value: &Value) -> Result<Vec<T>, ConfigError> {
        match value {
            Value::List(items) => items.iter().map(C::parse).collect(),
            Value::Text(text) if text.contains(',') => Err(value.unexpected("a list in brackets, as in [a, b]")),
            item => Ok(vec![C::parse(item)?]),
        }
    }

    fn print(items: &Vec<T>) -> Value {
        Value::List(items.iter().map(C::print).collect())
    }

    fn schema() -> Value {
        Value::table([("type", "array".into()), ("items", C::schema())])
    }

    fn check(items: &Vec<T>) -> Result<(), ConfigError> {
        items.iter().try_for_each(C::check)
    }
}
