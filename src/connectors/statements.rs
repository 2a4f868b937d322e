//! Cuts users' SQL into statements, and tells from their words what each does. The server stays the judge.

use std::ops::Range;

use sqlparser::dialect::Dialect;
use sqlparser::tokenizer::Token;

use super::user_sql::{Piece, pieces};
use crate::engine::Result;

pub struct Statement<'a> {
    /// All the SQL, which the pieces point into.
    sql: &'a str,
    pieces: Vec<Piece>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Query,
    ChangesRows,
    Begins,
    Commits,
    /// Any other way to begin or end a transaction.
    Control,
    /// It changes only what ends with the session.
    Session,
    /// No transaction can hold it.
    StandsAlone,
    /// It wants to exchange a file with its client.
    ClientFile,
    Other,
}

/// One column of a result.
pub struct Selection {
    /// Absent for `*`, and where the server makes one up.
    pub name: Option<String>,
    pub place: Range<usize>,
}

fn is_any(piece: Option<&Piece>, words: &[&str]) -> bool {
    piece.is_some_and(|piece| words.iter().any(|word| piece.is_word(word)))
}

/// Whether a semicolon after these pieces is inside the body of a routine or a trigger.
fn is_inside_block(pieces: &[Piece]) -> bool {
    let mut head = pieces.iter().take_while(|piece| piece.token != Token::LParen && !piece.is_word("TABLE"));
    let has_body = match pieces.first() {
        Some(first) if first.is_word("CREATE") => {
            head.any(|piece| is_any(Some(piece), &["TRIGGER", "PROCEDURE", "FUNCTION", "EVENT"]))
        }
        first => is_any(first, &["BEGIN"]) && is_any(pieces.get(1), &["NOT"]),
    };
    let change = |(index, piece): (usize, &Piece)| match index.checked_sub(1).map(|before| &pieces[before]) {
        Some(before) if before.token == Token::Period || before.is_word("END") && piece.is_word("CASE") => 0,
        _ if piece.is_word("END") => {
            -i32::from(!is_any(pieces.get(index + 1), &["IF", "LOOP", "WHILE", "REPEAT", "FOR"]))
        }
        _ => i32::from(is_any(Some(piece), &["BEGIN", "CASE"])),
    };
    has_body && pieces.iter().enumerate().map(change).sum::<i32>() > 0
}

pub fn split<'a>(lexer: &dyn Dialect, sql: &'a str) -> Result<Vec<Statement<'a>>> {
    let sql = sql.trim_start_matches('\u{feff}');
    let (mut statements, mut current) = (Vec::new(), Vec::new());
    for piece in pieces(lexer, sql)? {
        match piece.token == Token::SemiColon && piece.depth <= 0 && !is_inside_block(&current) {
            true => statements.push(Statement { sql, pieces: std::mem::take(&mut current) }),
            false => current.push(piece),
        }
    }
    statements.push(Statement { sql, pieces: current });
    statements.retain(|statement| !statement.pieces.is_empty());
    Ok(statements)
}

impl<'a> Statement<'a> {
    fn place(&self) -> Range<usize> {
        self.pieces.first().map_or(0, |first| first.start)..self.pieces.last().map_or(0, |last| last.end)
    }

    pub fn text(&self) -> &'a str {
        &self.sql[self.place()]
    }

    pub fn line(&self) -> usize {
        self.sql[..self.place().start].matches('\n').count() + 1
    }

    fn has(&self, word: &str) -> bool {
        self.pieces.iter().any(|piece| piece.depth == 0 && piece.is_word(word))
    }

    pub fn effect(&self) -> Effect {
        let first = self.pieces.iter().find(|piece| piece.token != Token::LParen);
        let (starts, then) =
            (|words: &[&str]| is_any(first, words), |words: &[&str]| is_any(self.pieces.get(1), words));
        let is_plain = self.pieces[1..].iter().all(|piece| is_any(Some(piece), &["TRANSACTION", "WORK", "IMMEDIATE"]));
        let writes = || self.pieces.iter().any(|piece| piece.is_word("INTO"));
        match () {
            () if self.pieces.iter().any(Piece::is_executable_comment) => Effect::Other,
            () if starts(&["SELECT", "WITH", "VALUES", "TABLE"]) && writes() => Effect::ChangesRows,
            () if starts(&["SELECT", "WITH", "VALUES", "TABLE", "SHOW", "EXPLAIN", "DESCRIBE"]) => Effect::Query,
            () if starts(&["INSERT", "UPDATE", "DELETE", "MERGE", "REPLACE"]) => Effect::ChangesRows,
            () if starts(&["BEGIN", "START"]) && is_plain => Effect::Begins,
            () if starts(&["COMMIT", "END"]) && is_plain => Effect::Commits,
            () if starts(&["BEGIN", "ROLLBACK"]) && (then(&["NOT"]) || self.has("TO")) => Effect::Other,
            () if starts(&["BEGIN", "COMMIT", "END", "ROLLBACK", "ABORT", "XA"]) => Effect::Control,
            () if starts(&["START", "PREPARE"]) && then(&["TRANSACTION"]) => Effect::Control,
            () if starts(&["SET"])
                && !self.text().to_lowercase().contains("autocommit")
                && !then(&["PASSWORD", "STATEMENT"]) =>
            {
                Effect::Session
            }
            () if starts(&["CREATE", "DROP"]) && then(&["TEMPORARY"]) => Effect::Session,
            () if starts(&["VACUUM"]) || !starts(&["REFRESH"]) && self.has("CONCURRENTLY") => Effect::StandsAlone,
            () if starts(&["CREATE", "DROP"]) && then(&["DATABASE", "TABLESPACE"]) => Effect::StandsAlone,
            () if starts(&["COPY"]) && (self.has("STDIN") || self.has("STDOUT")) => Effect::ClientFile,
            () if starts(&["LOAD"]) && self.has("LOCAL") => Effect::ClientFile,
            () => Effect::Other,
        }
    }

    /// The columns of its result. `None` where it has no result, and one without a name where they can't be told.
    pub fn selections(&self) -> Option<Vec<Selection>> {
        let after =
            |word| self.pieces.iter().position(|piece| piece.depth == 0 && piece.is_word(word)).map(|at| at + 1);
        let is_silent =
            is_any(self.pieces.first(), &["CREATE", "DROP", "ALTER", "TRUNCATE", "SET", "GRANT", "REVOKE", "DO"]);
        let start = match (self.effect(), after("RETURNING")) {
            (_, start @ Some(_)) => start,
            (Effect::Query, _) => after("SELECT"),
            (Effect::Other, _) if !is_silent => None,
            _ => return None,
        };
        let Some(start) = start else { return Some(vec![Selection { name: None, place: 0..0 }]) };
        const ENDINGS: [&str; 8] = ["FROM", "WHERE", "UNION", "EXCEPT", "INTERSECT", "GROUP", "ORDER", "LIMIT"];
        let list = &self.pieces[start..];
        let ends = |(at, piece): (usize, &Piece)| {
            piece.depth == 0 && is_any(Some(piece), &ENDINGS) && !is_any(list[..at].last(), &["DISTINCT"])
        };
        let list = &list[..list.iter().enumerate().position(ends).unwrap_or(list.len())];
        Some(list.split(|piece| piece.depth == 0 && piece.token == Token::Comma).filter_map(selection).collect())
    }
}

fn selection(item: &[Piece]) -> Option<Selection> {
    let (last, before) = item.split_last()?;
    let is_named = before.last().is_none_or(|before| match &before.token {
        Token::Period => item.iter().all(|piece| matches!(piece.token, Token::Word(_) | Token::Period)),
        Token::RParen | Token::SingleQuotedString(_) | Token::Number(..) => !last.is_word("END"),
        _ => before.is_word("AS"),
    });
    let name = if let Token::Word(word) = &last.token { Some(word.value.clone()).filter(|_| is_named) } else { None };
    Some(Selection { name, place: item[0].start..last.end })
}

#[cfg(test)]
mod tests {
    use sqlparser::dialect::{MySqlDialect, PostgreSqlDialect};

    use super::split;

    #[test]
    fn a_semicolon_in_a_body_ends_no_statement() {
        let trigger = "CREATE TRIGGER t AFTER INSERT ON a FOR EACH ROW BEGIN IF 1 THEN SET @a = CASE 1 WHEN 1 THEN 2 END; END IF; END";
        let sql = format!("select ';' -- ;\n;; {trigger}; create table event (begin int); select 2");
        let texts: Vec<_> = split(&MySqlDialect {}, &sql).unwrap().iter().map(|statement| statement.text()).collect();
        assert_eq!(texts, ["select ';'", trigger, "create table event (begin int)", "select 2"]);
    }

    #[test]
    fn columns_are_named_only_where_that_is_sure() {
        let sql = "with c as (select 1 as x) select a, t.b, max(c) top, d is distinct from e as \"F\", *, 1 + g, h::int from t";
        let selections = split(&PostgreSqlDialect {}, sql).unwrap()[0].selections().unwrap();
        let names: Vec<_> = selections.iter().map(|selection| selection.name.as_deref()).collect();
        assert_eq!(names, [Some("a"), Some("b"), Some("top"), Some("F"), None, None, None]);
    }
}
