//! The few commands that Acequia sends, on the packet types of `mysql_common`.

use bytes::Buf;
use mysql_common::constants::{CapabilityFlags, Command, StatusFlags};
use mysql_common::io::ParseBuf;
use mysql_common::packets::{Column, CommonOkPacket, ErrPacket, OkPacketDeserializer, StmtPacket};
use mysql_common::proto::MyDeserialize;

use super::SQL;
use super::connect::{LONG_WAITS, Target};
use super::error::refusal;
use super::wire::Wire;
use crate::connectors::retry::Contention;
use crate::connectors::{Tap, pool};
use crate::engine::{Error, ErrorKind, Result};

pub type Lender = pool::Lender<Target>;
pub type Conn = pool::Conn<Target>;

const OK: u8 = 0x00;
const NULL_OR_FILE_REQUEST: u8 = 0xfb;
const END: u8 = 0xfe;
const ERROR: u8 = 0xff;
/// Well below any server's `max_allowed_packet`.
const FILE_PACKET_BYTES: usize = 512 << 10;

pub struct Session {
    pub wire: Wire,
    /// The server's number for it.
    pub id: u32,
    pub encrypted: bool,
    pub tap: Tap,
}

#[derive(Default)]
pub struct Answer {
    /// NULL is empty.
    pub rows: Vec<Vec<Vec<u8>>>,
    /// The rows that matched, whether or not they changed.
    pub affected: u64,
    pub warnings: u16,
    pub status: StatusFlags,
}

/// The cells of a row that came as text, with `None` for NULL.
pub type Cells = Vec<Option<Vec<u8>>>;

/// The last result of a statement, with only its first row.
pub struct Glimpse {
    pub result: Option<(Vec<Column>, Option<Cells>)>,
    pub rows: u64,
}

pub struct Statement {
    id: u32,
    pub columns: Vec<Column>,
    pub parameters: u16,
}

#[cold]
pub fn malformed() -> Error {
    Error::new(ErrorKind::Network, "the server did not answer as MySQL does")
}

pub fn parse<'a, T: MyDeserialize<'a>>(packet: &'a [u8], context: T::Ctx) -> Result<T> {
    ParseBuf(packet).parse(context).map_err(|_| malformed())
}

/// Passes on any packet but an error.
#[inline]
pub fn checked(packet: &[u8]) -> Result<&[u8]> {
    if packet.first() != Some(&ERROR) {
        return Ok(packet);
    }
    match parse(packet, CapabilityFlags::CLIENT_PROTOCOL_41).or_else(|_| parse(packet, CapabilityFlags::empty()))? {
        ErrPacket::Error(error) => Err(refusal(error.error_code(), &error.message_str())),
        ErrPacket::Progress(_) => Err(malformed()),
    }
}

/// A row can start with the same byte, but is then much longer.
#[inline]
pub fn is_end(packet: &[u8]) -> bool {
    packet.first() == Some(&END) && packet.len() < 9
}

fn done(packet: &[u8]) -> Result<Answer> {
    let ok =
        parse::<OkPacketDeserializer<'_, CommonOkPacket>>(packet, CapabilityFlags::CLIENT_PROTOCOL_41)?.into_inner();
    Ok(Answer { rows: Vec::new(), affected: ok.affected_rows(), warnings: ok.warnings(), status: ok.status_flags() })
}

fn cells(packet: &[u8], width: usize) -> Result<Cells> {
    let mut rest = ParseBuf(packet);
    let cell = |_| match rest.0 {
        [NULL_OR_FILE_REQUEST, ..] => rest.checked_eat(1).map(|_| None),
        _ => rest.checked_eat_lenenc_str().map(|bytes| Some(bytes.to_vec())),
    };
    (0..width).map(cell).collect::<Option<_>>().ok_or_else(malformed)
}

impl Session {
    async fn command(&mut self, command: Command, argument: &[u8]) -> Result<()> {
        if matches!(command, Command::COM_QUERY | Command::COM_STMT_PREPARE) {
            self.tap.hear(SQL.lexer, argument);
        }
        self.wire.sequence = 0;
        self.wire.send([command as u8].as_slice().chain(argument)).await
    }

    async fn receive(&mut self) -> Result<&[u8]> {
        checked(self.wire.receive().await?)
    }

    async fn columns(&mut self) -> Result<Vec<Column>> {
        let mut columns = Vec::new();
        while let Some(packet) = Some(self.receive().await?).filter(|packet| !is_end(packet)) {
            columns.push(parse(packet, ())?);
        }
        Ok(columns)
    }

    /// Runs one statement. A server that asks for a file here is refused.
    pub async fn run(&mut self, sql: &(impl AsRef<[u8]> + Sync + ?Sized)) -> Result<Answer> {
        self.command(Command::COM_QUERY, sql.as_ref()).await?;
        match self.receive().await? {
            packet @ [OK, ..] => return done(packet),
            [NULL_OR_FILE_REQUEST, ..] => return Err(malformed()),
            _ => {}
        }
        let (width, mut answer) = (self.columns().await?.len(), Answer::default());
        while let Some(packet) = Some(self.receive().await?).filter(|packet| !is_end(packet)) {
            answer.rows.push(cells(packet, width)?.into_iter().map(Option::unwrap_or_default).collect());
        }
        Ok(answer)
    }

    /// Runs one statement, which may give many rows or, as a `CALL` does, several results.
    pub async fn glimpse(&mut self, sql: &str) -> Result<Glimpse> {
        self.command(Command::COM_QUERY, sql.as_bytes()).await?;
        let (mut glimpse, mut has_more) = (Glimpse { result: None, rows: 0 }, true);
        while has_more {
            match self.receive().await? {
                packet @ [OK, ..] => {
                    let answer = done(packet)?;
                    (glimpse.rows, has_more) = (
                        glimpse.rows + answer.affected,
                        answer.status.contains(StatusFlags::SERVER_MORE_RESULTS_EXISTS),
                    );
                    continue;
                }
                [NULL_OR_FILE_REQUEST, ..] => return Err(malformed()),
                _ => {}
            }
            let (columns, mut first) = (self.columns().await?, None);
            has_more = loop {
                match self.receive().await? {
                    end @ &[_, _, _, low, high, ..] if is_end(end) => {
                        break u16::from_le_bytes([low, high]) & StatusFlags::SERVER_MORE_RESULTS_EXISTS.bits() != 0;
                    }
                    row if first.is_none() => first = Some(cells(row, columns.len())?),
                    _ => {}
                }
                glimpse.rows += 1;
            };
            glimpse.result = Some((columns, first));
        }
        Ok(glimpse)
    }

    /// The first `N` columns of each row.
    pub async fn rows<const N: usize>(&mut self, sql: &str) -> Result<Vec<[String; N]>> {
        let text = |row: &Vec<Vec<u8>>, index: usize| {
            String::from_utf8_lossy(row.get(index).map_or(&[][..], Vec::as_slice)).into_owned()
        };
        Ok(self.run(sql).await?.rows.iter().map(|row| std::array::from_fn(|index| text(row, index))).collect())
    }

    /// Runs DDL on a table that is in use. While it waits for its lock, new readers queue behind it, so each wait is short.
    pub async fn run_exclusive(&mut self, sql: &str) -> Result<()> {
        self.run("SET lock_wait_timeout = 1").await?;
        let mut contention = Contention::new();
        while let Err(error) = self.run(sql).await {
            contention.wait_or_give_up(error).await?;
        }
        self.run(&format!("SET {LONG_WAITS}")).await.map(drop)
    }

    pub async fn finds(&mut self, sql: &str) -> Result<bool> {
        Ok(!self.run(&format!("{sql} LIMIT 1")).await?.rows.is_empty())
    }

    /// Answers a `LOAD DATA LOCAL` with these bytes, whatever file the server names.
    pub async fn load(&mut self, sql: &str, content: &[u8]) -> Result<Answer> {
        self.command(Command::COM_QUERY, sql.as_bytes()).await?;
        if self.receive().await?.first() != Some(&NULL_OR_FILE_REQUEST) {
            return Err(malformed());
        }
        for part in content.chunks(FILE_PACKET_BYTES).chain([&[][..]]) {
            self.wire.send(part).await?;
        }
        done(self.receive().await?)
    }

    pub async fn prepare(&mut self, sql: &str) -> Result<Statement> {
        self.command(Command::COM_STMT_PREPARE, sql.as_bytes()).await?;
        let prepared: StmtPacket = parse(self.receive().await?, ())?;
        if prepared.num_params() > 0 {
            self.columns().await?;
        }
        let columns = if prepared.num_columns() > 0 { self.columns().await? } else { Vec::new() };
        Ok(Statement { id: prepared.statement_id(), columns, parameters: prepared.num_params() })
    }

    /// Starts a statement that gives rows, which then come from `wire`. Returns their columns.
    pub async fn execute(&mut self, statement: &Statement) -> Result<Vec<Column>> {
        const NO_CURSOR_ONCE: [u8; 5] = [0, 1, 0, 0, 0];
        self.command(Command::COM_STMT_EXECUTE, &[&statement.id.to_le_bytes()[..], &NO_CURSOR_ONCE].concat()).await?;
        if self.receive().await?.first() == Some(&OK) {
            return Err(malformed());
        }
        self.columns().await
    }

    pub async fn close(&mut self, statement: &Statement) -> Result<()> {
        self.command(Command::COM_STMT_CLOSE, &statement.id.to_le_bytes()).await
    }

    /// Has the server check a statement and its privileges without running it.
    pub async fn describe(&mut self, sql: &str) -> Result<Statement> {
        let statement = self.prepare(sql).await?;
        self.close(&statement).await.map(|()| statement)
    }
}

impl Drop for Session {
    /// A server counts a session that just vanishes as aborted, and logs it.
    fn drop(&mut self) {
        futures_util::FutureExt::now_or_never(self.command(Command::COM_QUIT, &[]));
    }
}

impl Lender {
    pub async fn run(&self, sql: &str) -> Result<()> {
        self.rows::<0>(sql).await.map(drop)
    }

    pub async fn rows<const N: usize>(&self, sql: &str) -> Result<Vec<[String; N]>> {
        let mut conn = self.get().await?;
        let rows = conn.rows(sql).await?;
        conn.release();
        Ok(rows)
    }
}
