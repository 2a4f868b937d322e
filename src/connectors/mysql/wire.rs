//! Packets over a socket. They are read in place, so a row costs no allocation.

use bytes::{Buf, BytesMut};
use futures_util::FutureExt;
use mysql_common::constants::MAX_PAYLOAD_LEN;
use mysql_common::proto::codec::packet_to_chunks;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::engine::{Error, ErrorKind, Result};

const HEADER_BYTES: usize = 4;
const READ_BYTES: usize = 128 << 10;

pub trait Socket: AsyncRead + AsyncWrite + Unpin + Send + Sync {}
impl<S: AsyncRead + AsyncWrite + Unpin + Send + Sync> Socket for S {}

pub struct Wire {
    pub socket: Box<dyn Socket>,
    /// The number that the next packet of the exchange has.
    pub sequence: u8,
    incoming: BytesMut,
    /// The bytes of `incoming` that were last handed out.
    lent: usize,
    /// A packet of 16 MB or more, put together from its parts.
    joined: Vec<u8>,
}

pub fn lost(cause: impl std::fmt::Display) -> Error {
    let cause = cause.to_string();
    let kind = if cause.contains("received fatal alert") { ErrorKind::Tls } else { ErrorKind::Network };
    Error::new(kind, format!("the connection was lost: {cause}"))
}

impl Wire {
    pub fn new(socket: Box<dyn Socket>, sequence: u8) -> Self {
        Self { socket, sequence, incoming: BytesMut::new(), lent: 0, joined: Vec::new() }
    }

    /// The length of the next part, if all of it has arrived.
    #[inline]
    fn arrived(&mut self) -> Option<usize> {
        self.incoming.advance(std::mem::take(&mut self.lent));
        let (&[low, middle, high, _], rest) = self.incoming.split_first_chunk::<HEADER_BYTES>()?;
        Some(u32::from_le_bytes([low, middle, high, 0]) as usize).filter(|&length| length <= rest.len())
    }

    #[inline]
    fn lend(&mut self, length: usize) -> &[u8] {
        (self.sequence, self.lent) = (self.incoming[HEADER_BYTES - 1].wrapping_add(1), HEADER_BYTES + length);
        &self.incoming[HEADER_BYTES..self.lent]
    }

    /// The next packet if it is here already, which spares most rows a future.
    #[inline]
    pub fn buffered(&mut self) -> Option<&[u8]> {
        self.arrived().filter(|&length| length < MAX_PAYLOAD_LEN).map(|length| self.lend(length))
    }

    pub async fn receive(&mut self) -> Result<&[u8]> {
        self.joined = Vec::new();
        loop {
            match self.arrived() {
                Some(length) if length < MAX_PAYLOAD_LEN && self.joined.is_empty() => return Ok(self.lend(length)),
                Some(length) => {
                    self.lend(length);
                    self.joined.extend_from_slice(&self.incoming[HEADER_BYTES..self.lent]);
                    if length < MAX_PAYLOAD_LEN {
                        return Ok(&self.joined);
                    }
                }
                None => {
                    self.incoming.reserve(READ_BYTES);
                    if self.socket.read_buf(&mut self.incoming).await.map_err(lost)? == 0 {
                        return Err(lost("the server closed it"));
                    }
                }
            }
        }
    }

    pub async fn send(&mut self, mut payload: impl Buf) -> Result<()> {
        let mut framed = BytesMut::new();
        self.sequence = packet_to_chunks(self.sequence, &mut payload, &mut framed);
        self.socket.write_all(&framed).await.map_err(lost)?;
        self.socket.flush().await.map_err(lost)
    }

    /// An idle session has nothing to say unless it is being closed.
    pub fn has_spoken(&mut self) -> bool {
        self.socket.read_u8().now_or_never().is_some()
    }
}
