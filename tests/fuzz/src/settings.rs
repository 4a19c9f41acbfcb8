//! No text makes the settings panic, and the settings in force read back as themselves.

#![no_main]

use seawall::Settings;

libfuzzer_sys::fuzz_target!(|text: &str| {
    match Settings::from_toml(text) {
        Err(error) => assert!(!error.to_string().is_empty()),
        Ok(settings) => {
            let printed = toml::to_string(&settings.resolved().unwrap()).unwrap();
            let again = Settings::from_toml(&printed).unwrap_or_else(|error| panic!("{error} in\n{printed}"));
            assert_eq!(toml::to_string(&again.resolved().unwrap()).unwrap(), printed);
        }
    }
});
