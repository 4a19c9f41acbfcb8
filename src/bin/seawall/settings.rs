//! `seawall init` and `seawall check`.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use seawall::Settings;
use toml::{Table, Value};

use crate::advice;
use crate::text::{plain, print, print_json};

#[derive(clap::Args)]
pub struct InitArgs {
    /// Where to write it. A file that exists is left alone.
    #[arg(default_value = "seawall.toml")]
    file: PathBuf,
}

#[derive(clap::Args)]
pub struct CheckArgs {
    /// The settings file. Variables that begin with SEAWALL__ override it, as they do in your program.
    #[arg(default_value = "seawall.toml")]
    file: PathBuf,
    /// Print JSON instead of TOML.
    #[arg(long)]
    json: bool,
    /// Also fail if there is a warning.
    #[arg(long)]
    strict: bool,
}

pub fn init(args: &InitArgs) -> Result<ExitCode> {
    let path = args.file.display();
    match File::create_new(&args.file).and_then(|mut file| file.write_all(include_bytes!("starter.toml"))) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => bail!("{path}: exists already; name another file"),
        written => written.with_context(|| format!("{path}: cannot be written"))?,
    }
    print(plain(&format!("Wrote {path}."))).map(|()| ExitCode::SUCCESS)
}

pub fn check(args: &CheckArgs) -> Result<ExitCode> {
    let mut in_force = Table::try_from(load(&args.file)?.resolved()?)?;
    let warnings = advice::warnings(&in_force);
    for url in in_force.iter_mut().filter_map(|(_, section)| section.get_mut("url")).filter(|url| url.is_str()) {
        *url = Value::from(without_password(url.as_str().unwrap_or_default()));
    }
    in_force.retain(|_, section| section.as_table().is_none_or(|section| !section.is_empty()));
    if args.json { print_json(&in_force) } else { print(toml::to_string(&in_force)?.trim_end()) }?;
    warnings.iter().for_each(|warning| eprintln!("warning: {}", plain(warning)));
    Ok(if args.strict && !warnings.is_empty() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// `Settings` only reads. It is `Policies` that would connect to a store or a fleet.
pub fn load(path: &Path) -> Result<Settings> {
    Ok(tokio::runtime::Builder::new_current_thread().build()?.block_on(Settings::load(path))?)
}

fn without_password(text: &str) -> String {
    if text.starts_with("sqlite:") {
        return text.into();
    }
    // A password with a `/`, `?` or `#` in it breaks the URL, or ends up after the host.
    let is_whole = |url: &reqwest::Url| {
        [Some(url.path()), url.query(), url.fragment()].into_iter().flatten().all(|part| !part.contains('@'))
    };
    let Some(mut url) = reqwest::Url::parse(text).ok().filter(is_whole) else {
        return format!("{}://***", text.split(':').next().unwrap_or_default());
    };
    if url.password().is_some() {
        _ = url.set_password(Some("***"));
    }
    url.set_query(url.query().map(|_| "***"));
    url.into()
}
