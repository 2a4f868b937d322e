use super::{member, with_files};
use crate::support::rig::{step, succeeded};
use crate::support::*;

on_each_store!(a_private_pipeline_shows_nowhere, a_share_raises_rights_on_one_pipeline, an_edit_lock_keeps_others_out);

fn copy(name: &str, fields: Value) -> Value {
    merged(json!({"name": name, "definition": {"steps": [step(json!({"write_mode": "drop"}))]}}), fields)
}

async fn a_private_pipeline_shows_nowhere(service: Service) {
    let rig = with_files(service).await;
    rig.source.run("CREATE TABLE t (id integer)").await;
    let (owner, other) = (
        member(rig.api(), "owner@example.com", "integrator").await,
        member(rig.api(), "other@example.com", "integrator").await,
    );
    let job = step(json!({"name": "job", "write_mode": "drop"}));
    owner.post("/v1/jobs", job.clone()).await.is(201);
    let steps = json!({"steps": [{"name": "s", "type": "job", "job": "job"}]});
    owner.post("/v1/pipelines", json!({"name": "hush", "visibility": "private", "definition": steps})).await.is(201);
    owner.post("/v1/pipelines", copy("open", json!({}))).await.is(201);
    let (run, open) = (succeeded(owner.run("hush").await), owner.run("open").await);

    for (method, pattern, _) in
        contract::operations().filter(|(_, pattern, _)| pattern.contains("{pipeline}") || pattern.contains("{run}"))
    {
        let path = pattern
            .replace("{pipeline}", "hush")
            .replace("{run}", text(&run["id"]))
            .replace("{step}", "s")
            .replace(['{', '}'], "");
        let status = other.send(other.request(method, &path).json(&json!({}))).await.status;
        assert!([404, 422].contains(&status), "{method} {path} gave {status}");
    }
    for list in [
        "pipelines?total=true",
        "runs?total=true",
        "runs?status=succeeded&sort=pipeline",
        "runs/export",
        "jobs/job/pipelines",
    ] {
        let path = format!("/v1/{list}");
        assert!(!other.get(&path).await.is(200).to_string().contains("hush"), "{list}");
        assert!(
            [&owner.get(&path).await.is(200), &rig.api().get(&path).await.is(200)]
                .iter()
                .all(|seen| seen.to_string().contains("hush"))
        );
    }
    assert_eq!(pluck(&other.get("/v1/runs").await.is(200)["items"], "id"), [text(&open["id"])]);
    for in_use in ["/v1/jobs/job", "/v1/connections/source"] {
        let problem = other.delete(in_use).await.problem(409, "in_use").to_string();
        assert!(!problem.contains("hush") && !problem.contains(text(&run["pipeline_id"])));
    }
    other.put("/v1/jobs/job", merged(job, json!({"write_mode": "append"}))).await.problem(403, "forbidden");

    let stateful = step(json!({"name": "inc", "write_mode": "append", "mode": "incremental", "cursor": "id"}));
    owner.post("/v1/jobs", stateful).await.is(201);
    owner.post("/v1/pipelines/hush/steps", json!({"name": "inc", "type": "job", "job": "inc"})).await.is(201);
    other.get("/v1/jobs/inc/sync-state").await.problem(403, "forbidden");
    other.post("/v1/jobs/inc/runs", json!({})).await.problem(403, "forbidden");
    owner.get("/v1/jobs/inc/sync-state").await.is(200);
    owner.post("/v1/pipelines", copy("kept", json!({"visibility": "private"}))).await.is(201);
    let file = owner.get("/v1/pipelines/kept/export").await.is(200);
    assert_eq!(owner.post("/v1/pipelines/import?name=again", file).await.is(201)["visibility"], "private");

    // A share of a private pipeline gives no more than it says, whatever the role.
    owner.post("/v1/pipelines/hush/shares", json!({"member": "other@example.com", "role": "viewer"})).await.is(201);
    assert_eq!(other.get("/v1/pipelines/hush").await.is(200)["allowed_actions"], json!(["view"]));
    other.get(&format!("/v1/runs/{}/logs", text(&run["id"]))).await.is(200);
    other.post("/v1/pipelines/hush/runs", json!({})).await.problem(403, "forbidden");
    other.get(&format!("/v1/runs/{}/rejects", text(&run["id"]))).await.problem(403, "forbidden");
    other.delete("/v1/pipelines/open").await.problem(403, "forbidden");
    other.patch("/v1/pipelines/open", json!({"visibility": "private"})).await.problem(403, "forbidden");
    owner.delete("/v1/pipelines/hush/shares/other@example.com").await.is(204);
    other.get("/v1/pipelines/hush/export").await.problem(404, "not_found");
}

async fn a_share_raises_rights_on_one_pipeline(service: Service) {
    let rig = with_files(service).await;
    let (admin, path) = (rig.api(), "/v1/pipelines/two%20words");
    rig.source.run("CREATE TABLE t (id integer)").await;
    let guest = member(admin, "guest@example.com", "viewer").await;
    let share = async |role: &str| {
        admin.post(&format!("{path}/shares"), json!({"member": "guest@example.com", "role": role})).await.is(201)
    };
    for name in ["two words", "other"] {
        admin.post("/v1/pipelines", copy(name, json!({}))).await.is(201);
    }
    admin.post("/v1/connections", json!({"name": "third", "type": "sqlite", "path": "third.db"})).await.is(201);
    admin.post("/v1/jobs", step(json!({"write_mode": "drop"}))).await.is(201);

    share("runner").await;
    let run = succeeded(guest.run("two%20words").await);
    guest.post(&format!("/v1/runs/{}/cancel", text(&run["id"])), json!({})).await.problem(409, "run_finished");
    guest.post("/v1/pipelines/other/runs", json!({})).await.problem(403, "forbidden");
    guest.patch(path, json!({"description": "x"})).await.problem(403, "forbidden");

    share("editor").await;
    let listed = guest.get("/v1/pipelines").await.is(200)["items"].take();
    assert_eq!(
        pluck(&listed, "allowed_actions"),
        [r#"["view"]"#, r#"["view","run","cancel","pause","publish","edit"]"#]
    );
    guest.put(&format!("{path}/steps/copy"), step(json!({"write_mode": "append"}))).await.is(200);
    guest.post(&format!("{path}/versions"), json!({"definition": {"steps": []}})).await.is(201);
    guest.put(&format!("{path}/schedule"), json!({"type": "cron", "cron": "0 0 29 2 *"})).await.is(200);
    let refused = [
        ("put", "/steps/copy", step(json!({"write_mode": "append", "destination": "third"}))),
        ("post", "/steps", json!({"name": "j", "type": "job", "job": "copy"})),
        ("post", "/steps/copy/save-as-job", json!({"name": "mine"})),
        ("post", "/shares", json!({"member": "guest@example.com", "role": "editor"})),
        ("post", "/endpoints", json!({"name": "e"})),
        ("patch", "", json!({"visibility": "private"})),
        ("delete", "", json!({})),
    ];
    for (method, ending, body) in refused {
        guest.send(guest.request(method, &format!("{path}{ending}")).json(&body)).await.problem(403, "forbidden");
    }
    assert_eq!(pluck(&guest.get(&format!("{path}/shares")).await.is(200)["items"], "role"), ["editor"]);
    for loss in [format!("{path}/shares/guest@example.com"), "/v1/members/guest@example.com".into()] {
        share("editor").await;
        guest.post(&format!("{path}/lock"), json!({})).await.is(200);
        admin.delete(&loss).await.is(204);
        assert_eq!(admin.patch(path, json!({"description": "x"})).await.is(200)["lock"], Value::Null);
        assert_eq!(pluck(&admin.get("/v1/pipelines").await.is(200)["items"], "lock"), ["null", "null"]);
    }
    assert_eq!(admin.get(&format!("{path}/shares")).await.is(200)["items"], json!([]));
}

async fn an_edit_lock_keeps_others_out(service: Service) {
    let rig = with_files(service).await;
    let (admin, lock) = (rig.api(), "/v1/pipelines/p/lock");
    let (holder, other) = (member(admin, "holder@example.com", "integrator").await, admin.key("integrator").await);
    admin.post("/v1/jobs", step(json!({"write_mode": "drop"}))).await.is(201);
    admin
        .post(
            "/v1/pipelines",
            json!({"name": "p", "definition": {"steps": [{"name": "s", "type": "job", "job": "copy"}]}}),
        )
        .await
        .is(201);
    admin.post("/v1/pipelines/p/publish", json!({})).await.is(200);
    let edit = async |client: &Client| client.patch("/v1/pipelines/p", json!({"description": "x"})).await;

    let taken = holder.post(lock, json!({})).await.is(200)["lock"].take();
    let job_edit = other.put("/v1/jobs/copy", step(json!({"write_mode": "append"}))).await;
    for refused in
        [edit(&other).await, edit(admin).await, other.post(lock, json!({})).await, other.delete(lock).await, job_edit]
    {
        assert_eq!(refused.problem(423, "locked")["lock"], taken);
    }
    assert_eq!(edit(&holder).await.is(200)["lock"]["holder"]["name"], "holder@example.com");
    other.post("/v1/pipelines/p/pause", json!({})).await.is(200);
    assert_eq!(holder.post(lock, json!({"seconds": 600})).await.is(200)["lock"]["taken_at"], taken["taken_at"]);

    for ender in [&holder, admin] {
        holder.post(lock, json!({})).await.is(200);
        ender.delete(lock).await.is(204);
        edit(&other).await.is(200);
    }
    holder.post(lock, json!({"seconds": 1})).await.is(200);
    eventually("the lock expires", async || other.get(lock).await.is(200)["lock"].is_null()).await;
    edit(&other).await.is(200);
}
