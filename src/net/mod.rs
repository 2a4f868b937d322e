//! The one way out of the process: checked addresses, TLS, and files inside the files folder.

pub mod address;
pub mod files;
pub mod http;
pub mod mail;
pub mod tls;
pub mod webhook;

use std::net::SocketAddr;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;

#[derive(Debug, Clone, thiserror::Error)]
pub enum DialError {
    #[error("the host name \"{0}\" was not found")]
    Name(String),
    #[error("\"{0}\" is a link-local or cloud-metadata address, which connections may not use")]
    Forbidden(String),
    #[error("could not reach {host}:{port}: {cause}")]
    Unreachable { host: String, port: u16, cause: String },
}

/// Refuses a host that is written as a forbidden address. Names are checked each time that they are resolved.
pub fn check_literal(host: &str) -> Result<(), DialError> {
    match host.parse().is_ok_and(address::is_forbidden) {
        true => Err(DialError::Forbidden(host.to_owned())),
        false => Ok(()),
    }
}

async fn resolve(host: &str, port: u16, patience: Duration) -> Result<Vec<SocketAddr>, DialError> {
    let addresses: Vec<_> = match timeout(patience, lookup_host((host, port))).await {
        Ok(Ok(addresses)) => addresses.collect(),
        _ => return Err(DialError::Name(host.to_owned())),
    };
    if addresses.iter().any(|address| address::is_forbidden(address.ip())) {
        return Err(DialError::Forbidden(host.to_owned()));
    }
    Ok(addresses)
}

/// Resolves `host` once, checks every address, and connects to the first that answers.
pub async fn dial(host: &str, port: u16, patience: Duration) -> Result<TcpStream, DialError> {
    let mut cause = "it has no address".to_owned();
    for address in resolve(host, port, patience).await? {
        match timeout(patience, TcpStream::connect(address)).await.map(|stream| stream.and_then(tuned)) {
            Ok(Ok(stream)) => return Ok(stream),
            Ok(Err(error)) => cause = error.to_string(),
            Err(_) => cause = format!("no answer in {} seconds", patience.as_secs()),
        }
    }
    Err(DialError::Unreachable { host: host.to_owned(), port, cause })
}

/// Keepalives turn a peer that has vanished into an error rather than an endless wait.
fn tuned(stream: TcpStream) -> std::io::Result<TcpStream> {
    stream.set_nodelay(true)?;
    let keepalive = TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(10));
    SockRef::from(&stream).set_tcp_keepalive(&keepalive)?;
    Ok(stream)
}
