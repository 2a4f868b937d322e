use reqwest::header::HeaderMap;
use reqwest::{Method, RequestBuilder};

use super::{Value, contract, json, pluck, text};

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    pub url: String,
    headers: Vec<(String, String)>,
}

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Value,
}

impl Client {
    pub fn new(url: &str) -> Self {
        // An error only means that another test was first.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        Self { http: reqwest::Client::builder().no_proxy().build().unwrap(), url: url.to_owned(), headers: Vec::new() }
    }

    pub fn with_header(&self, name: &str, value: &str) -> Self {
        let mut client = self.clone();
        client.headers.retain(|(other, _)| other != name);
        client.headers.push((name.to_owned(), value.to_owned()));
        client
    }

    pub fn with_token(&self, token: &Value) -> Self {
        self.with_header("authorization", &format!("Bearer {}", text(token)))
    }

    pub fn anonymous(&self) -> Self {
        Self { headers: Vec::new(), ..self.clone() }
    }

    pub fn request(&self, method: &str, path: &str) -> RequestBuilder {
        let method = Method::from_bytes(method.to_uppercase().as_bytes()).unwrap();
        let request = self.http.request(method, format!("{}{path}", self.url));
        self.headers.iter().fold(request, |request, (name, value)| request.header(name, value))
    }

    pub async fn send(&self, request: RequestBuilder) -> Reply {
        let request = request.build().unwrap();
        let (method, path) = (request.method().clone(), request.url().path().to_owned());
        let response = self.http.execute(request).await.unwrap();
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let text = response.text().await.unwrap();
        let body = serde_json::from_str(&text).unwrap_or(Value::String(text));
        contract::check(method.as_str(), &path, status, &body);
        Reply { status, headers, body }
    }

    pub async fn get(&self, path: &str) -> Reply {
        self.send(self.request("get", path)).await
    }

    pub async fn delete(&self, path: &str) -> Reply {
        self.send(self.request("delete", path)).await
    }

    pub async fn post(&self, path: &str, body: Value) -> Reply {
        self.send(self.request("post", path).json(&body)).await
    }

    pub async fn put(&self, path: &str, body: Value) -> Reply {
        self.send(self.request("put", path).json(&body)).await
    }

    pub async fn patch(&self, path: &str, body: Value) -> Reply {
        self.send(self.request("patch", path).json(&body)).await
    }

    /// `target` is a dataset, `/tables/`, a table and any query.
    pub async fn upload(&self, target: &str, file: impl AsRef<[u8]>) -> Reply {
        self.send(self.request("put", &format!("/v1/datasets/{target}")).body(file.as_ref().to_vec())).await
    }

    pub async fn download(&self, path: &str) -> Vec<u8> {
        self.request("get", path).send().await.unwrap().error_for_status().unwrap().bytes().await.unwrap().into()
    }

    /// All the rows of a dataset's table, through its pages.
    pub async fn rows(&self, target: &str) -> Value {
        let (mut rows, mut cursor) = (Vec::new(), String::new());
        loop {
            let page = self.get(&format!("/v1/datasets/{target}?limit=10000{cursor}")).await.is(200);
            rows.extend(page["items"].as_array().unwrap().clone());
            let Some(next) = page["next_cursor"].as_str() else { return rows.into() };
            cursor = format!("&cursor={next}");
        }
    }

    pub async fn login(&self, email: &str, password: &str) -> Reply {
        self.anonymous().post("/v1/auth/login", json!({"email": email, "password": password})).await
    }

    /// The names on one page of a list.
    pub async fn names(&self, path: &str) -> Vec<String> {
        pluck(&self.get(path).await.is(200)["items"], "name")
    }

    /// A client with a new API key.
    pub async fn key(&self, role: &str) -> Self {
        self.with_token(
            &self.post("/v1/api-keys", json!({"name": super::unique(role), "role": role})).await.is(201)["key"],
        )
    }

    /// Creates a pipeline, and returns its name.
    pub async fn define(&self, definition: Value) -> String {
        let name = super::unique("pipeline");
        self.post("/v1/pipelines", json!({"name": name, "definition": definition})).await.is(201);
        name
    }

    /// Runs the steps as a new pipeline.
    pub async fn run_steps(&self, steps: Value) -> Value {
        self.run(&self.define(json!({"steps": steps})).await).await
    }

    /// The faults of a definition, each as its pointer from there and its detail.
    pub async fn faults_of(&self, definition: Value) -> String {
        let problem = self.post("/v1/pipelines/validate", json!({"definition": definition})).await.is(422);
        let fault = |fault: &Value| {
            format!("{}: {}", text(&fault["pointer"]).trim_start_matches("/definition"), text(&fault["detail"]))
        };
        problem["errors"].as_array().unwrap().iter().map(fault).collect::<Vec<_>>().join("\n")
    }

    pub async fn run_with(&self, pipeline: &str, variables: Value) -> Reply {
        self.post(&format!("/v1/pipelines/{pipeline}/runs?wait=150"), json!({"variables": variables})).await
    }

    pub async fn retry(&self, run: &Value) -> Reply {
        self.post(&format!("/v1/runs/{}/retry?wait=150", text(&run["id"])), json!({})).await
    }

    /// The messages of the run's log.
    pub async fn log(&self, run: &Value) -> String {
        let page = self.get(&format!("/v1/runs/{}/logs?limit=1000", text(&run["id"]))).await.is(200);
        pluck(&page["items"], "message").join("\n")
    }

    pub async fn start(&self, pipeline: &str) -> String {
        text(&self.post(&format!("/v1/pipelines/{pipeline}/runs"), json!({})).await.is(201)["id"]).to_owned()
    }

    pub async fn peek(&self, run: &str) -> Value {
        self.get(&format!("/v1/runs/{run}")).await.is(200)
    }

    pub async fn finished(&self, run: &str) -> Value {
        self.get(&format!("/v1/runs/{run}?wait=150")).await.is(200)
    }

    pub async fn run(&self, pipeline: &str) -> Value {
        self.post(&format!("/v1/pipelines/{pipeline}/runs?wait=150"), json!({})).await.is(201)
    }

    pub async fn cancel(&self, run: &str) -> Value {
        self.post(&format!("/v1/runs/{run}/cancel?wait=150"), json!({})).await.is(200)
    }

    pub async fn warnings(&self, run: &Value) -> String {
        let page = self.get(&format!("/v1/runs/{}/logs?level=warning&limit=1000", text(&run["id"]))).await.is(200);
        pluck(&page["items"], "message").join("\n")
    }
}

impl Reply {
    #[track_caller]
    pub fn is(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.body);
        self.body
    }

    #[track_caller]
    pub fn problem(self, status: u16, code: &str) -> Value {
        assert_eq!(self.header("content-type"), "application/problem+json", "{} {}", self.status, self.body);
        assert_eq!(self.body["code"], code, "{}", self.body);
        self.is(status)
    }

    /// The pointers of a 422, sorted.
    #[track_caller]
    pub fn faults(self) -> Vec<String> {
        let mut pointers = pluck(&self.problem(422, "validation_failed")["errors"], "pointer");
        pointers.sort();
        pointers
    }

    pub fn header(&self, name: &str) -> String {
        self.headers.get(name).map(|value| value.to_str().unwrap().to_owned()).unwrap_or_default()
    }
}
