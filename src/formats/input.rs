//! Gives a file's text a block at a time, whatever its compression and encoding.

use std::io::{Cursor, Read};

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::blob::{Blob, DiskFile, unreadable};
use super::survey::Piece;
use crate::engine::{Error, Result};

const BLOCK_BYTES: usize = 128 << 10;
const MAX_ROW_BYTES: usize = 128 << 20;
/// Smaller pieces would not be worth a reader of their own.
pub const PIECE_BYTES: u64 = 4 << 20;

type Stream = Box<dyn Read + Send>;

/// The stream's first bytes, and the stream with them put back.
fn peek(mut stream: Stream) -> Result<(Vec<u8>, Stream)> {
    let mut head = Vec::new();
    stream.by_ref().take(4).read_to_end(&mut head).map_err(unreadable)?;
    Ok((head.clone(), Box::new(Cursor::new(head).chain(stream))))
}

/// A file's content, without any compression.
pub struct Unpacked {
    pub head: Vec<u8>,
    pub stream: Stream,
    pub was_packed: bool,
}

impl Unpacked {
    pub fn of(blob: &dyn Blob) -> Result<Self> {
        let (head, stream) = peek(blob.stream(0)?)?;
        let stream: Stream = match head[..] {
            [0x1f, 0x8b, ..] => Box::new(flate2::read::MultiGzDecoder::new(stream)),
            [0x28, 0xb5, 0x2f, 0xfd] => Box::new(zstd::Decoder::new(stream).map_err(unreadable)?),
            _ => return Ok(Self { head, stream, was_packed: false }),
        };
        peek(stream).map(|(head, stream)| Self { head, stream, was_packed: true })
    }

    /// For a format that must be read out of order. `None` where the file itself serves.
    pub fn spooled(self) -> Result<Option<DiskFile>> {
        self.was_packed.then(|| DiskFile::spool(self.stream, 0)).transpose()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum After {
    More,
    End,
    Garbage,
}

#[derive(Clone, Copy)]
pub struct Block<'a> {
    pub text: &'a str,
    pub after: After,
    /// No row that starts here or later is wanted.
    pub stop: usize,
}

pub struct Input {
    stream: Stream,
    encoding: &'static Encoding,
    buffer: Vec<u8>,
    filled: usize,
    is_drained: bool,
    /// Of the buffer's start.
    offset: u64,
    /// Its offsets are the file's own, so it can be read in pieces.
    pub is_plain: bool,
}

impl Input {
    pub fn open(Unpacked { head, mut stream, was_packed }: Unpacked, given: Option<&'static Encoding>) -> Result<Self> {
        let (encoding, mark) = Encoding::for_bom(&head).unwrap_or((given.unwrap_or(UTF_8), 0));
        stream.read_exact(&mut [0; 3][..mark]).map_err(unreadable)?;
        if encoding != UTF_8 {
            stream = Box::new(DecodeReaderBytesBuilder::new().encoding(Some(encoding)).build(stream));
        }
        Ok(Self { encoding, is_plain: !was_packed && encoding == UTF_8, ..Self::plain(stream, mark as u64) })
    }

    pub fn plain(stream: Stream, offset: u64) -> Self {
        Self { stream, encoding: UTF_8, buffer: Vec::new(), filled: 0, is_drained: false, offset, is_plain: true }
    }

    /// Reads on. It doubles the buffer if that is full, and returns whether it could.
    pub fn extend(&mut self) -> Result<bool> {
        if self.filled >= MAX_ROW_BYTES {
            return Ok(false);
        }
        self.buffer.resize((2 * self.filled).max(BLOCK_BYTES), 0);
        while self.filled < self.buffer.len() && !self.is_drained {
            let read = self.stream.read(&mut self.buffer[self.filled..]).map_err(unreadable)?;
            (self.filled, self.is_drained) = (self.filled + read, read == 0);
        }
        Ok(true)
    }

    pub fn block(&self) -> Block<'_> {
        let bytes = &self.buffer[..self.filled];
        let (text, after) = match simdutf8::compat::from_utf8(bytes) {
            Ok(text) => (text, if self.is_drained { After::End } else { After::More }),
            Err(error) => {
                let valid = simdutf8::basic::from_utf8(&bytes[..error.valid_up_to()]).unwrap_or_default();
                (valid, if error.error_len().is_none() && !self.is_drained { After::More } else { After::Garbage })
            }
        };
        // The decoder puts this in the place of what it can't decode.
        match Some(text).filter(|_| self.encoding != UTF_8).and_then(|text| text.find('\u{fffd}')) {
            Some(place) => Block { text: &text[..place], after: After::Garbage, stop: usize::MAX },
            None => Block { text, after, stop: usize::MAX },
        }
    }

    pub fn garbage(&self, line: u64) -> Error {
        let name = self.encoding.name();
        Error::refused(format!("line {line} is not {name} text; set `encoding`, to windows-1252 for example"))
    }

    /// Feeds the piece to `split`, which returns the bytes that its whole rows took, or `None` to stop. The result is
    /// what was read, in smaller pieces, and the line after them.
    pub fn pump(
        mut self,
        piece: Piece,
        mut split: impl FnMut(Block<'_>, &mut u64) -> Result<Option<usize>>,
    ) -> Result<(Vec<Piece>, u64)> {
        let (mut pieces, mut open, mut line) = (Vec::new(), piece, piece.line);
        while self.offset < piece.end {
            if !self.extend()? {
                let most = MAX_ROW_BYTES >> 20;
                return Err(Error::refused(format!(
                    "the row at line {line} is over {most} MB, or has a quote that is never closed"
                )));
            }
            let block = Block { stop: usize::try_from(piece.end - self.offset).unwrap_or(usize::MAX), ..self.block() };
            let Some(used) = split(block, &mut line)? else { break };
            if block.after == After::Garbage && used < block.stop {
                return Err(self.garbage(line + block.text[used..].matches('\n').count() as u64));
            }
            let is_over = block.after == After::End;
            self.buffer.copy_within(used..self.filled, 0);
            (self.filled, self.offset) = (self.filled - used, self.offset + used as u64);
            if is_over {
                break;
            }
            if self.is_plain && self.offset >= open.start + PIECE_BYTES && self.offset < piece.end {
                pieces.push(Piece { end: self.offset, ..open });
                (open.start, open.line) = (self.offset, line);
            }
        }
        pieces.push(Piece { end: self.offset, ..open });
        Ok((pieces, line))
    }
}
