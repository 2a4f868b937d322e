//! An entry of `tables` that is written as `REPLICATE [Table]`, perhaps with a query after it.

use super::replicate::TableChoice;
use super::table_name::TableName;

const FORM: &str = "a statement looks like `REPLICATE [Orders]` or `REPLICATE [Audit] SELECT …`; \
    give a table whose name starts with that word as {\"name\": …}";

fn after_word<'a>(text: &'a str, word: &str) -> Option<&'a str> {
    let (first, rest) = text.trim_start().split_at_checked(word.len())?;
    let is_whole = rest.starts_with(|c: char| c.is_whitespace() || c == '[' || (word == "SELECT" && "*('".contains(c)));
    (first.eq_ignore_ascii_case(word) && is_whole).then(|| rest.trim_start())
}

/// `None` for text that is a table's name.
pub fn parse(text: &str) -> Option<Result<TableChoice, &'static str>> {
    let mut text = text.trim_start();
    while let Some((_, rest)) = text.strip_prefix("--").and_then(|comment| comment.split_once('\n')) {
        text = rest.trim_start();
    }
    after_word(text, "REPLICATE").map(|rest| choice(rest).ok_or(FORM))
}

fn choice(text: &str) -> Option<TableChoice> {
    let (first, rest) = name_part(text)?;
    let (table, rest) = match rest.strip_prefix('.') {
        Some(rest) => name_part(rest).map(|(name, rest)| (TableName::new(Some(&first), &name), rest))?,
        None => (TableName::new(None, &first), rest),
    };
    let table = Some(table.to_string());
    match rest.trim() {
        "" | ";" => Some(TableChoice { name: table, ..TableChoice::default() }),
        query => after_word(query, "SELECT").or(after_word(query, "WITH")).map(|_| TableChoice {
            query: Some(query.to_owned()),
            into: table,
            bracketed: true,
            ..TableChoice::default()
        }),
    }
}

/// A name in brackets, in double quotes or bare, and what follows it.
fn name_part(text: &str) -> Option<(String, &str)> {
    let closing = match text.chars().next()? {
        '[' => ']',
        '"' => '"',
        _ => {
            let (name, rest) =
                text.split_at(text.find(|c: char| c.is_whitespace() || ".;".contains(c)).unwrap_or(text.len()));
            return (!name.is_empty()).then(|| (name.to_owned(), rest));
        }
    };
    let (mut name, mut rest) = (String::new(), &text[1..]);
    loop {
        let (inside, after) = rest.split_once(closing)?;
        name.push_str(inside);
        let Some(more) = after.strip_prefix(closing) else { return (!name.is_empty()).then_some((name, after)) };
        name.push(closing);
        rest = more;
    }
}
