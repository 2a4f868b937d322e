//! Puts variables into SQL as values. A string that holds one is written anew as a whole, so no value can end it.

use sqlparser::dialect::{Dialect, SQLiteDialect};
use sqlparser::tokenizer::{Token, Tokenizer};

use super::user_sql::{Piece, pieces};
use crate::engine::{Error, Result};
use crate::model::template::{self, Lookup, Reference};
use crate::model::value::{Value, WALL_TIME};

/// How one dialect writes what users' SQL needs.
pub struct Lexicon {
    pub lexer: &'static (dyn Dialect + Sync),
    pub name: fn(&str) -> String,
    pub text: fn(&str) -> String,
    /// These three get the value's text as a literal.
    pub date: fn(String) -> String,
    pub timestamp: fn(String) -> String,
    pub instant: fn(String) -> String,
    /// Follows the text of an instant, which is in UTC.
    pub utc: &'static str,
    /// Says why the server might not read the SQL as `lexer` does.
    pub doubt: fn(&str) -> Option<&'static str>,
}

pub fn standard_literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

const ONLY_VALUES: &str = "a variable is a value, so it must stand by itself or in a plain string, not in a name";

impl Lexicon {
    fn spell(&self, value: &Value, plain: String) -> String {
        match value {
            Value::Timestamp(time) => time.format(WALL_TIME).to_string(),
            Value::Instant(time) => format!("{}{}", time.format(WALL_TIME), self.utc),
            _ => plain,
        }
    }

    fn literal(&self, value: &Value) -> String {
        let Some(text) = value.text().map(|plain| self.spell(value, plain)) else { return "NULL".into() };
        match value {
            // After another minus, its own would start a comment.
            Value::Number(_) if text.starts_with('-') => format!("({text})"),
            Value::Null | Value::Boolean(_) | Value::Number(_) => text,
            Value::Text(_) | Value::Json(_) => (self.text)(&text),
            Value::Date(_) => (self.date)((self.text)(&text)),
            Value::Timestamp(_) => (self.timestamp)((self.text)(&text)),
            Value::Instant(_) => (self.instant)((self.text)(&text)),
        }
    }

    /// A variable in a comment is left as it is.
    pub fn fill(&self, sql: &str, lookup: Lookup<'_>) -> Result<String> {
        let references = template::references(sql).map_err(Error::refused)?;
        if references.is_empty() {
            return Ok(sql.to_owned());
        }
        (self.doubt)(sql).map_or(Ok(()), |doubt| Err(Error::refused(doubt)))?;
        // Each becomes a word of its own length, so that the tokens have their places in the real text.
        let mut masked = sql.to_owned();
        references.iter().for_each(|found| masked.replace_range(found.place.clone(), &"v".repeat(found.place.len())));

        let (pieces, mut filled, mut done) = (pieces(self.lexer, &masked)?, String::new(), 0);
        for (index, piece) in pieces.iter().enumerate() {
            let next = references.get(references.partition_point(|found| found.place.end <= piece.start));
            let Some(Reference { name, place }) = next.filter(|found| found.place.start < piece.end) else { continue };
            filled.push_str(&sql[done..piece.start]);
            done = piece.end;
            filled.push_str(&match *place == (piece.start..piece.end) {
                true => self.literal(&lookup(name).map_err(Error::refused)?),
                false => self.fill_string(&sql[piece.start..piece.end], &pieces[..index], lookup)?,
            });
        }
        match filled.contains('\0') {
            true => Err(Error::refused("a variable holds U+0000, which SQL can't carry")),
            false => Ok(filled + &sql[done..]),
        }
    }

    fn fill_string(&self, quoted: &str, before: &[Piece], lookup: Lookup<'_>) -> Result<String> {
        let is_code = before.last().is_some_and(|word| ["DO", "AS", "plpgsql"].iter().any(|own| word.is_word(own)));
        let content = match Tokenizer::new(self.lexer, quoted).tokenize().unwrap_or_default().as_slice() {
            [Token::DollarQuotedString(body)] if is_code => {
                let (tag, code) =
                    (format!("${}$", body.tag.as_deref().unwrap_or_default()), self.fill(&body.value, lookup)?);
                return match format!("{code}{tag}").find(&tag) == Some(code.len()) {
                    true => Ok(format!("{tag}{code}{tag}")),
                    false => {
                        Err(Error::refused(format!("a variable holds {tag}, which would end the block around it")))
                    }
                };
            }
            _ if is_code => return Err(Error::refused(ONLY_VALUES)),
            [Token::DollarQuotedString(body)] => body.value.clone(),
            [
                Token::SingleQuotedString(text)
                | Token::DoubleQuotedString(text)
                | Token::EscapedStringLiteral(text)
                | Token::NationalStringLiteral(text),
            ] => text.clone(),
            _ => return Err(Error::refused(ONLY_VALUES)),
        };
        let filled =
            template::fill(&content, lookup, |value, plain| self.spell(value, plain)).map_err(Error::refused)?;
        Ok((self.text)(&filled))
    }

    /// Writes each `[name]` with the dialect's own quotes.
    pub fn requote(&self, sql: &str) -> Result<String> {
        let (mut requoted, mut done) = (String::new(), 0);
        let pieces = pieces(&SQLiteDialect {}, sql)?;
        for piece in
            pieces.iter().filter(|piece| matches!(&piece.token, Token::Word(word) if word.quote_style == Some('[')))
        {
            requoted.push_str(&sql[done..piece.start]);
            requoted.push_str(&(self.name)(&sql[piece.start + 1..piece.end - 1].replace("]]", "]")));
            done = piece.end;
        }
        Ok(requoted + &sql[done..])
    }
}
