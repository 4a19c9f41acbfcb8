//! `seawall dlq export` and `seawall dlq import`.

use std::fs::{File, OpenOptions};
use std::io::{self, BufRead, BufReader, BufWriter, Cursor, IsTerminal, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use seawall::dead_letter::{Filter, Letter};
use seawall::{Store, StoreErrorKind};

use super::each;
use crate::text::{json_line, plain, print, print_json, progress_bar};

pub async fn export(store: &Store, filter: &Filter, output: Option<&Path>) -> Result<()> {
    let sink: Box<dyn Write> = match output {
        None => Box::new(io::stdout().lock()),
        Some(path) => Box::new(create_private(path).with_context(|| format!("{}: cannot be made", path.display()))?),
    };
    let mut sink = BufWriter::new(sink);
    let progress = progress_bar(store.count(filter).await?);
    if output.is_none() && io::stdout().is_terminal() {
        progress.finish_and_clear();
    }
    let write = |letter: &Letter| {
        progress.inc(1);
        Ok(writeln!(sink, "{}", json_line(letter)?)?)
    };
    let exported = each(store, filter, u64::MAX, write).await?;
    sink.flush()?;
    progress.finish_and_clear();
    match output {
        Some(path) => print(plain(&format!("Wrote {exported} records to {}.", path.display()))),
        None => Ok(()),
    }
}

/// A new file that only its owner can read.
fn create_private(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create_new(true).open(path)
}

/// It makes the store if there is none, since that is where a move begins.
pub async fn import(url: &str, path: &Path, json: bool) -> Result<()> {
    let lines = read(path).with_context(|| format!("{}: cannot be read", path.display()))?;
    let store = Store::open(url).await?;
    let report = match store.import(lines).await {
        Err(error) if error.kind() == StoreErrorKind::Unstorable => {
            return Err(error).with_context(|| format!("nothing was imported from {}", path.display()));
        }
        report => report?,
    };
    match report.skipped {
        _ if json => print_json(&report),
        0 => print(format!("Imported {} records.", report.imported)),
        skipped => print(format!("Imported {} records, and skipped {skipped} that the store holds.", report.imported)),
    }
}

/// Windows PowerShell saves a command's output as UTF-16.
fn read(path: &Path) -> Result<Box<dyn BufRead + Send>> {
    let source: Box<dyn Read + Send> = if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut source = BufReader::new(source);
    let encoding = encoding_rs::Encoding::for_bom(source.fill_buf()?).map(|(encoding, _)| encoding);
    let Some(encoding) = encoding.filter(|encoding| *encoding != encoding_rs::UTF_8) else {
        return Ok(Box::new(source));
    };
    let mut bytes = Vec::new();
    source.read_to_end(&mut bytes)?;
    let (text, is_damaged) = encoding.decode_with_bom_removal(&bytes);
    ensure!(!is_damaged, "it is not valid {}", encoding.name());
    Ok(Box::new(Cursor::new(text.into_owned())))
}
