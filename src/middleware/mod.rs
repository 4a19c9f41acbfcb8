//! The parts that every layer is made of: calling an inner service, and the traits that adapt a layer to a protocol.

pub(crate) mod attach;
pub(crate) mod dispatch;
pub(crate) mod macros;
pub(crate) mod replay;

use std::any::Any;
use std::pin::Pin;

pub(crate) type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// Like `Box::pin`, but the box is allocated first, so that a large future is written into it and not copied there.
#[inline]
pub(crate) fn box_in_place<'a, F: Future + Send + 'a>(make: impl FnOnce() -> F) -> BoxFuture<'a, F::Output> {
    let place = Box::new_uninit();
    let future: Box<F> = Box::write(place, make());
    Box::into_pin(future)
}

/// Turns `value` into a `T` if it already is one, and hands it back otherwise. The optimiser removes the check.
pub(crate) fn downcast<T: 'static, V: 'static>(value: V) -> Result<T, V> {
    let mut slot = Some(value);
    match (&mut slot as &mut dyn Any).downcast_mut::<Option<T>>().and_then(Option::take) {
        Some(same) => Ok(same),
        None => Err(slot.expect("nothing was taken")),
    }
}
