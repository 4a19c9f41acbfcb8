//! Captures the log and the metrics of this thread.

use std::io;

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tracing::subscriber::DefaultGuard;
use tracing_subscriber::util::SubscriberInitExt;

use super::Log;

pub struct CapturedLog {
    lines: Log<String>,
    _guard: DefaultGuard,
}

impl CapturedLog {
    pub fn text(&self) -> String {
        self.lines.all().concat()
    }
}

impl io::Write for Log<String> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.push(String::from_utf8_lossy(bytes).into_owned());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Makes `subscriber` this thread's.
pub fn subscribe(subscriber: impl SubscriberInitExt) -> DefaultGuard {
    // With a single subscriber, `tracing` would ask whichever thread reaches a call site first whether to enable it.
    static SECOND: std::sync::OnceLock<tracing::Dispatch> = std::sync::OnceLock::new();
    SECOND.get_or_init(|| tracing::Dispatch::new(tracing_subscriber::registry()));
    subscriber.set_default()
}

pub fn capture_log(filter: &str) -> CapturedLog {
    let lines = Log::new();
    let writer = lines.clone();
    let subscriber =
        tracing_subscriber::fmt().with_env_filter(filter).with_ansi(false).with_writer(move || writer.clone());
    CapturedLog { lines, _guard: subscribe(subscriber.finish()) }
}

pub struct CapturedMetrics {
    handle: PrometheusHandle,
    _guard: metrics::LocalRecorderGuard<'static>,
}

impl CapturedMetrics {
    pub fn render(&self) -> String {
        self.handle.render()
    }
}

pub fn capture_metrics() -> CapturedMetrics {
    let recorder = Box::leak(Box::new(PrometheusBuilder::new().build_recorder()));
    CapturedMetrics { handle: recorder.handle(), _guard: metrics::set_default_local_recorder(recorder) }
}
