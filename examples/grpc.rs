//! Protects a tonic server and a generated client. It uses tonic's health service, so it needs no `protoc`.
//!
//!     cargo run --example grpc --features grpc

use seawall::event::EventKind;
use seawall::http::HttpRetryConfig;
use seawall::{BoxError, ClientConfig, ClientLayer, Control, ServerLayer};
use tonic::transport::{Channel, Server, server::TcpIncoming};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let incoming = TcpIncoming::bind("127.0.0.1:0".parse()?)?;
    let url = format!("http://{}", incoming.local_addr()?);
    let protection = ServerLayer::default();
    let (_reporter, health) = tonic_health::server::health_reporter();
    tokio::spawn(Server::builder().layer(protection.clone()).add_service(health).serve_with_incoming(incoming));

    // Every gRPC call is a POST, so say which methods are safe to run twice.
    let retry = HttpRetryConfig::default().repeatable_paths(vec!["/grpc.health.v1.Health/*".into()]);
    let layer = ClientLayer::new(ClientConfig::default().retry(retry))?;

    // To have something to see, the server sheds calls until the client has been pushed back once.
    protection.control(Control::ForceOpen);
    let layer = layer.on_event(move |event| {
        println!("{event}");
        if let EventKind::Retrying { .. } = event.kind() {
            protection.control(Control::Reset);
        }
    });

    let mut client = HealthClient::new(layer.grpc(Channel::from_shared(url)?.connect_lazy()));
    println!("{:?}", client.check(HealthCheckRequest::default()).await?.into_inner().status());
    Ok(())
}
