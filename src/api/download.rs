//! Sends a whole list as a file, a page at a time.

use actix_web::HttpResponse;
use actix_web::http::header::{CACHE_CONTROL, ContentDisposition};
use actix_web::web::Bytes;
use futures_util::{StreamExt, stream};
use serde::Serialize;
use serde_json::Value;

use super::problem::{ApiError, ApiResult};
use crate::formats::disarm;
use crate::model::aside::DownloadFormat;
use crate::model::list::{ListQuery, Page, SortKey};
use crate::service::{self, Error};

/// What a download is called, and how it is read.
pub struct Sheet {
    pub name: &'static str,
    /// The items' fields, or pointers into them, that a CSV file has.
    pub columns: &'static [&'static str],
    pub items_per_page: u32,
}

/// The first page is read at once, so that its failure is a proper answer.
pub async fn file<K: SortKey + 'static, T: Serialize + 'static>(
    Sheet { name, columns, items_per_page }: Sheet,
    format: DownloadFormat,
    page: impl AsyncFn(ListQuery<K>) -> service::Result<Page<T>> + 'static,
) -> ApiResult {
    let first = page(ListQuery::page_after(None, items_per_page)).await?;
    let start = render(&first.items, format, columns, true)?;
    let rest = stream::try_unfold((page, first.next_cursor), move |(page, cursor)| async move {
        let Some(cursor) = cursor else { return Ok(None) };
        let next = page(ListQuery::page_after(Some(cursor), items_per_page)).await?;
        Ok::<_, ApiError>(Some((render(&next.items, format, columns, false)?, (page, next.next_cursor))))
    });
    Ok(HttpResponse::Ok()
        .content_type(if format == DownloadFormat::Csv { "text/csv; charset=utf-8" } else { "application/jsonl" })
        .insert_header(ContentDisposition::attachment(format!("{name}.{format}")))
        .insert_header((CACHE_CONTROL, "no-store"))
        .streaming(stream::iter([Ok(start)]).chain(rest)))
}

fn render<T: Serialize>(items: &[T], format: DownloadFormat, columns: &[&str], is_first: bool) -> ApiResult<Bytes> {
    let items = items.iter().map(|item| serde_json::json!(item));
    if format == DownloadFormat::Jsonl {
        return Ok(items.map(|item| format!("{item}\n")).collect::<String>().into());
    }
    // Spreadsheets take a file for UTF-8 only if it has the mark.
    let mut writer = csv::Writer::from_writer(Vec::from(if is_first { "\u{feff}" } else { "" }));
    let header = is_first.then(|| columns.iter().map(|column| column.replace('/', "_")).collect::<Vec<_>>());
    let mut records = header
        .into_iter()
        .chain(items.map(|item| columns.iter().map(|column| cell(item.pointer(&format!("/{column}")))).collect()));
    let failed = |error: &dyn std::error::Error| Error::Internal(error.to_string());
    records.try_for_each(|record| writer.write_record(record)).map_err(|error| failed(&error))?;
    Ok(writer.into_inner().map_err(|error| failed(&error))?.into())
}

fn cell(value: Option<&Value>) -> String {
    match value {
        None | Some(Value::Null) => String::new(),
        Some(Value::String(text)) => disarm(text),
        Some(Value::Array(items)) => items.iter().map(|item| cell(Some(item))).collect::<Vec<_>>().join(", "),
        Some(value) => value.to_string(),
    }
}
