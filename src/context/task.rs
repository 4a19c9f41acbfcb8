//! Carrying the ambient context into another task.

use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;
use tokio::task::JoinHandle;
use tracing::Instrument;

use super::call::InCall;
use super::deadline;
use super::scope::Scope;
use crate::middleware::macros::opaque_debug;
use crate::time::Time;

/// Makes `future` a part of the call being served, wherever it is polled. Use it around a future that a handler gives
/// to `tokio::spawn`.
///
/// Client calls inside it inherit the handler's deadline and request id. If one of them uses up its retries or becomes
/// a dead letter, the handler's response and idempotency key are treated as if the handler had made that call itself.
/// The future is not cancelled at the deadline. Leave this out for work that is meant to outlive the request.
///
/// ```
/// # use std::{convert::Infallible, time::Duration};
/// # use tower::{ServiceBuilder, ServiceExt};
/// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
/// let service = ServiceBuilder::new()
///     .layer(seawall::TimeoutLayer::new(Duration::from_secs(5)))
///     .service_fn(async |()| tokio::spawn(seawall::in_current_call(async { seawall::time_left() })).await);
/// assert_eq!(service.oneshot(()).await.unwrap(), Some(Duration::from_secs(5)));
/// # }
/// ```
pub fn in_current_call<F: IntoFuture>(future: F) -> InCurrentCall<F::IntoFuture> {
    let scope = Scope::new(deadline::current(), Time::PAST);
    InCurrentCall { inner: InCall::current(future.into_future()), scope }
}

pin_project! {
    /// The future that [`in_current_call`] returns.
    #[must_use = "futures do nothing unless they are polled"]
    pub struct InCurrentCall<F> {
        #[pin]
        inner: InCall<F>,
        scope: Scope,
    }
}

opaque_debug!(InCurrentCall<F>);

impl<F: Future> Future for InCurrentCall<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        this.scope.enter(|| this.inner.poll(cx))
    }
}

/// Runs `work` in a task of its own, as a part of the current call and of its span, but with no deadline. It goes on
/// if the call is dropped.
pub(crate) fn spawn<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
    tokio::spawn(InCall::current(work).in_current_span())
}
