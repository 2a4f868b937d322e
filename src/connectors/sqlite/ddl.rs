//! Picks out of stored `CREATE` statements what no pragma reports.

use sqlparser::tokenizer::Token;

use super::SQL;
use crate::connectors::user_sql::{Piece, pieces};
use crate::model::table::Constraint;

#[derive(Default)]
pub struct TableText {
    pub checks: Vec<Constraint>,
    /// The `AS (…)` of generated columns, by the column's position.
    pub formulas: Vec<(usize, String)>,
    /// For each foreign key in the order written, whether it is initially deferred.
    pub deferred_keys: Vec<bool>,
}

/// `None` if the text can't be read.
pub fn table(sql: &str) -> Option<TableText> {
    let pieces = pieces(SQL.lexer, sql).ok()?;
    let (mut text, mut position) = (TableText::default(), 0);
    for (index, piece) in pieces.iter().enumerate().filter(|(_, piece)| piece.depth == 1) {
        let clause = || bracketed(&pieces[index + 1..]).map(|end| sql[piece.start..end].to_owned());
        if piece.token == Token::Comma {
            position += 1;
        } else if piece.is_word("CHECK") {
            text.checks.push(Constraint { name: None, definition: clause()?, indexed: false });
        } else if piece.is_word("AS") {
            text.formulas.push((position, clause()?));
        } else if piece.is_word("REFERENCES") {
            text.deferred_keys.push(false);
        } else if piece.is_word("DEFERRED")
            && let Some(deferred) = text.deferred_keys.last_mut()
        {
            *deferred = pieces[index - 1].is_word("INITIALLY") && !pieces[index.saturating_sub(3)].is_word("NOT");
        }
    }
    Some(text)
}

/// Where the bracket that opens with the first piece closes.
fn bracketed(pieces: &[Piece]) -> Option<usize> {
    let open = pieces.first().filter(|piece| piece.token == Token::LParen)?;
    pieces[1..].iter().find(|piece| piece.depth == open.depth).map(|close| close.end)
}

/// What follows the table's name in a `CREATE INDEX`.
pub fn index_keys(sql: &str) -> Option<String> {
    let pieces = pieces(SQL.lexer, sql).ok()?;
    let open = pieces.iter().find(|piece| piece.token == Token::LParen)?;
    Some(sql[open.start..pieces.last()?.end].to_owned())
}

/// A default as it can be written after `DEFAULT`. The pragma leaves out the brackets of an expression.
pub fn default_clause(sql: &str) -> String {
    if pieces(SQL.lexer, sql).is_ok_and(|pieces| pieces.len() == 1) { sql.to_owned() } else { format!("({sql}\n)") }
}

/// The SQL without `table.` before its columns, so that it still holds under another name.
pub fn unqualified(sql: &str, table: &str) -> String {
    let mut bare = sql.to_owned();
    for pair in pieces(SQL.lexer, sql).unwrap_or_default().windows(2).rev() {
        if matches!((&pair[0].token, &pair[1].token), (Token::Word(word), Token::Period) if word.value.eq_ignore_ascii_case(table))
        {
            bare.replace_range(pair[0].start..pair[1].end, "");
        }
    }
    bare
}

pub fn is_compound(sql: &str) -> bool {
    pieces(SQL.lexer, sql).is_ok_and(|pieces| pieces.iter().any(|piece| piece.is_word("UNION")))
}
