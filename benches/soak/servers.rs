//! Starting the servers, and stopping them with a drain.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use axum::Router;
use axum::routing::post;
use axum::serve::ListenerExt;
use seawall::{BoxError, Policies};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

/// The keyed requests whose callers hang up just before the end, so that only the drain waits for them.
const ABANDONED: usize = 16;
const STEP_LIMIT: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct Servers {
    stop: watch::Sender<()>,
    tasks: JoinSet<std::io::Result<()>>,
}

/// The handler of the abandoned requests, which ends only after the servers have.
struct SlowHandler {
    started: Semaphore,
    may_end: Semaphore,
    ended: AtomicUsize,
}

impl SlowHandler {
    async fn run(self: Arc<Self>) {
        self.started.add_permits(1);
        drop(self.may_end.acquire().await);
        sleep(Duration::from_millis(fastrand::u64(100..300))).await;
        self.ended.fetch_add(1, Relaxed);
    }
}

impl Servers {
    pub fn serve(&mut self, listener: TcpListener, app: Router) {
        let mut stop = self.stop.subscribe();
        let server = axum::serve(listener.tap_io(|socket| _ = socket.set_nodelay(true)), app);
        self.tasks.spawn(server.with_graceful_shutdown(async move { _ = stop.changed().await }).into_future());
    }

    /// Stops as a process should, and checks that the drain waits for the handlers that no connection does.
    pub async fn drain(mut self, policies: &Policies) -> Result<(), BoxError> {
        let handler = SlowHandler { started: Semaphore::new(0), may_end: Semaphore::new(0), ended: 0.into() };
        let handler = Arc::new(handler);
        let clone = Arc::clone(&handler);
        let app = Router::new().route("/", post(move || Arc::clone(&clone).run()));
        let (listener, address) = listen().await?;
        self.serve(listener, app.route_layer(policies.server("slow")?));
        for key in 0..ABANDONED {
            let mut socket = TcpStream::connect(address).await?;
            let request = format!("POST / HTTP/1.1\r\nhost: slow\r\nidempotency-key: {key}\r\n\r\n");
            socket.write_all(request.as_bytes()).await?;
            timeout(STEP_LIMIT, handler.started.acquire()).await??.forget();
        }

        policies.drain().begin();
        self.stop.send_replace(());
        let stopped = timeout(STEP_LIMIT, self.tasks.join_all()).await.map_err(|_| "a server did not stop")?;
        stopped.into_iter().collect::<Result<(), _>>()?;
        handler.may_end.add_permits(ABANDONED);
        let report = policies.drain().finish(STEP_LIMIT).await;
        assert!(report.is_complete(), "{report:?}");
        assert_eq!(handler.ended.load(Relaxed), ABANDONED, "the drain ended before a handler did");
        println!("the drain waited for {ABANDONED} abandoned requests");
        Ok(())
    }
}

pub async fn listen() -> std::io::Result<(TcpListener, SocketAddr)> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    Ok((listener, address))
}
