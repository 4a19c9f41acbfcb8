//! The presets over real sockets.

mod bodies;
mod booking;
mod callers;
mod causes;
mod chain;
mod earlier_attempts;
mod extras;
mod generated_keys;
mod grpc;
mod hints;
mod hooks;
mod middleware;
pub mod nginx;
mod own_hooks;
mod quota_headers;
mod redirects;
mod replay;
mod restarts;
mod results;
mod secrets;
mod server;
mod stacks;
mod streams;
mod transport;
mod writes;
