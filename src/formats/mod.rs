//! Turns files into batches and batches into files. All of it blocks, and none of it knows where a file is kept.

mod blob;
mod columns;
mod csv;
mod dates;
mod field;
mod header;
mod input;
mod json;
mod numbers;
mod output;
pub mod parquet;
mod profile;
mod survey;
mod text_encoder;
mod values;
mod verdict;
mod workbook;
mod write;

pub use self::blob::{Blob, DiskFile, Stop, unreadable};
pub use self::columns::{Mapping, Settled, settle, within};
pub use self::header::EMPTY;
pub use self::output::{Output, read_blocking};
pub use self::survey::{Piece, Survey};
pub use self::text_encoder::{JsonRows, disarm};
pub use self::workbook::sheets;
pub use self::write::{Assembler, Chunk, Encoder, Style};
