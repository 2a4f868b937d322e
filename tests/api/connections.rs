use super::{member, with_files};
use crate::support::rig::{failed, step};
use crate::support::*;

on_each_store!(
    secrets_go_in_only,
    a_new_host_needs_the_secret_again,
    urls_that_reach_too_far_are_refused,
    files_stay_inside_the_files_folder,
    only_an_admin_lifts_read_only,
    a_connection_in_use_keeps_its_name,
    tables_are_listed_and_described,
);

fn postgres(url: &str) -> Value {
    json!({"name": "shop", "type": "postgres", "url": url})
}

async fn secrets_go_in_only(mut service: Service) {
    service.restart_with(&[("ACEQUIA_LOG", "debug")]).await;
    let api = &service.api;
    let created = api.post("/v1/connections", postgres("postgres://reader:hunter%4022@127.0.0.1:1/shop")).await.is(201);
    assert_eq!(
        (&created["url"], &created["has_password"]),
        (&json!("postgres://reader@127.0.0.1:1/shop"), &json!(true))
    );

    let mut seen = vec![created, api.get("/v1/connections").await.is(200)];
    seen.push(api.post("/v1/connections/shop/test", json!({})).await.is(200));
    assert_eq!(seen[2]["failure"]["stage"], "network");
    seen.push(api.get("/v1/connections/shop/tables").await.problem(424, "connection_failed"));
    for url in [
        "postgres://u:hunter/22@localhost/db",
        "postgres://u:a@hunter/22@localhost/db",
        "postgres://u@localhost/db?password=hunter22",
    ] {
        seen.push(api.post("/v1/connections", postgres(url)).await.is(422));
    }
    seen.push(
        api.post("/v1/connections", json!({"name": "x", "type": "postgres", "url": ["hunter22"], "tls": "hunter22"}))
            .await
            .is(422),
    );
    let stored = service.store().await.text("SELECT * FROM connections").await;
    let everything = format!("{seen:?}{stored}{}", service.log());
    assert!(!everything.contains("hunter") && !everything.contains(&hex::encode("hunter")), "{everything}");
}

async fn a_new_host_needs_the_secret_again(service: Service) {
    let api = &service.api;
    api.post("/v1/connections", postgres("postgres://reader:secret@localhost/shop")).await.is(201);
    let edit = |change: Value| api.patch("/v1/connections/shop", change);
    assert_eq!(edit(json!({"url": "postgres://reader@LOCALHOST:5432/other"})).await.is(200)["has_password"], true);
    for moved in ["postgres://reader@127.0.0.2/shop", "postgres://reader@localhost:6543/shop"] {
        assert_eq!(edit(json!({"url": moved})).await.faults(), ["/password"]);
    }
    edit(json!({"url": "postgres://reader@127.0.0.2/shop", "password": "again"})).await.is(200);
    assert_eq!(edit(json!({"password": ""})).await.is(200)["has_password"], false);
    assert_eq!(edit(json!({"path": "a.db"})).await.faults(), ["/path"]);
    assert_eq!(edit(json!({"type": "sqlite"})).await.faults(), ["/type"]);
}

/// Creating a connection reaches nothing, so none of these is ever dialed.
async fn urls_that_reach_too_far_are_refused(service: Service) {
    let urls = [
        "postgres://u@%2Fvar%2Frun%2Fpostgresql/db",
        "postgres:///db?host=/var/run/postgresql",
        "postgres://u@localhost/db?sslrootcert=/etc/passwd",
        "postgres://u@localhost/db?hostaddr=127.0.0.2",
        "postgres://u@localhost/db?sslmode=sometimes",
        "postgres://localhost/db",
        "http://u@localhost/db",
    ];
    for url in urls {
        assert_eq!(service.api.post("/v1/connections", postgres(url)).await.faults(), ["/url"], "{url}");
    }
    let with_path =
        merged(postgres("postgres://u@localhost/db"), json!({"tls": {"ca_certificate": "/etc/ssl/ca.pem"}}));
    assert_eq!(service.api.post("/v1/connections", with_path).await.faults(), ["/tls/ca_certificate"]);
}

async fn files_stay_inside_the_files_folder(service: Service) {
    let (api, files, outside) = (&service.api, service.files(), service.data().join("outside.db"));
    Database::file(outside.clone()).run("CREATE TABLE private (x)").await;
    std::os::unix::fs::symlink(&outside, files.join("link.db")).unwrap();
    std::os::unix::fs::symlink(service.data(), files.join("folder")).unwrap();
    std::os::unix::fs::symlink(service.data().join("nothing.db"), files.join("dangling.db")).unwrap();
    let create = |path: &str| api.post("/v1/connections", json!({"name": "file", "type": "sqlite", "path": path}));
    for path in
        ["../outside.db", outside.to_str().unwrap(), "link.db", "folder/new.db", "dangling.db", "new/../../x.db", "."]
    {
        assert_eq!(create(path).await.faults(), ["/path"], "{path}");
    }

    create("later.db").await.is(201);
    let missing = api.post("/v1/connections/file/test", json!({"use_as": "source"})).await.is(200);
    assert_eq!(missing["failure"]["stage"], "name");
    assert!(!files.join("later.db").exists());
    std::os::unix::fs::symlink(&outside, files.join("later.db")).unwrap();
    api.get("/v1/connections/file/tables").await.is(424);

    std::fs::remove_file(files.join("later.db")).unwrap();
    std::fs::write(files.join("later.db"), "id,name\n".repeat(100)).unwrap();
    assert_eq!(api.post("/v1/connections/file/test", json!({})).await.is(200)["failure"]["stage"], "database");
}

async fn only_an_admin_lifts_read_only(service: Service) {
    let rig = with_files(service).await;
    rig.source.run("CREATE TABLE t (id integer)").await;
    let (pipeline, path) = (rig.pipeline(json!({"write_mode": "drop"})).await, "/v1/connections/destination");
    let integrator = member(rig.api(), "dev@example.com", "integrator").await;
    integrator.patch(path, json!({"read_only": true})).await.is(200);

    assert_mentions(&failed(&rig.api().run(&pipeline).await), &["read-only"]);
    assert_eq!(rig.destination.text("SELECT count(*) FROM sqlite_schema").await, "0");
    let another = json!({"name": "another", "definition": {"steps": [step(json!({"write_mode": "drop"}))]}});
    assert_eq!(integrator.post("/v1/pipelines", another).await.faults(), ["/definition/steps/0/destination"]);

    integrator.patch(path, json!({"read_only": false})).await.is(403);
    integrator.delete(path).await.is(403);
    assert_eq!(integrator.patch(path, json!({"description": "still"})).await.is(200)["read_only"], true);
    rig.api().patch(path, json!({"read_only": false})).await.is(200);
    assert_eq!(rig.api().run(&pipeline).await["status"], "succeeded");
}

async fn a_connection_in_use_keeps_its_name(service: Service) {
    let rig = with_files(service).await;
    let (api, pipeline) = (rig.api(), rig.pipeline(json!({"write_mode": "drop"})).await);
    let refusal = api.patch("/v1/connections/source", json!({"name": "shop"})).await.problem(409, "in_use");
    assert_eq!(pluck(&refusal["used_by"], "name"), [pipeline.as_str()]);
    api.delete("/v1/connections/destination").await.problem(409, "in_use");

    api.put(&format!("/v1/pipelines/{pipeline}/definition"), json!({"steps": []})).await.is(200);
    api.patch("/v1/connections/source", json!({"name": "destination"})).await.problem(409, "name_taken");
    api.patch("/v1/connections/source", json!({"name": "shop"})).await.is(200);
    api.delete("/v1/connections/destination").await.is(204);
    assert_eq!(api.names("/v1/connections?type=sqlite").await, ["shop"]);
}

async fn tables_are_listed_and_described(service: Service) {
    let rig = with_files(service).await;
    rig.source.run(include_str!("../../examples/shop.sql")).await;
    rig.source.run(r#"CREATE VIEW "paid/orders" AS SELECT * FROM orders"#).await;
    let (api, path) = (rig.api(), "/v1/connections/source/tables");
    let first = api.get(&format!("{path}?limit=3&total=true")).await.is(200);
    assert_eq!(
        (pluck(&first["items"], "name").join(" "), &first["total"]),
        ("customers order_items orders".into(), &json!(5))
    );
    assert_eq!(api.names(&format!("{path}?cursor={}", text(&first["next_cursor"]))).await, ["paid/orders", "products"]);
    assert_eq!(api.names(&format!("{path}?kind=view")).await, ["paid/orders"]);

    let orders = api.get(&format!("{path}/orders")).await.is(200);
    assert_eq!(pluck(&orders["columns"], "logical_type"), ["integer", "integer", "text", "date"]);
    assert_eq!((&orders["primary_key"], &orders["estimated_rows"]), (&json!(["id"]), &json!(2000)));
    assert_eq!(pluck(&orders["foreign_keys"], "references_table"), ["customers"]);
    assert_eq!(api.get(&format!("{path}/paid%2Forders")).await.is(200)["kind"], "view");
    api.get(&format!("{path}/nothing")).await.is(404);
}
