//! Handing a guard to a response, so that it outlives the call's future.

/// Gives a response a guard `G` to carry, if the response can carry one.
#[diagnostic::on_unimplemented(
    message = "this layer was made with `for_http`, but `{Res}` is not an `http::Response` with a usable body",
    note = "use `new` or `for_errors` around a service that does not speak HTTP"
)]
pub trait Attach<Res, G>: Copy {
    /// The response, now carrying the guard.
    type Output;

    /// Whether any response can carry one.
    const CARRIES_GUARDS: bool = true;

    /// `guard` is called only if the response has a use for it.
    fn attach(self, response: Res, guard: impl FnOnce() -> Option<G>) -> Self::Output;

    /// Whether the response is an error in all but its type, as an HTTP 503 is.
    fn reports_error(_: &Self::Output) -> bool {
        false
    }
}

/// A call is over when its response is returned. The default for services that do not speak HTTP.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct UntilResponse;

impl<Res, G> Attach<Res, G> for UntilResponse {
    type Output = Res;

    const CARRIES_GUARDS: bool = false;

    #[inline]
    fn attach(self, response: Res, _: impl FnOnce() -> Option<G>) -> Res {
        response
    }
}
