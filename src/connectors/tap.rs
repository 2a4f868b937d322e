//! Lets a job hear the statements that are sent for it, without their values.

use std::sync::Arc;

use sqlparser::dialect::Dialect;
use sqlparser::tokenizer::Token;

use super::user_sql::pieces;

/// A longer statement carries rows, and only its start is shown.
const MAX_READ_BYTES: usize = 64 << 10;

type Listener = Arc<dyn Fn(&str) + Send + Sync>;

#[derive(Clone, Default)]
pub struct Tap(Option<Listener>);

impl Tap {
    pub fn new(listener: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(listener)))
    }

    pub(super) fn is_on(&self) -> bool {
        self.0.is_some()
    }

    pub(super) fn hear(&self, lexer: &dyn Dialect, sql: &[u8]) {
        if let Some(listener) = &self.0 {
            listener(&without_values(lexer, &String::from_utf8_lossy(sql)));
        }
    }
}

fn without_values(lexer: &dyn Dialect, sql: &str) -> String {
    let Some(Ok(pieces)) = (sql.len() <= MAX_READ_BYTES).then(|| pieces(lexer, sql)) else {
        return format!("{}…", sql.split(['\'', '(', '$']).next().unwrap_or_default());
    };
    let (mut shown, mut done) = (String::new(), 0);
    for piece in pieces {
        let text = &sql[piece.start..piece.end];
        let is_name = matches!(piece.token, Token::Word(_)) && !piece.is_word("TRUE") && !piece.is_word("FALSE");
        let is_sign = text.len() <= 3 && text.chars().all(|c| c.is_ascii_punctuation() && !"'\"".contains(c));
        shown.push_str(if piece.start > done && done > 0 { " " } else { "" });
        shown.push_str(if is_name || is_sign { text } else { "?" });
        done = piece.end;
    }
    shown
}
