//! An HTTP server on loopback that notes each request and answers as it is told.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use super::{Client, eventually, json, variable};

#[derive(Debug, Clone)]
pub struct Heard {
    /// The method and the target, as in `GET /a?b=c`.
    pub line: String,
    pub headers: HashMap<String, String>,
    pub body: String,
}

#[derive(Default)]
struct State {
    heard: Vec<Heard>,
    /// By path. The last one stays.
    answers: HashMap<String, VecDeque<String>>,
    held: Vec<String>,
}

pub struct Mock {
    pub url: String,
    state: Arc<Mutex<State>>,
    _server: AbortOnDropHandle<()>,
}

async fn serve(socket: impl AsyncRead + AsyncWrite + Unpin, state: Arc<Mutex<State>>) -> std::io::Result<()> {
    let (mut socket, mut head) = (BufReader::new(socket), String::new());
    while socket.read_line(&mut head).await? > 2 {}
    let Some((line, _)) = head.split_once(" HTTP/") else { return Ok(()) };
    let headers = head.lines().skip(1).filter_map(|header| header.split_once(": "));
    let headers: HashMap<_, _> = headers.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
    let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
    socket.read_exact(&mut body).await?;
    let path = line.split([' ', '?']).nth(1).unwrap().to_owned();
    state.lock().unwrap().heard.push(Heard { line: line.to_owned(), headers, body: String::from_utf8(body).unwrap() });
    while state.lock().unwrap().held.contains(&path) {
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    }
    let answer = match state.lock().unwrap().answers.get_mut(&path) {
        Some(answers) if answers.len() > 1 => answers.pop_front().unwrap(),
        Some(answers) => answers[0].clone(),
        None => "HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{}".to_owned(),
    };
    socket.write_all(answer.as_bytes()).await?;
    socket.shutdown().await
}

impl Mock {
    /// Also makes the connection "api" to it.
    pub async fn beside(api: &Client) -> Self {
        let mock = Self::start(None).await;
        api.post("/v1/connections", json!({"name": "api", "type": "http", "url": mock.url})).await.is(201);
        mock
    }

    /// With the certificate of the test servers, which is for "localhost".
    pub async fn with_tls() -> Self {
        let file = |name: &str| format!("{}/{name}", variable("ACEQUIA_TEST_TLS_DIR"));
        let (certificate, key) =
            (CertificateDer::from_pem_file(file("server.pem")), PrivateKeyDer::from_pem_file(file("server.key")));
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let config = rustls::ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![certificate.unwrap()], key.unwrap());
        Self::start(Some(Arc::new(config.unwrap()).into())).await
    }

    pub async fn start(tls: Option<TlsAcceptor>) -> Self {
        let (listener, state) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::<Mutex<State>>::default());
        let origin = if tls.is_some() { "https://localhost" } else { "http://127.0.0.1" };
        let (url, shared) = (format!("{origin}:{}", listener.local_addr().unwrap().port()), state.clone());
        let server = tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let (tls, state) = (tls.clone(), shared.clone());
                tokio::spawn(async move {
                    match tls {
                        Some(tls) => serve(tls.accept(socket).await?, state).await,
                        None => serve(socket, state).await,
                    }
                });
            }
        });
        Self { url, state, _server: AbortOnDropHandle::new(server) }
    }

    /// Each answer is a status, with any headers on further lines, and a body.
    pub fn answer(&self, path: &str, answers: &[(&str, &str)]) {
        let answer = |(head, body): &(&str, &str)| {
            let (status, headers) = head.split_at(3);
            format!("HTTP/1.1 {status} X{}\r\nconnection: close\r\n\r\n{body}", headers.replace('\n', "\r\n"))
        };
        self.state.lock().unwrap().answers.insert(path.to_owned(), answers.iter().map(answer).collect());
    }

    /// Requests for the path wait until it is released.
    pub fn hold(&self, path: &str) {
        self.state.lock().unwrap().held.push(path.to_owned());
    }

    pub fn release(&self, path: &str) {
        self.state.lock().unwrap().held.retain(|held| held != path);
    }

    pub fn heard(&self) -> Vec<Heard> {
        self.state.lock().unwrap().heard.clone()
    }

    pub fn calls(&self, path: &str) -> usize {
        self.heard().iter().filter(|heard| heard.line.split([' ', '?']).nth(1) == Some(path)).count()
    }

    pub async fn until_called(&self, path: &str) {
        eventually(&format!("{path} is called"), async || self.calls(path) > 0).await;
    }
}
