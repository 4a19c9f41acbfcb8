/// Declares a section of settings: the public config with a setter and a getter per key, and the resolved type that layers read.
///
/// Each line is `key: Type as Codec`, then `= default` unless the key may stay unset. A default can name the keys
/// above it, and, through `given`, whatever the user wrote. `@into` makes the setter take `impl Into<Type>`.
/// `with base: Other` includes the keys of another section, and `check` names a function that compares settings.
macro_rules! section {
    (
        $(#[doc = $doc:literal])*
        pub struct $Config:ident => $Resolved:ident
        $(with $base:ident: $Base:ty,)? $(given $given:ident,)? $(check $check:path)?
        {$(
            $(#[doc = $key_doc:literal])*
            $(@$into:ident)? $key:ident: $Type:ty as $Codec:ty $(= $default:expr)?,
        )*}
    ) => {
        $(#[doc = $doc])*
        #[derive(Clone, Default, PartialEq)]
        #[must_use]
        pub struct $Config {
            $(pub(crate) $base: $Base,)?
            $(pub(crate) $key: Option<$Type>,)*
        }

        #[derive(Clone, Debug, PartialEq)]
        pub(crate) struct $Resolved {
            $(pub(crate) $base: <$Base as $crate::settings::Section>::Resolved,)?
            $(pub(crate) $key: $crate::settings::field_type!($Type $(, $default)?),)*
        }

        impl $Config {
            $($crate::settings::setter! { $(#[doc = $key_doc])* $(@$into)? $key: $Type })*

            pastey::paste! {
                $(
                    /// The settings that it shares with the more general config.
                    pub fn [<get_ $base>](&self) -> &$Base {
                        &self.$base
                    }
                )?
                $(
                    #[doc = concat!("The value given for [`", stringify!($key), "`](Self::", stringify!($key), "), or `None`")]
                    /// if it is left to its default. `Settings::resolved` gives each default as a value.
                    pub fn [<get_ $key>](&self) -> Option<&$Type> {
                        self.$key.as_ref()
                    }
                )*
            }
        }

        $(impl From<$Base> for $Config {
            fn from($base: $Base) -> Self {
                Self { $base, ..Self::default() }
            }
        })?

        const _: () = {
            use $crate::settings::codec::Codec;
            use $crate::settings::{ConfigError, Section, Value, schema};

            impl Section for $Config {
                type Resolved = $Resolved;

                fn read(&mut self, key: &str, value: &Value) -> Result<bool, ConfigError> {
                    $(if self.$base.read(key, value)? {
                        return Ok(true);
                    })?
                    match key {
                        $(stringify!($key) => self.$key = Some(<$Codec as Codec<$Type>>::read(value)?),)*
                        _ => return Ok(false),
                    }
                    Ok(true)
                }

                fn entries(&self) -> Vec<(String, Value)> {
                    let mut entries = Vec::new();
                    $(entries.extend(self.$base.entries());)?
                    $(entries.extend(self.$key.iter().map(|value| {
                        (stringify!($key).to_owned(), <$Codec as Codec<$Type>>::print(value))
                    }));)*
                    entries
                }

                fn properties() -> Vec<(String, Value)> {
                    let own = [$(
                        schema::property(stringify!($key), &[$($key_doc),*], <$Codec as Codec<$Type>>::schema()),
                    )*];
                    std::iter::empty()$(.chain(<$Base>::properties()))?.chain(own).collect()
                }

                fn inherit(&mut self, base: &Self) {
                    $(self.$base.inherit(&base.$base);)?
                    $(<$Codec as Codec<$Type>>::inherit(&mut self.$key, &base.$key);)*
                }

                fn fill(&mut self) {
                    let resolved = self.resolve();
                    $(self.$base.fill();)?
                    $(
                        self.$key = resolved.$key.into();
                        self.$key.iter_mut().for_each(<$Codec as Codec<$Type>>::fill);
                    )*
                }

                fn check(&self) -> Result<(), ConfigError> {
                    $(self.$base.check()?;)?
                    $(if let Some(value) = &self.$key {
                        <$Codec as Codec<$Type>>::check(value).map_err(|error| error.under(stringify!($key)))?;
                    })*
                    $($check(&self.resolve())?;)?
                    Ok(())
                }

                fn resolve(&self) -> $Resolved {
                    $(let $given = self;)?
                    $(let $base = self.$base.resolve();)?
                    $(let $key = $crate::settings::field_value!(self.$key.clone() $(, $default)?);)*
                    $Resolved { $($base,)? $($key,)* }
                }
            }

            impl std::fmt::Debug for $Config {
                fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                    let mut fields = f.debug_struct(stringify!($Config));
                    for (key, value) in self.entries() {
                        fields.field(&key, &format_args!("{value}"));
                    }
                    fields.finish_non_exhaustive()
                }
            }

            /// Writes the settings that were given, and no defaults.
            #[cfg(feature = "config")]
            impl serde::Serialize for $Config {
                fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                    Value::Table(self.entries()).serialize(serializer)
                }
            }

            /// Reads the keys and spellings of the settings file, from any self-describing format.
            #[cfg(feature = "config")]
            impl<'de> serde::Deserialize<'de> for $Config {
                fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                    Self::from_value(&Value::deserialize(deserializer)?).map_err(serde::de::Error::custom)
                }
            }
        };
    };
}

macro_rules! setter {
    ($(#[$doc:meta])* @into $key:ident: $Type:ty) => {
        $(#[$doc])*
        pub fn $key(mut self, $key: impl Into<$Type>) -> Self {
            self.$key = Some($key.into());
            self
        }
    };
    ($(#[$doc:meta])* $key:ident: $Type:ty) => {
        $(#[$doc])*
        pub fn $key(mut self, $key: $Type) -> Self {
            self.$key = Some($key);
            self
        }
    };
}

macro_rules! field_type {
    ($Type:ty) => { Option<$Type> };
    ($Type:ty, $default:expr) => { $Type };
}

macro_rules! field_value {
    ($given:expr) => {
        $given
    };
    ($given:expr, $default:expr) => {
        match $given {
            Some(given) => given,
            None => $default,
        }
    };
}

/// Declares a setting that is one of a few words.
macro_rules! choice {
    ($(#[$doc:meta])* pub enum $Choice:ident { $($(#[$variant_doc:meta])* $Variant:ident = $word:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $Choice {
            $($(#[$variant_doc])* $Variant,)*
        }

        impl $crate::settings::codec::Words for $Choice {
            const WORDS: &[(&str, Self)] = &[$(($word, Self::$Variant)),*];
        }
    };
}

pub(crate) use {choice, field_type, field_value, section, setter};
