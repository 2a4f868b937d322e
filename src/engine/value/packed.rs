//! Cells kept for later, as bytes or as text.

use super::{Cell, write_float};

/// Adds a cell to those in `out`.
pub fn pack(cell: Cell<'_>, out: &mut Vec<u8>) {
    let (tag, content): (u8, &[u8]) = match cell {
        Cell::Null => (b'n', b""),
        Cell::Bool(value) => (b'?', &[value.into()]),
        Cell::Int(value) => (b'i', &value.to_le_bytes()),
        Cell::Float(value) => (b'f', &value.to_le_bytes()),
        Cell::Text(text) => (b't', text.as_bytes()),
        Cell::RawText(bytes) => (b't', bytes),
        Cell::Bytes(bytes) => (b'b', bytes),
    };
    out.push(tag);
    out.extend_from_slice(&(content.len() as u32).to_le_bytes());
    out.extend_from_slice(content);
}

/// Text that is not UTF-8 comes back as `RawText`.
pub fn unpack(mut packed: &[u8]) -> impl Iterator<Item = Cell<'_>> {
    std::iter::from_fn(move || {
        let ([tag, length @ ..], rest) = packed.split_first_chunk::<5>()?;
        let content;
        (content, packed) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        Some(match tag {
            b'?' => Cell::Bool(content == [1]),
            b'i' => Cell::Int(i64::from_le_bytes(content.try_into().ok()?)),
            b'f' => Cell::Float(f64::from_le_bytes(content.try_into().ok()?)),
            b't' => str::from_utf8(content).map_or(Cell::RawText(content), Cell::Text),
            b'b' => Cell::Bytes(content),
            _ => Cell::Null,
        })
    })
}

/// The value for people to read. `None` for NULL.
pub fn show(cell: Cell<'_>) -> Option<String> {
    Some(match cell {
        Cell::Null => return None,
        Cell::Bool(value) => value.to_string(),
        Cell::Int(value) => value.to_string(),
        Cell::Float(value) => {
            let mut text = String::new();
            write_float(&mut text, value, false);
            text
        }
        Cell::Text(text) => text.to_owned(),
        Cell::RawText(bytes) if let Ok(text) = str::from_utf8(bytes) => text.to_owned(),
        Cell::RawText(bytes) | Cell::Bytes(bytes) => format!("\\x{}", hex::encode(bytes)),
    })
}
