//! The client policy that one queue's records are sent through, with those that its rules name.
//!
//! It does not use `Policies`, which would also open the store, join the fleet and switch chaos on.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};

use anyhow::Result;
use http::{Request, Response};
use seawall::{Body, ClientConfig, ClientLayer, Settings};
use toml::{Table, Value};
use tower_layer::Layer;
use tower_service::Service;

use super::sender::{self, Sender};
use crate::settings::{ENDPOINT_KEYS, remove_resume};

#[derive(Clone)]
pub struct QueueClient {
    queue: String,
    sender: Sender,
    routing: Arc<Mutex<Routing>>,
}

#[derive(Default)]
struct Routing {
    /// The queue's policy, whose rules choose among `layers`.
    config: ClientConfig,
    layers: BTreeMap<String, ClientLayer>,
}

impl QueueClient {
    pub fn new(settings: &Settings, queue: &str, sender: Sender) -> Result<Self> {
        let client = Self { queue: queue.to_owned(), sender, routing: Arc::default() };
        client.apply(settings)?;
        Ok(client)
    }

    /// A policy that was in use before keeps its breakers, pauses and rate limits.
    pub fn apply(&self, settings: &Settings) -> Result<()> {
        let own = policy_table(settings, &self.queue)?;
        let rules = own.get("rule").and_then(Value::as_array).into_iter().flatten();
        let used = rules.filter_map(|rule| rule.get("use")?.as_str());
        let mut routing = self.routing();
        for name in used.chain([&*self.queue]) {
            let config = config_for_sending(policy_table(settings, name)?, &own)?;
            match routing.layers.get(name) {
                Some(layer) => layer.set_config(config)?,
                None => {
                    let layer = ClientLayer::new(config)?.classify_with(sender::verdict);
                    routing.layers.insert(name.to_owned(), layer);
                }
            }
        }
        routing.config = own.try_into()?;
        Ok(())
    }

    fn routing(&self) -> MutexGuard<'_, Routing> {
        self.routing.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Service<Request<Body>> for QueueClient {
    type Response = Response<Body>;
    type Error = seawall::Error;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, Self::Error>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let routing = self.routing();
        let name = routing.config.policy_for(request.method(), request.uri()).unwrap_or(&self.queue);
        let mut client = routing.layers[name].layer(self.sender.clone());
        Box::pin(async move {
            poll_fn(|cx| Service::<Request<Body>>::poll_ready(&mut client, cx)).await?;
            client.call(request).await
        })
    }
}

/// The client policy `name` as a table. It is empty if there is no such policy.
pub fn policy_table(settings: &Settings, name: &str) -> Result<Table> {
    let written = settings.clients().find(|(known, _)| *known == name);
    Ok(written.map_or(Ok(Table::new()), |(_, config)| Table::try_from(config))?)
}

fn config_for_sending(mut policy: Table, queue_policy: &Table) -> Result<ClientConfig> {
    policy.retain(|section, _| !["chaos", "dead_letter", "rule"].contains(&section));
    remove_resume(&mut policy);
    // A policy that a rule names keeps the queue's endpoints, unless it has its own.
    if !policy.contains_key("endpoints") {
        let endpoints = queue_policy.iter().filter(|(key, _)| ENDPOINT_KEYS.contains(&key.as_str()));
        policy.extend(endpoints.map(|(key, value)| (key.clone(), value.clone())));
    }
    Ok(policy.try_into()?)
}
