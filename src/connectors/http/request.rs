//! Makes a request of an `http` job. Each variable is escaped for the place where it stands.

use indexmap::IndexMap;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, COOKIE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Method, Request};
use serde_json::Value as Json;
use url::Url;

use super::HttpApi;
use crate::model::fault::{Fault, child_pointer};
use crate::model::http_call::{HttpCall, Parameter};
use crate::model::template::{self, Lookup};
use crate::model::value::Plain;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// They say where a request goes and where it ends.
const FRAMING: [&str; 7] =
    ["host", "content-length", "transfer-encoding", "connection", "upgrade", "te", "accept-encoding"];

pub fn header_name(name: &str) -> Result<HeaderName, String> {
    match HeaderName::from_bytes(name.trim().as_bytes()) {
        Ok(name) if FRAMING.contains(&name.as_str()) => Err(format!("the service sets `{name}` itself")),
        name => name.map_err(|_| "a header's name has only letters, digits and signs such as `-`".into()),
    }
}

fn fill_encoded(text: &str, lookup: Lookup<'_>) -> Result<String, String> {
    template::fill(text, lookup, |_, plain| utf8_percent_encode(&plain, RESERVED).to_string())
}

fn fill_json(json: &Json, lookup: Lookup<'_>) -> Result<String, String> {
    let text = |text: &str| template::fill_plainly(text, lookup).map(|filled| Json::from(filled).to_string());
    let joined = |parts: Result<Vec<_>, String>| parts.map(|parts| parts.join(","));
    Ok(match json {
        Json::String(own) => match template::sole_reference(own) {
            Some(name) => serde_json::to_string(&Plain(&lookup(name)?)).map_err(|error| error.to_string())?,
            None => text(own)?,
        },
        Json::Array(items) => format!("[{}]", joined(items.iter().map(|item| fill_json(item, lookup)).collect())?),
        Json::Object(fields) => {
            let field = |(name, value): (&String, _)| Ok(format!("{}:{}", text(name)?, fill_json(value, lookup)?));
            format!("{{{}}}", joined(fields.iter().map(field).collect())?)
        }
        other => other.to_string(),
    })
}

fn fill_body(body: &Json, content_type: &str, lookup: Lookup<'_>) -> Result<String, String> {
    let entities = [("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("\"", "&quot;"), ("'", "&#39;")];
    match body {
        Json::String(text) if !template::mentions(text) => Ok(text.clone()),
        Json::String(text) if content_type.contains("json") => match template::sole_reference(text) {
            Some(_) => fill_json(body, lookup),
            None => fill_json(
                &serde_json::from_str(text).map_err(|_| "with variables, give the body as JSON, not as text")?,
                lookup,
            ),
        },
        Json::String(text) if content_type.contains("urlencoded") => fill_encoded(text, lookup),
        Json::String(text) if content_type.contains("xml") || content_type.contains("html") => {
            template::fill(text, lookup, |_, plain| {
                entities.iter().fold(plain, |text, (sign, entity)| text.replace(sign, entity))
            })
        }
        Json::String(text) => template::fill_plainly(text, lookup),
        _ if content_type.contains("json") => fill_json(body, lookup),
        _ => Err("with this `Content-Type`, give the body as a string".into()),
    }
}

impl HttpApi {
    fn url(&self, path: &str, lookup: Lookup<'_>) -> Result<Url, String> {
        if path.starts_with("//") || Url::parse(path).is_ok_and(|url| url.has_host()) {
            return Err("the path is added to the connection's URL, so it names no host".into());
        }
        let (path, query) =
            path.trim().split_once('?').map_or((path.trim(), None), |(path, query)| (path, Some(query)));
        let mut url = self.base.clone();
        let segment = |written: &str| match fill_encoded(written, lookup)? {
            filled if matches!(&*percent_decode_str(&filled).decode_utf8_lossy(), "." | "..") => {
                Err("a part of the path is `.` or `..`, which would lead elsewhere".to_owned())
            }
            filled if filled.is_empty() && !written.is_empty() => Err("a variable in the path is empty".to_owned()),
            filled => Ok(filled),
        };
        if !path.is_empty() {
            let segments: Result<Vec<_>, _> = path.trim_start_matches('/').split(['/', '\\']).map(segment).collect();
            url.set_path(&format!("{}/{}", self.base.path().trim_end_matches('/'), segments?.join("/")));
        }
        url.set_query(query.map(|query| fill_encoded(query, lookup)).transpose()?.as_deref());
        url.path()
            .starts_with(self.base.path().trim_end_matches('/'))
            .then_some(url)
            .ok_or("the path leaves the connection's URL".into())
    }

    fn headers(&self, written: &IndexMap<String, Parameter>, lookup: Lookup<'_>) -> Result<HeaderMap, Fault> {
        let header = |name: &str, value: String| {
            let name = header_name(name)?;
            if self.auth.as_ref().is_some_and(|(own, _)| *own == name) {
                return Err("the connection sets this header".to_owned());
            } else if [AUTHORIZATION, COOKIE].contains(&name) && !template::mentions(&value) {
                return Err("viewers and exports would show this secret; put it in the connection's `auth`".to_owned());
            }
            let value = HeaderValue::from_bytes(template::fill_plainly(&value, lookup)?.as_bytes());
            Ok((name, value.map_err(|_| "a header can't hold a line break or another control character")?))
        };
        let placed = |(name, value): (&String, &Parameter)| {
            header(name, value.to_string()).map_err(|detail| Fault::new(child_pointer("/headers", name), detail))
        };
        written.iter().map(placed).collect()
    }

    /// Pointers are from the job.
    pub fn request(&self, call: &HttpCall, lookup: Lookup<'_>) -> Result<Request, Fault> {
        let method = call.method();
        if self.read_only && !method.only_reads() {
            return Err(Fault::new("/method", "the connection is read-only, so it takes only GET and HEAD"));
        }
        let mut url = self.url(&call.path, lookup).map_err(|detail| Fault::new("/path", detail))?;
        for (name, value) in &call.query {
            let fill = |text: &str| {
                template::fill_plainly(text, lookup).map_err(|detail| Fault::new(child_pointer("/query", name), detail))
            };
            url.query_pairs_mut().append_pair(&fill(name)?, &fill(&value.to_string())?);
        }
        let mut request = Request::new(Method::from_bytes(method.to_string().as_bytes()).unwrap_or_default(), url);
        *request.headers_mut() = self.headers(&call.headers, lookup)?;
        let mut content = (!method.only_reads()).then(String::new);
        if let Some(body) = &call.body {
            let default = if body.is_string() { "text/plain; charset=utf-8" } else { "application/json" };
            let content_type = request.headers_mut().entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(default));
            let content_type = String::from_utf8_lossy(content_type.as_bytes()).to_lowercase();
            content = Some(fill_body(body, &content_type, lookup).map_err(|detail| Fault::new("/body", detail))?);
        }
        // Some servers refuse a POST that does not state its length.
        request
            .headers_mut()
            .extend(content.as_ref().map(|content| (Some(reqwest::header::CONTENT_LENGTH), content.len().into())));
        *request.body_mut() = content.map(Into::into);
        Ok(request)
    }
}
