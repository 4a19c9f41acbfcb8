//! Dead letters of any type that serde can write.

use std::future::ready;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::pack::Limits;
use super::{Carry, Content, DeadLetterConfig, DeadLetterLayer, Letter, Pack, Packed, Packing, Queue, Unpack};
use crate::context::journal::Protocol;
use crate::event::Reporter;
use crate::middleware::macros::opaque_debug;
use crate::receipt::Stored;
use crate::settings::Section;
use crate::{AnyError, BoxError, ConfigError, Error, StoreError};

type Label<M> = Option<Arc<dyn Fn(&M) -> String + Send + Sync>>;

/// Stores messages of type `M` as JSON. The default for services that do not speak HTTP.
pub struct Json<M> {
    tenant: Label<M>,
    ordering_key: Label<M>,
}

opaque_debug!(Json<M>);

impl<M> Clone for Json<M> {
    fn clone(&self) -> Self {
        Self { tenant: self.tenant.clone(), ordering_key: self.ordering_key.clone() }
    }
}

impl<M> DeadLetterLayer<Json<M>> {
    /// Keeps the message of every `Err`. For HTTP, use `for_http`.
    ///
    /// Delivery is at least once, so the service must be able to take a message twice.
    pub fn for_errors(queue: Queue, config: DeadLetterConfig) -> Result<Self, ConfigError> {
        Self::new(queue, config, AnyError)
    }
}

impl<M, C> DeadLetterLayer<Json<M>, C> {
    /// Keeps the messages whose results `classifier` finds failures, and parks those that it finds permanent. An `Ok`
    /// that is a failure has no room for a receipt, so it becomes an `Err`.
    pub fn new(queue: Queue, config: DeadLetterConfig, classifier: C) -> Result<Self, ConfigError> {
        let json = Json { tenant: None, ordering_key: None };
        let reporter = Reporter::default();
        reporter.set_name(&queue.name);
        Ok(Self::assemble(queue, config.checked()?, json, classifier, reporter))
    }

    /// Notes each message's tenant, for filters.
    #[must_use]
    pub fn tenant_by(mut self, tenant: impl Fn(&M) -> String + Send + Sync + 'static) -> Self {
        self.pack.tenant = Some(Arc::new(tenant));
        self
    }

    /// Gives each message an ordering key. Records with the same key are redriven strictly in order. With `ordered`
    /// and no key, the whole queue is one sequence.
    #[must_use]
    pub fn order_by(mut self, key: impl Fn(&M) -> String + Send + Sync + 'static) -> Self {
        self.pack.ordering_key = Some(Arc::new(key));
        self
    }
}

#[diagnostic::do_not_recommend]
impl<M: Serialize + Send + 'static> Pack<M> for Json<M> {
    const PROTOCOL: Protocol = Protocol::Other;

    type Request = M;

    fn pack(&self, message: M, limits: Option<Limits<'_>>) -> Packing<M> {
        let Some(Limits(settings)) = limits else { return Packing::Skipped(message) };
        let (body, flaw) = match serde_json::to_vec(&message) {
            Ok(json) if json.len() <= settings.max_body => (json, None),
            Ok(_) => (Vec::new(), Some(StoreError::over_max_body(settings.max_body))),
            Err(error) => (Vec::new(), Some(StoreError::unstorable(format!("it cannot be written as JSON: {error}")))),
        };
        let label = |label: &Label<M>| label.as_ref().map(|label| label(&message));
        let content = Content {
            protocol: Protocol::Other,
            target: String::new(),
            tenant: label(&self.tenant),
            ordering_key: label(&self.ordering_key).or_else(|| settings.ordered.then(String::new)),
            repeatable: true,
            keyed: false,
            overwritten_url: None,
            dropped_headers: Vec::new(),
            head: Vec::new(),
            body: body.into(),
        };
        Packing::Started(Box::pin(ready(Packed { request: message, content, flaw })))
    }

    fn keeps_permanent(&self) -> bool {
        true
    }
}

impl<M, Res> Carry<Res> for Json<M> {
    fn carry(_: Res, stored: Stored) -> Result<Res, Error> {
        Err(Error::new("the response was a failure").with_stored(stored))
    }
}

impl<M: DeserializeOwned + Send + 'static> Unpack for Json<M> {
    const PROTOCOL: Protocol = Protocol::Other;

    type Request = M;

    fn unpack(letter: &Letter) -> Result<M, BoxError> {
        Ok(serde_json::from_slice(letter.body())?)
    }
}
