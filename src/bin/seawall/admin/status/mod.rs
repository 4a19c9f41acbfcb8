//! `seawall status`: what a running program's policies are doing, worst first.

mod answer;
mod diagnosis;
mod page;

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::json;

use self::answer::Status;
use self::page::Page;
use super::client::{AdminClient, TokenArg};
use crate::text::{json_line, plain, print, print_json};

const WATCH_EVERY: Duration = Duration::from_secs(2);
/// Moves the cursor to the top left, and erases the screen.
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub struct Args {
    /// Where the program serves its admin routes, such as http://127.0.0.1:9000.
    url: String,
    /// Show it again every two seconds, until interrupted.
    #[arg(long)]
    watch: bool,
    /// Show every row and every recent event, and not only the worst and the latest.
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    token: TokenArg,
    /// Print the program's answer as JSON. With --watch, each answer is one line.
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let client = AdminClient::new(&args.url, &args.token)?;
    if args.watch {
        loop {
            print(watched(&client, args)?)?;
            std::thread::sleep(WATCH_EVERY);
        }
    }
    if args.json {
        print_json(&client.status()?)?;
    } else {
        print(page(&client, args)?)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn page(client: &AdminClient, args: &Args) -> Result<String> {
    let status = Status::deserialize(client.status()?);
    let status = status.with_context(|| format!("cannot read the answer of {}", client.url()))?;
    Ok(Page { url: client.url(), status: &status, shows_all: args.all }.to_string())
}

/// An error is shown in the page's place, since a program that is restarting will answer again.
fn watched(client: &AdminClient, args: &Args) -> Result<String> {
    if args.json {
        return json_line(&client.status().unwrap_or_else(|error| json!({ "error": format!("{error:#}") })));
    }
    let page = page(client, args).unwrap_or_else(|error| plain(&format!("error: {error:#}")));
    let clear = if io::stdout().is_terminal() { CLEAR_SCREEN } else { "" };
    let time = humantime::format_rfc3339_seconds(std::time::SystemTime::now());
    Ok(format!("{clear}{time}\n{page}\n"))
}
