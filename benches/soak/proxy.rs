//! A network that stalls or resets a connection now and then.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::sleep;

/// Forwards connections to `server`, and stalls or resets some of them. Returns its own address.
pub async fn start(server: SocketAddr) -> io::Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(relay(client, server));
        }
    });
    Ok(address)
}

async fn relay(mut client: TcpStream, server: SocketAddr) -> io::Result<()> {
    let mut server = TcpStream::connect(server).await?;
    for socket in [&client, &server] {
        socket.set_nodelay(true)?;
        // Closing it then sends a reset.
        socket.set_zero_linger()?;
    }
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    tokio::select! {
        ended = forward(from_client, to_server) => ended,
        ended = forward(from_server, to_client) => ended,
    }
}

async fn forward(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> io::Result<()> {
    let mut buffer = [0; 8192];
    loop {
        match (from.read(&mut buffer).await?, fastrand::u16(..2000)) {
            (0, _) | (_, 0..=3) => return Ok(()),
            (size, fate) => {
                if fate == 4 {
                    sleep(Duration::from_millis(400)).await;
                }
                to.write_all(&buffer[..size]).await?;
            }
        }
    }
}
