//! A program that has a `log` logger and no `tracing` subscriber.

use std::io;
use std::sync::Mutex;

use log::{Level, LevelFilter, Log, Metadata, Record};
use seawall::{RetryConfig, RetryLayer};
use tower::{Layer, ServiceExt, service_fn};

struct Lines(Mutex<Vec<(Level, String, String)>>);

impl Log for Lines {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &Record<'_>) {
        self.0.lock().unwrap().push((record.level(), record.target().into(), record.args().to_string()));
    }

    fn flush(&self) {}
}

#[tokio::test(start_paused = true)]
async fn a_logger_hears_the_warning_and_nothing_below_its_level() {
    static LINES: Lines = Lines(Mutex::new(Vec::new()));
    log::set_logger(&LINES).unwrap();
    log::set_max_level(LevelFilter::Info);

    let ledger = service_fn(async |()| Err::<(), _>(io::Error::from(io::ErrorKind::ConnectionRefused)));
    let layer = RetryLayer::for_errors(RetryConfig::default()).unwrap().named("ledger");
    layer.layer(ledger).oneshot(()).await.unwrap_err();

    let lines = LINES.0.lock().unwrap();
    let [(Level::Warn, target, line)] = &lines[..] else { panic!("{lines:?}") };
    assert_eq!(target, "seawall");
    for part in ["gave up after a refused connection", r#"policy="ledger""#, r#"cause="connection_refused""#] {
        assert!(line.contains(part), "{line}");
    }
}
