//! Pages through rows by their sort values, so that a page costs the same wherever it is.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::db::{Db, Sql};
use super::value::{Bind, Param, Row};
use super::{Error, Result};
use crate::model::list::{ListQuery, NameSort, Page, SortKey};

/// The order of a list, and the sort values of the last item given.
#[derive(Serialize, Deserialize)]
pub struct Cursor(String, pub Vec<Value>);

impl Cursor {
    pub fn after<K: SortKey>(query: &ListQuery<K>, values: Vec<Value>) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(serde_json::json!(Self(query.sort().to_string(), values)).to_string())
    }

    pub fn of<K: SortKey>(query: &ListQuery<K>) -> Result<Option<Self>> {
        let Some(text) = &query.cursor else { return Ok(None) };
        let cursor =
            BASE64_URL_SAFE_NO_PAD.decode(text).ok().and_then(|json| serde_json::from_slice::<Self>(&json).ok());
        cursor.filter(|cursor| cursor.0 == query.sort().to_string()).map(Some).ok_or(Error::Cursor)
    }
}

/// An expression to sort by. It is never NULL.
#[derive(Clone, Copy)]
pub(super) enum Order {
    Text(&'static str),
    Number(&'static str),
}

impl Order {
    fn sql(self) -> &'static str {
        let (Self::Text(sql) | Self::Number(sql)) = self;
        sql
    }

    fn param(self, value: &Value) -> Option<Param> {
        match self {
            Self::Text(_) => value.as_str().map(|text| text.param()),
            Self::Number(_) => value.as_i64().map(|number| number.param()),
        }
    }

    fn value(self, row: &Row, column: &str) -> Result<Value> {
        match self {
            Self::Text(_) => row.get::<String>(column).map(Value::from),
            Self::Number(_) => row.get::<i64>(column).map(Value::from),
        }
    }
}

pub(super) struct Listing {
    columns: String,
    from: &'static str,
    /// Holds the text that `search` looks in, in lower case.
    searched: &'static str,
    conditions: Vec<String>,
    params: Vec<Param>,
}

impl Listing {
    pub fn new(columns: impl Into<String>, from: &'static str, searched: &'static str) -> Self {
        Self { columns: columns.into(), from, searched, conditions: Vec::new(), params: Vec::new() }
    }

    fn place(&mut self, param: Param) -> String {
        self.params.push(param);
        format!("${}", self.params.len())
    }

    pub fn equal(self, column: &str, value: impl Bind) -> Self {
        self.any_of(column, &[value])
    }

    pub fn having(mut self, condition: &'static str) -> Self {
        self.conditions.push(condition.to_owned());
        self
    }

    /// No values means no filter.
    pub fn any_of(self, column: &str, values: &[impl Bind]) -> Self {
        self.matching(values, |list| format!("{column} IN ({list})"))
    }

    /// `condition` gets the values' placeholders as a list.
    pub fn matching(mut self, values: &[impl Bind], condition: impl FnOnce(&str) -> String) -> Self {
        if !values.is_empty() {
            let places: Vec<_> = values.iter().map(|value| self.place(value.param())).collect();
            self.conditions.push(condition(&places.join(", ")));
        }
        self
    }

    /// `order` ends with something unique.
    pub async fn page<K: SortKey, T>(
        mut self,
        db: &mut Db,
        query: &ListQuery<K>,
        order: &[Order],
        read: impl Fn(&Row) -> Result<T>,
    ) -> Result<Page<T>> {
        if let Some(search) = &query.search {
            let pattern = self.place(search_pattern(search).param());
            self.conditions.push(format!("{} LIKE {pattern} ESCAPE '!'", self.searched));
        }
        let total = match query.total {
            true => db.one(self.select("count(*) AS total", ""), |row| row.get("total")).await?,
            false => None,
        };

        let terms: Vec<_> = order.iter().map(|term| term.sql()).collect();
        let (beyond, direction) = if query.sort().descending { ("<", " DESC") } else { (">", "") };
        if let Some(Cursor(_, values)) = Cursor::of(query)? {
            let params: Option<Vec<_>> = order.iter().zip(&values).map(|(term, value)| term.param(value)).collect();
            let params = params.filter(|params| params.len() == order.len()).ok_or(Error::Cursor)?;
            let places: Vec<_> = params.into_iter().map(|param| self.place(param)).collect();
            self.conditions.push(format!("({}) {beyond} ({})", terms.join(", "), places.join(", ")));
        }
        let sort_columns: String =
            terms.iter().enumerate().map(|(place, term)| format!(", {term} AS sort_{place}")).collect();
        let ending =
            format!("ORDER BY {}{direction} LIMIT {}", terms.join(&format!("{direction}, ")), query.limit() + 1);
        let mut rows = db.rows(self.select(&format!("{}{sort_columns}", self.columns), &ending)).await?;

        let has_more = rows.len() > query.limit();
        rows.truncate(query.limit());
        let next_cursor = rows.last().filter(|_| has_more).map(|last| {
            let values = order.iter().enumerate().map(|(place, term)| term.value(last, &format!("sort_{place}")));
            values.collect::<Result<_>>().map(|values| Cursor::after(query, values))
        });
        Ok(Page { next_cursor: next_cursor.transpose()?, items: rows.iter().map(read).collect::<Result<_>>()?, total })
    }

    fn select(&self, columns: &str, ending: &str) -> Sql {
        let text = format!("SELECT {columns} FROM {} WHERE {} {ending}", self.from, self.conditions.join(" AND "));
        Sql { text, params: self.params.clone() }
    }
}

/// For `LIKE … ESCAPE '!'` on text in lower case.
pub(super) fn search_pattern(search: &str) -> String {
    format!("%{}%", search.to_lowercase().replace('!', "!!").replace('%', "!%").replace('_', "!_"))
}

/// For a table `t` that has `name_key`, `created_at` and `id`.
pub(super) fn name_order(query: &ListQuery<NameSort>) -> [Order; 2] {
    let first = match query.sort().key {
        NameSort::Name => Order::Text("t.name_key"),
        NameSort::CreatedAt => Order::Number("t.created_at"),
    };
    [first, Order::Text("t.id")]
}
