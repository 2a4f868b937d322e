//! Sends a whole list as a file, a page at a time.

use actix_web::HttpResponse;
use actix_web::http::header::{CACHE_CONTROL, ContentDisposition};
use actix_web::web::Bytes;
use futures_util::{StreamExt, stream};
use serde::Serialize;
use serde_json::Value;

use super::problem::{ApiError, ApiResult};
use crate::model::aside::DownloadFormat;
use crate::model::list::{ListQuery, Page, SortKey};
use crate::service::{self, Error};

/// Few enough that a page of very wide rows is still small.
const ITEMS_PER_PAGE: u32 = 32;

/// `columns` are the items' fields. The first page is read at once, so that its failure is a proper answer.
pub async fn file<K: SortKey + 'static, T: Serialize + 'static>(
    (name, columns): (&str, &'static [&'static str]),
    format: DownloadFormat,
    page: impl AsyncFn(ListQuery<K>) -> service::Result<Page<T>> + 'static,
) -> ApiResult {
    let first = page(ListQuery::page_after(None, ITEMS_PER_PAGE)).await?;
    let start = render(&first.items, format, columns, true)?;
    let rest = stream::try_unfold((page, first.next_cursor), move |(page, cursor)| async move {
        let Some(cursor) = cursor else { return Ok(None) };
        let next = page(ListQuery::page_after(Some(cursor), ITEMS_PER_PAGE)).await?;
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
    let header = is_first.then(|| columns.iter().map(|column| (*column).to_owned()).collect::<Vec<_>>());
    let mut records =
        header.into_iter().chain(items.map(|item| columns.iter().map(|column| cell(&item[column])).collect()));
    let failed = |error: &dyn std::error::Error| Error::Internal(error.to_string());
    records.try_for_each(|record| writer.write_record(record)).map_err(|error| failed(&error))?;
    Ok(writer.into_inner().map_err(|error| failed(&error))?.into())
}

/// A row's values stay one JSON object, so only names could be taken for formulas.
fn cell(value: &Value) -> String {
    match value.as_str() {
        Some(text) if text.starts_with(['=', '+', '-', '@', '\t', '\r']) => format!("'{text}"),
        Some(text) => text.to_owned(),
        None => value.to_string(),
    }
}
