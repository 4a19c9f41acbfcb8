//! What the layers share and users do not see.

pub(crate) mod alarm;
pub(crate) mod attach;
pub(crate) mod budget;
pub(crate) mod call;
pub(crate) mod dispatch;
pub(crate) mod duration;
pub(crate) mod journal;
pub(crate) mod keep;
pub(crate) mod layer;
#[cfg(feature = "http")]
pub(crate) mod lease;
pub(crate) mod news;
pub(crate) mod random;
pub(crate) mod rate;
pub(crate) mod replay;
pub(crate) mod sync;
#[cfg(test)]
pub(crate) mod testing;
pub(crate) mod time;

use std::any::Any;
use std::pin::Pin;

pub(crate) type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// Turns `value` into a `T` if it already is one, and hands it back otherwise. The optimiser removes the check.
pub(crate) fn downcast<T: 'static, V: 'static>(value: V) -> Result<T, V> {
    let mut slot = Some(value);
    match (&mut slot as &mut dyn Any).downcast_mut::<Option<T>>().and_then(Option::take) {
        Some(same) => Ok(same),
        None => Err(slot.expect("nothing was taken")),
    }
}
