//! Serving until the process is told to stop, and then stopping within a limit.

use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use crate::middleware::macros::opaque_debug;
use crate::signals::StopSignals;
use crate::{BoxError, Drain, DrainReport};

/// The times that [`Drain::serve_with`] keeps to. Both count from the signal to stop.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct ShutdownOptions {
    delay: Duration,
    limit: Duration,
}

impl Default for ShutdownOptions {
    fn default() -> Self {
        Self { delay: Duration::from_secs(5), limit: Duration::from_secs(25) }
    }
}

impl ShutdownOptions {
    /// How long the server goes on taking requests, so that a load balancer can see that it is not ready. Default: 5 s.
    /// It is never more than half of the limit.
    pub fn delay(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    /// The longest that the whole stop takes. Default: 25 s, since Kubernetes kills a process after 30 s.
    pub fn limit(self, limit: Duration) -> Self {
        Self { limit, ..self }
    }
}

/// Resolves when the server is to take no more requests. Give it to axum's `with_graceful_shutdown` or to tonic's
/// `serve_with_shutdown`.
#[must_use = "the server does not stop unless it waits for this"]
pub struct ShutdownSignal(oneshot::Receiver<()>);

opaque_debug!(ShutdownSignal);

impl Future for ShutdownSignal {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        Pin::new(&mut self.0).poll(cx).map(|_| ())
    }
}

impl Drain {
    /// Runs the server that `start` makes until SIGTERM, Ctrl-C or [`begin`](Self::begin), and then stops it cleanly
    /// within 25 s. A second signal ends the wait at once.
    ///
    /// ```no_run
    /// # #[cfg(feature = "config")]
    /// # async fn example(policies: seawall::Policies, listener: tokio::net::TcpListener, app: axum::Router) -> Result<(), seawall::BoxError> {
    /// let report = policies.drain().serve(|stop| axum::serve(listener, app).with_graceful_shutdown(stop)).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// What is still under way at the limit, such as an open event stream, is in the report and ends with the process.
    /// It fails if the server does, or if the signals cannot be listened for.
    pub async fn serve<S, E>(&self, start: impl FnOnce(ShutdownSignal) -> S) -> Result<DrainReport, BoxError>
    where
        S: IntoFuture<Output = Result<(), E>>,
        E: Into<BoxError>,
    {
        self.serve_with(ShutdownOptions::default(), start).await
    }

    /// The same as [`serve`](Self::serve), with other times.
    pub async fn serve_with<S, E>(
        &self,
        options: ShutdownOptions,
        start: impl FnOnce(ShutdownSignal) -> S,
    ) -> Result<DrainReport, BoxError>
    where
        S: IntoFuture<Output = Result<(), E>>,
        E: Into<BoxError>,
    {
        let mut signals = StopSignals::new()?;
        let (stop, stopped) = oneshot::channel();
        let mut server = pin!(start(ShutdownSignal(stopped)).into_future());
        let mut served = tokio::select! {
            result = &mut server => Some(result),
            () = signals.next() => None,
            () = self.begun() => None,
        };

        self.begin();
        let stop_cleanly = async {
            if served.is_none() {
                served = timeout(options.delay.min(options.limit / 2), &mut server).await.ok();
            }
            _ = stop.send(());
            if served.is_none() {
                served = Some(server.await);
            }
            self.idle().await;
        };
        tokio::select! {
            () = stop_cleanly => {}
            () = sleep(options.limit) => {}
            () = signals.next() => {}
        }

        let report = DrainReport { has_open_connections: served.is_none(), ..self.finish(Duration::ZERO).await };
        served.transpose().map_err(Into::into)?;
        Ok(report)
    }
}
