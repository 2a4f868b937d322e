//! Reads `SHOW CREATE TABLE`, which any login with a privilege on the table may see. `information_schema` hides
//! foreign keys from some of those, and words defaults differently on MySQL and MariaDB.

use super::SQL;
use super::types::{self, Declared, UTC_COMMENT};
use crate::engine::value::decimal::Decimal;
use crate::model::table::{
    AutoId, Column, ColumnDefault, Constraint, Deferral, ForeignKey, Generated, Index, IndexColumn, KeyAction,
    PortableDefault, Table, TableKind,
};
use crate::model::table_name::TableName;
use crate::model::types::LogicalType;

/// Splits at spaces and commas outside quotes and brackets. Each comma is a word.
pub fn words(text: &str) -> Vec<&str> {
    let (mut words, mut start, mut depth, mut quote, mut escaped) = (Vec::new(), 0, 0_u32, None, false);
    for (at, character) in text.char_indices().chain([(text.len(), ' ')]) {
        match (quote, character) {
            _ if std::mem::take(&mut escaped) => {}
            (Some('\''), '\\') => escaped = true,
            (Some(open), _) => quote = quote.filter(|_| character != open),
            (None, '\'' | '`') => quote = Some(character),
            (None, '(') => depth += 1,
            (None, ')') => depth = depth.saturating_sub(1),
            (None, ' ' | '\n' | ',') if depth == 0 => {
                words.extend(
                    [&text[start..at], if character == ',' { "," } else { "" }]
                        .into_iter()
                        .filter(|word| !word.is_empty()),
                );
                start = at + 1;
            }
            _ => {}
        }
    }
    words
}

/// The text of a word that is one string or one quoted name.
pub fn unquoted(word: &str) -> Option<String> {
    if let Some(name) = word.strip_prefix('`').and_then(|rest| rest.strip_suffix('`')) {
        return Some(name.replace("``", "`"));
    }
    let mut characters = word.strip_prefix('\'')?.strip_suffix('\'')?.chars();
    let mut text = String::new();
    while let Some(character) = characters.next() {
        text.push(match (character, matches!(character, '\\' | '\'').then(|| characters.next()).flatten()) {
            ('\\', Some('n')) => '\n',
            ('\\', Some('r')) => '\r',
            ('\\', Some('0')) => '\0',
            ('\\', Some('Z')) => '\u{1a}',
            (_, second) => second.unwrap_or(character),
        });
    }
    Some(text)
}

fn inside(group: &str) -> Vec<&str> {
    group.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')).map(words).unwrap_or_default()
}

fn names(group: &str) -> Vec<String> {
    inside(group).into_iter().filter_map(unquoted).collect()
}

/// The word that follows these.
fn after<'a>(words: &[&'a str], phrase: &[&str]) -> Option<&'a str> {
    words.windows(phrase.len() + 1).find(|window| window.starts_with(phrase)).map(|window| window[phrase.len()])
}

/// `None` if the text is not of the form expected.
pub fn table(name: &TableName, create: &str) -> Option<Table> {
    let outer = words(create);
    let place = outer.iter().position(|word| word.starts_with('('))?;
    let options = &outer[place + 1..];
    let option = |key: &str| options.iter().find_map(|word| word.strip_prefix(key));
    let collation = option("COLLATE=").map(str::to_owned).or_else(|| option("CHARSET=").map(usual_collation));

    let mut table = Table::new(name.clone(), TableKind::Table, Vec::new());
    table.options.extend(option("ENGINE=").map(str::to_owned));
    table.uncopied.extend(options.contains(&"PARTITION").then(|| "the partitioning".to_owned()));
    for definition in inside(outer[place]).split(|word| *word == ",") {
        match definition {
            [name, ..] if name.starts_with('`') => add_column(&mut table, definition, collation.as_deref())?,
            ["CONSTRAINT", name, "FOREIGN", "KEY", columns, "REFERENCES", parent, rest @ ..] => {
                table.foreign_keys.push(foreign_key(&table.name, unquoted(name)?, columns, parent, rest)?);
            }
            ["CONSTRAINT", name, "CHECK", rest @ ..] => add_check(&mut table, unquoted(name), &rest.join(" ")),
            _ if definition.contains(&"KEY") => add_index(&mut table, definition)?,
            _ => table.uncopied.push(definition.join(" ")),
        }
    }
    table.uncopied.extend(options.contains(&"VERSIONING").then(|| "the system versioning and its history".to_owned()));
    // A formula sees a `TIMESTAMP` in the zone of whichever session writes the row.
    let zoned: Vec<_> = table
        .columns
        .iter()
        .filter(|column| Declared::of(column).name == "timestamp")
        .map(|column| SQL.name(&column.name))
        .collect();
    for generated in table.columns.iter_mut().filter_map(|column| column.generated.as_mut()) {
        generated.portable &= !zoned.iter().any(|name| generated.clause.contains(name));
    }
    let highest = option("AUTO_INCREMENT=").and_then(|next| next.parse::<i64>().ok()).map_or(0, |next| next - 1);
    table.columns.iter_mut().filter_map(|column| column.auto_id.as_mut()).for_each(|auto_id| auto_id.highest = highest);
    Some(table)
}

/// The words of a column's definition, with the name and the type taken off.
pub fn column_attributes<'a>(create: &'a str, name: &str) -> Option<Vec<&'a str>> {
    let definitions = inside(words(create).into_iter().find(|word| word.starts_with('('))?);
    let is_wanted = |definition: &&[&str]| definition.first().and_then(|word| unquoted(word)).as_deref() == Some(name);
    let attributes = definitions.split(|word| *word == ",").find(is_wanted)?.iter().skip(2).copied();
    Some(attributes.skip_while(|word| is_sign(word)).collect())
}

fn is_sign(word: &str) -> bool {
    matches!(word, "unsigned" | "zerofill")
}

/// Older servers leave out a character set's default collation.
fn usual_collation(charset: &str) -> String {
    format!("{charset}_{}", if charset == "latin1" { "swedish_ci" } else { "general_ci" })
}

fn add_column(table: &mut Table, definition: &[&str], table_collation: Option<&str>) -> Option<()> {
    let (name, rest) = definition.split_first()?;
    let type_words = 1 + rest.iter().skip(1).take_while(|word| is_sign(word)).count();
    let (declared, rest) = rest.split_at_checked(type_words)?;
    let mut column = types::column(&unquoted(name)?, &declared.join(" "));
    if matches!(column.logical, LogicalType::Text { .. }) {
        let own = after(rest, &["COLLATE"])
            .map(str::to_owned)
            .or_else(|| after(rest, &["CHARACTER", "SET"]).map(usual_collation));
        let is_exact = |collation: &String| matches!(collation.as_str(), "utf8mb4_nopad_bin" | "utf8mb4_0900_bin");
        column.collation = own.or(table_collation.map(str::to_owned)).filter(|collation| !is_exact(collation));
    }
    if let LogicalType::Timestamp { fraction } = column.logical
        && after(rest, &["COMMENT"]).and_then(unquoted).as_deref() == Some(UTC_COMMENT)
    {
        types::retype(&mut column, LogicalType::Instant { fraction });
    }
    column.nullable = after(rest, &["NOT"]) != Some("NULL");
    column.default =
        after(rest, &["DEFAULT"]).filter(|sql| *sql != "NULL").and_then(|sql| default(table, &column, sql));
    column.auto_id = rest.contains(&"AUTO_INCREMENT").then(|| AutoId { never_reused: true, ..AutoId::default() });
    column.generated = after(rest, &["ALWAYS", "AS"]).map(|formula| {
        let portable = formula.starts_with('(') && !may_be_garbled(formula);
        let storage = if rest.contains(&"STORED") { "STORED" } else { "VIRTUAL" };
        Generated { clause: format!("GENERATED ALWAYS AS {formula} {storage}"), portable }
    });
    column.clauses.extend(after(rest, &["ON", "UPDATE"]).map(|clock| format!("ON UPDATE {clock}")));
    column.clauses.extend(after(rest, &["SRID"]).map(|system| format!("/*!80003 SRID {system} */")));
    column.clauses.extend(rest.contains(&"INVISIBLE").then(|| "INVISIBLE".to_owned()));
    table.columns.push(column);
    after(rest, &["CHECK"]).inspect(|condition| add_check(table, None, condition));
    Some(())
}

/// The server writes `?` for a character of four bytes, and MariaDB writes binary defaults as raw bytes.
pub fn may_be_garbled(sql: &str) -> bool {
    sql.contains(['?', char::REPLACEMENT_CHARACTER])
}

fn default(table: &mut Table, column: &Column, sql: &str) -> Option<ColumnDefault> {
    if may_be_garbled(sql) {
        table.uncopied.push(format!("the default of \"{}\"", column.name));
        return None;
    }
    let bits = sql.strip_prefix("b'").and_then(|rest| u64::from_str_radix(rest.trim_end_matches('\''), 2).ok());
    let constant = sql.strip_prefix("(_utf8mb4").and_then(|rest| rest.strip_suffix(')')).unwrap_or(sql);
    let literal = unquoted(constant).filter(|_| constant.starts_with('\'')).or(bits.map(|bits| bits.to_string()));
    let portable = match literal.or(Decimal::parse(sql).map(|_| sql.to_owned())) {
        // The text is in the session's time zone, which is UTC.
        Some(text) if matches!(column.logical, LogicalType::Instant { .. }) => {
            Some(PortableDefault::Literal(format!("{text}Z")))
        }
        Some(text) => Some(PortableDefault::Literal(text)),
        None => {
            let function = sql.trim_start_matches('(').split('(').next().unwrap_or_default().to_lowercase();
            let is_bare = !sql.contains(' ');
            (is_bare && ["current_timestamp", "now", "curdate", "utc_timestamp"].contains(&function.as_str()))
                .then_some(PortableDefault::Now)
        }
    };
    Some(ColumnDefault { sql: sql.to_owned(), portable })
}

/// MariaDB's JSON is text with a check.
fn add_check(table: &mut Table, name: Option<String>, condition: &str) {
    let is_json = |column: &&mut Column| {
        column.native.declared == "longtext" && condition == format!("(json_valid({}))", SQL.name(&column.name))
    };
    match table.columns.iter_mut().find(is_json) {
        Some(column) => {
            (column.native.declared, column.collation) = ("json".into(), None);
            types::retype(column, LogicalType::Json { normalized: false });
        }
        None if may_be_garbled(condition) => table.uncopied.push(format!("the constraint CHECK {condition}")),
        None => table.constraints.push(Constraint { name, definition: format!("CHECK {condition}"), indexed: false }),
    }
}

fn add_index(table: &mut Table, definition: &[&str]) -> Option<()> {
    let (kind, keys) = (definition[0], *definition.iter().find(|word| word.starts_with('('))?);
    let parts = inside(keys);
    let parts: Vec<_> = parts.split(|word| *word == ",").collect();
    // A key may end in the length of a prefix, as in `name`(10).
    let column = |part: &&[&str]| {
        let name = unquoted(
            part.first().map(|key| key.trim_end_matches(|c: char| c.is_ascii_digit() || c == '(' || c == ')'))?,
        )?;
        Some(IndexColumn { name, descending: part.contains(&"DESC") })
    };
    let columns: Vec<_> = parts.iter().filter_map(column).collect();
    let is_special = !matches!(kind, "PRIMARY" | "UNIQUE" | "KEY");
    let unique = matches!(kind, "PRIMARY" | "UNIQUE");
    let index = Index {
        name: after(definition, &["KEY"]).and_then(unquoted).unwrap_or_else(|| format!("{}_pkey", table.name.name)),
        unique,
        plain: !is_special && columns.len() == parts.len(),
        columns,
        native: Some(if is_special { format!("{kind} {keys}") } else { keys.to_owned() }),
        constraint: unique.then(String::new),
    };
    if kind == "PRIMARY" {
        table.primary_key = Some(index)
    } else {
        table.indexes.push(index)
    }
    Some(())
}

fn foreign_key(child: &TableName, name: String, columns: &str, parent: &str, rest: &[&str]) -> Option<ForeignKey> {
    let parent = match parent.split_once("`.`") {
        Some((schema, table)) => {
            TableName::new(unquoted(&format!("{schema}`")).as_deref(), &unquoted(&format!("`{table}"))?)
        }
        None => TableName::new(child.schema.as_deref(), &unquoted(parent)?),
    };
    // InnoDB's RESTRICT is the same as its NO ACTION.
    let action = |event: &str| match after(rest, &["ON", event]) {
        Some("CASCADE") => KeyAction::Cascade,
        Some("SET") => KeyAction::SetNull,
        _ => KeyAction::NoAction,
    };
    Some(ForeignKey {
        name,
        columns: names(columns),
        parent,
        parent_columns: names(rest.first()?),
        on_delete: action("DELETE"),
        on_update: action("UPDATE"),
        deferral: Deferral::Never,
        match_full: false,
        validated: true,
    })
}
