use super::{Client, Database, Engine, Service, Value, eventually, json, merged, text, unique};

/// A service with the connections "source" and "destination", each to an empty database.
pub struct Rig {
    pub service: Service,
    pub source: Database,
    pub destination: Database,
}

/// Enough wide rows that a load goes through staging rather than memory.
pub const MANY: u32 = 30_000;
pub const PADDING: &str = "some text that makes the row wide enough to matter";

pub fn step(options: Value) -> Value {
    merged(
        json!({"name": "copy", "type": "replicate", "source": "source", "destination": "destination", "tables": ["*"]}),
        options,
    )
}

#[track_caller]
pub fn succeeded(run: Value) -> Value {
    assert_eq!(run["status"], "succeeded", "{}\n{run}", run["error"]);
    run
}

/// The run's error.
#[track_caller]
pub fn failed(run: &Value) -> String {
    assert_eq!(run["status"], "failed", "{run}");
    text(&run["error"]).to_owned()
}

/// The streams of the first step as `table:status`, sorted and without schemas.
pub fn outcomes(run: &Value) -> Vec<String> {
    let outcome =
        |stream: &Value| format!("{}:{}", text(&stream["into"]).rsplit('.').next().unwrap(), text(&stream["status"]));
    let mut outcomes: Vec<_> = run["steps"][0]["streams"].as_array().unwrap().iter().map(outcome).collect();
    outcomes.sort();
    outcomes
}

impl Rig {
    pub async fn new(source: Engine, destination: Engine) -> Self {
        Self::around(Service::start(Engine::Sqlite, &[]).await, source, destination).await
    }

    pub async fn around(service: Service, source: Engine, destination: Engine) -> Self {
        let source = Database::create(source, &service.files()).await;
        let destination = Database::create(destination, &service.files()).await;
        service.api.post("/v1/connections", source.connection("source")).await.is(201);
        service.api.post("/v1/connections", destination.connection("destination")).await.is(201);
        Self { service, source, destination }
    }

    pub fn api(&self) -> &Client {
        &self.service.api
    }

    /// Creates a pipeline of one step, and returns its name.
    pub async fn pipeline(&self, options: Value) -> String {
        let name = unique("pipeline");
        self.api().post("/v1/pipelines", json!({"name": name, "definition": {"steps": [step(options)]}})).await.is(201);
        name
    }

    pub async fn attempt(&self, options: Value) -> Value {
        self.api().run(&self.pipeline(options).await).await
    }

    pub async fn copy(&self, options: Value) -> Value {
        succeeded(self.attempt(options).await)
    }

    /// Creates a pipeline that reads `t` incrementally by its column `c`.
    pub async fn incremental(&self, write_mode: &str, options: Value) -> String {
        let table = merged(json!({"name": "t", "mode": "incremental", "cursor": "c"}), options);
        self.pipeline(json!({"write_mode": write_mode, "tables": [table]})).await
    }

    /// The rows that a run, which must succeed, has written.
    pub async fn sync(&self, pipeline: &str) -> u64 {
        succeeded(self.api().run(pipeline).await)["rows_written"].as_u64().unwrap()
    }

    pub async fn sync_state(&self, pipeline: &str) -> Value {
        self.api().get(&format!("/v1/pipelines/{pipeline}/sync-state")).await.is(200)
    }

    /// The items of a run's `rejects` or `differences`.
    pub async fn set_aside(&self, run: &Value, list: &str) -> Vec<Value> {
        let page = self.api().get(&format!("/v1/runs/{}/{list}?limit=1000", text(&run["id"]))).await.is(200);
        page["items"].as_array().unwrap().clone()
    }

    /// The error of a run that must fail and leave no staging.
    pub async fn refusal(&self, options: Value) -> String {
        let error = failed(&self.attempt(options).await);
        self.assert_no_staging().await;
        error
    }

    pub async fn assert_no_staging(&self) {
        let tables = self.destination.tables().await;
        assert!(!tables.iter().any(|name| name.starts_with("_acequia")), "{tables:?}");
    }

    pub async fn assert_same(&self, query: &str) {
        let (source, destination) = (self.source.rows(query).await, self.destination.rows(query).await);
        assert!(!source.is_empty(), "nothing to compare in: {query}");
        assert_eq!(source.len(), destination.len(), "{query}");
        source.iter().zip(&destination).for_each(|(expected, found)| assert_eq!(found, expected, "{query}"));
    }

    /// Runs the same SQL on both sides.
    pub async fn both(&self, sql: &str) {
        self.source.run(sql).await;
        self.destination.run(sql).await;
    }

    /// Adds rows of `(id, body)` to a table of the source.
    pub async fn fill(&self, table: &str, rows: u32) {
        self.source
            .run(&format!(
                "INSERT INTO {table} (id, body) SELECT n, '{PADDING}' || n FROM {}",
                self.source.series(rows)
            ))
            .await;
    }

    /// Starts a run into `t` that stages many rows and then waits on the source forever.
    pub async fn stalled_run(&self, write_mode: &str) -> String {
        self.source.run("CREATE TABLE wide (id integer, body text)").await;
        self.fill("wide", MANY).await;
        let table = merged(self.source.stalling("wide", MANY), json!({"into": "t"}));
        let run = self.api().start(&self.pipeline(json!({"write_mode": write_mode, "tables": [table]})).await).await;
        self.until_staged(&run, MANY * 3 / 4).await;
        run
    }

    pub async fn until_staged(&self, run: &str, rows: u32) {
        eventually("rows are staged", async || {
            let run = self.api().peek(run).await;
            assert_ne!(run["status"], "failed", "{run:#}");
            run["rows_written"].as_u64() >= Some(rows.into())
        })
        .await;
    }
}
