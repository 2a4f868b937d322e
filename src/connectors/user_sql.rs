//! Looks at the tokens of SQL that others wrote. The server stays the judge of its meaning.

use sqlparser::dialect::Dialect;
use sqlparser::tokenizer::{Token, Tokenizer};

use crate::engine::{Error, Result};

/// A token that is neither space nor comment, with its place in the text.
pub struct Piece {
    pub token: Token,
    pub start: usize,
    pub end: usize,
    /// How many brackets are open around it.
    pub depth: i32,
}

const EXECUTABLE_COMMENT: Token = Token::Char('!');

impl Piece {
    /// MySQL runs what is in `/*! … */`, so that is one piece.
    pub fn is_executable_comment(&self) -> bool {
        self.token == EXECUTABLE_COMMENT
    }

    pub fn is_word(&self, word: &str) -> bool {
        matches!(&self.token, Token::Word(found) if found.quote_style.is_none() && found.value.eq_ignore_ascii_case(word))
    }
}

pub fn pieces(dialect: &dyn Dialect, sql: &str) -> Result<Vec<Piece>> {
    // The tokenizer would open such comments up, and lose their places.
    let closed = dialect.supports_multiline_comment_hints().then(|| sql.replace("/*!", "/*#"));
    let tokens =
        Tokenizer::new(dialect, closed.as_deref().unwrap_or(sql)).with_unescape(false).tokenize_with_location();
    let tokens = tokens.map_err(|error| Error::refused(format!("the SQL can't be read: {error}")))?;
    let (mut characters, mut place) = (sql.char_indices().peekable(), (1, 1));
    let (mut pieces, mut start, mut depth) = (Vec::new(), 0, 0);
    for token in tokens {
        // The tokenizer counts lines and characters, and slicing needs bytes.
        while place < (token.span.end.line, token.span.end.column) {
            let Some((_, character)) = characters.next() else { break };
            place = if character == '\n' { (place.0 + 1, 1) } else { (place.0, place.1 + 1) };
        }
        let end = characters.peek().map_or(sql.len(), |(offset, _)| *offset);
        depth -= i32::from(token.token == Token::RParen);
        let opens = token.token == Token::LParen;
        if closed.is_some() && ["/*!", "/*M!"].iter().any(|opening| sql[start..end].starts_with(opening)) {
            pieces.push(Piece { token: EXECUTABLE_COMMENT, start, end, depth });
        } else if !matches!(token.token, Token::Whitespace(_)) {
            pieces.push(Piece { token: token.token, start, end, depth });
        }
        depth += i32::from(opens);
        start = end;
    }
    Ok(pieces)
}

/// A query or condition that can stand between brackets: without a closing semicolon, and unable to reach outside.
pub fn fragment<'a>(dialect: &dyn Dialect, sql: &'a str) -> Result<&'a str> {
    let sql = sql.trim_start_matches('\u{feff}');
    let mut pieces = pieces(dialect, sql)?;
    while pieces.pop_if(|piece| piece.token == Token::SemiColon).is_some() {}
    if pieces.iter().any(|piece| piece.token == Token::SemiColon) {
        return Err(Error::refused("the SQL must be one statement"));
    }
    let last = pieces.last().ok_or_else(|| Error::refused("the SQL is empty"))?;
    if last.depth != 0 || last.token == Token::LParen || pieces.iter().any(|piece| piece.depth < 0) {
        return Err(Error::refused("the brackets in the SQL do not pair up"));
    }
    Ok(&sql[..last.end])
}

/// Whether the query gives only some of the rows that it finds.
pub fn is_limited(dialect: &dyn Dialect, query: &str) -> Result<bool> {
    let pieces = pieces(dialect, query)?;
    let follows = |pair: &[Piece], word| pair[0].is_word(word) && !matches!(pair[1].token, Token::Comma | Token::Eq);
    let limits = |pair: &[Piece]| pair[0].depth == 0 && (follows(pair, "LIMIT") || follows(pair, "FETCH"));
    let skips =
        |pair: &[Piece]| pair[0].depth == 0 && pair[0].is_word("OFFSET") && matches!(pair[1].token, Token::Number(..));
    Ok(pieces.windows(2).any(|pair| limits(pair) || skips(pair)))
}

#[cfg(test)]
mod tests {
    use sqlparser::dialect::PostgreSqlDialect;

    #[test]
    fn a_fragment_loses_its_ending_and_stays_inside_its_brackets() {
        let cases = [
            ("select 'é;--'\r\n; -- done", Some("select 'é;--'")),
            ("select $$)$$, \"a;b\" /* ; */ ;;", Some("select $$)$$, \"a;b\"")),
            ("(a) or (b)", Some("(a) or (b)")),
            ("a) or (b", None),
            ("(a", None),
            ("select 1; select 2", None),
            ("select 'open", None),
            ("-- nothing", None),
        ];
        for (sql, expected) in cases {
            assert_eq!(super::fragment(&PostgreSqlDialect {}, sql).ok(), expected, "{sql}");
        }
    }
}
