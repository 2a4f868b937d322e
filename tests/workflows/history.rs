use super::*;
use crate::support::rig::step;

on_each_store!(every_filter_and_order_pages_through_the_same_runs, old_runs_are_pruned);

/// The ids on all pages.
async fn listed(api: &Client, query: &str) -> Vec<String> {
    let (mut ids, mut cursor) = (Vec::new(), String::new());
    loop {
        let page = api.get(&format!("/v1/runs?limit=3&total=true&{query}{cursor}")).await.is(200);
        ids.extend(pluck(&page["items"], "id"));
        let Some(next) = page["next_cursor"].as_str() else {
            assert_eq!(page["total"], ids.len(), "{query}");
            return ids;
        };
        cursor = format!("&cursor={next}");
    }
}

async fn every_filter_and_order_pages_through_the_same_runs(service: Service) {
    let (rig, mock) = shop(service).await;
    let api = rig.api();
    mock.answer("/a", &[("404", ""), ("200", ""), ("404", ""), ("404", ""), ("200", "")]);
    let pipelines = [
        ("beta", json!([step(json!({"write_mode": "drop"})), call("a")])),
        ("alpha", json!([call("a")])),
        ("=gamma;@x", json!([])),
    ];
    for (name, steps) in &pipelines {
        api.post("/v1/pipelines", json!({"name": name, "definition": {"steps": steps}})).await.is(201);
    }
    api.post("/v1/jobs", step(json!({"write_mode": "drop"}))).await.is(201);
    let mut runs = Vec::new();
    for turn in 0..12 {
        let run = api.run(pipelines[turn % 3].0).await;
        let retry = if run["status"] == "failed" { Some(api.retry(&run).await.is(201)) } else { None };
        runs.extend([run].into_iter().chain(retry));
    }
    runs.push(api.post("/v1/jobs/copy/runs?wait=150", json!({})).await.is(201));
    runs.reverse();
    assert!(runs.iter().all(|run| run["duration_seconds"].is_number()));

    let time = |run: &Value| text(&run["queued_at"]).parse::<chrono::DateTime<chrono::Utc>>().unwrap();
    let (since, until) = (time(&runs[9]), time(&runs[2]));
    let period = format!("since={}&until={}", text(&runs[9]["queued_at"]), text(&runs[2]["queued_at"]));
    let destination = format!("destination={}", text(&api.get("/v1/connections/destination").await.is(200)["id"]));
    let loads = |run: &Value| run["destinations"] == json!(["destination"]);
    type Keeps<'a> = &'a dyn Fn(&Value) -> bool;
    let filters: [(&str, Keeps<'_>); 10] = [
        ("", &|_| true),
        ("status=failed,canceled", &|run| run["status"] == "failed"),
        ("trigger=retry", &|run| run["trigger"] == "retry"),
        ("pipeline=alpha&pipeline=beta&status=succeeded", &|run| {
            run["status"] == "succeeded" && run["steps"].to_string().contains("http")
        }),
        ("job=copy", &|run| run["job_name"] == "copy"),
        (&destination, &loads),
        ("destination=destination&status=failed", &|run| loads(run) && run["status"] == "failed"),
        ("destination=source", &|_| false),
        ("search=ALP", &|run| run["pipeline_name"] == "alpha"),
        (&period, &|run| (since..until).contains(&time(run))),
    ];
    let ids = |runs: &[&Value]| runs.iter().map(|run| text(&run["id"]).to_owned()).collect::<Vec<_>>();
    for (filter, keeps) in filters {
        let mut kept: Vec<_> = runs.iter().filter(|run| keeps(run)).collect();
        assert_eq!(listed(api, filter).await, ids(&kept), "{filter}");
        assert_eq!(
            listed(api, &format!("{filter}&sort=queued_at")).await,
            ids(&kept).into_iter().rev().collect::<Vec<_>>()
        );
        // Where a name that starts with a sign stands is up to the store's collation.
        kept.retain(|run| run["pipeline_name"] != pipelines[2].0);
        let name = |run: &&Value| run["pipeline_name"].as_str().or(run["job_name"].as_str()).unwrap().to_owned();
        for order in ["pipeline", "-pipeline"] {
            kept.sort_by(
                |one, other| {
                    if order == "pipeline" { name(one).cmp(&name(other)) } else { name(other).cmp(&name(one)) }
                },
            );
            let mut found = listed(api, &format!("{filter}&sort={order}")).await;
            found.retain(|id| ids(&kept).contains(id));
            assert_eq!(found, ids(&kept), "{filter} {order}");
        }
    }

    let file = api.get("/v1/runs/export").await.is(200);
    let rows: Vec<_> = csv::Reader::from_reader(text(&file).as_bytes()).into_records().map(Result::unwrap).collect();
    assert_eq!(rows.iter().map(|row| row[0].to_owned()).collect::<Vec<_>>(), listed(api, "").await);
    assert_eq!((&rows[0][1], &rows[1][1]), ("", "'=gamma;'@x"));
    assert_eq!(
        text(&api.get("/v1/runs/export?status=failed&sort=pipeline").await.is(200)).lines().count(),
        1 + listed(api, "status=failed").await.len()
    );
}

async fn old_runs_are_pruned(service: Service) {
    let (mut rig, _mock) = shop(service).await;
    let (pipeline, idle) = (rig.incremental("append", json!({})).await, rig.api().define(json!({"steps": []})).await);
    let (old, last_of_idle) = (rig.api().run(&pipeline).await, rig.api().run(&idle).await);
    let day = 86_400_000_000_i64;
    rig.service
        .store()
        .await
        .run(&format!("UPDATE runs SET queued_at = queued_at - 3 * {day}, finished_at = finished_at - 3 * {day}"))
        .await;
    let recent = [rig.api().run(&pipeline).await, rig.api().run(&pipeline).await];

    rig.service.restart_with(&[("ACEQUIA_RUN_RETENTION_DAYS", "2")]).await;
    eventually("the old run has gone", async || {
        rig.api().get(&format!("/v1/runs/{}", text(&old["id"]))).await.status == 404
    })
    .await;
    assert_eq!(listed(rig.api(), "").await, [&recent[1], &recent[0], &last_of_idle].map(|run| text(&run["id"])));
    assert_eq!(rig.service.store().await.text("SELECT count(DISTINCT run_id) FROM run_logs").await, "3");
    assert_eq!(rig.sync(&pipeline).await, 0);
}
