//! The `seawall` command.

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Checks and tunes the settings of seawall, the Tower middleware.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Print a JSON Schema of the settings file, for editors.
    Schema,
}

fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Schema => schema(),
    };
    result.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn schema() -> anyhow::Result<ExitCode> {
    serde_json::to_writer_pretty(std::io::stdout(), &seawall::Settings::json_schema())?;
    Ok(ExitCode::SUCCESS)
}
