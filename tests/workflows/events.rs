use super::*;
use crate::support::rig::step;

on_each_store!(events_follow_a_run_and_resume);

struct Listener {
    response: reqwest::Response,
    unread: String,
}

impl Listener {
    async fn open(api: &Client, path: &str) -> Self {
        let response = api.request("get", path).send().await.unwrap();
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        Self { response, unread: String::new() }
    }

    /// The name, the id and the data.
    async fn next(&mut self) -> Option<(String, u64, Value)> {
        while !self.unread.contains("\n\n") {
            self.unread += str::from_utf8(&self.response.chunk().await.unwrap()?).unwrap();
            self.unread = self.unread.trim_start_matches(":\n\n").to_owned();
        }
        let event: String = self.unread.drain(..self.unread.find("\n\n").unwrap() + 2).collect();
        let field = |name: &str| event.lines().find_map(|line| line.strip_prefix(name)).unwrap();
        Some((field("event: ").into(), field("id: ").parse().unwrap(), field("data: ").parse().unwrap()))
    }
}

async fn events_follow_a_run_and_resume(service: Service) {
    let (rig, mock) = shop(service).await;
    let api = rig.api();
    mock.hold("/a");
    let run = api.start(&api.define(json!({"steps": [step(json!({"write_mode": "drop"})), call("a")]})).await).await;
    let path = format!("/v1/runs/{run}/events");
    let ticket = api.post("/v1/auth/tickets", json!({"path": path})).await.body["ticket"].take();
    let mut listener = Listener::open(&api.anonymous(), &format!("{path}?ticket={}", text(&ticket))).await;
    let mut heard = Vec::new();
    while !heard.iter().any(|(name, _, data): &(String, u64, Value)| name == "progress" && data["rows_written"] == 2) {
        heard.push(listener.next().await.unwrap());
    }
    assert_eq!(heard[0].0, "status");

    let mut resumed =
        Listener::open(&api.with_header("last-event-id", &heard.last().unwrap().1.to_string()), &path).await;
    let key = api.post("/v1/api-keys", json!({"name": "gone", "role": "viewer"})).await.is(201);
    let mut revoked = Listener::open(&api.with_token(&key["key"]), &path).await;
    api.delete("/v1/api-keys/gone").await.is(204);
    mock.release("/a");
    while let Some(event) = resumed.next().await {
        heard.push(event);
    }
    while let Some((.., data)) = revoked.next().await {
        assert_ne!(data["message"], "the run ended: succeeded");
    }
    let (name, last_id, data) = heard.last().unwrap();
    assert_eq!((name.as_str(), text(&data["status"])), ("status", "succeeded"));
    let lines: Value = heard.iter().filter(|(name, ..)| name == "log").map(|(.., line)| line.clone()).collect();
    assert_eq!(lines, api.get(&format!("/v1/runs/{run}/logs")).await.is(200)["items"]);
    api.get(&format!("{path}?last_event_id={last_id}")).await.is(204);
}
