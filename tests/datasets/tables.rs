//! Datasets through their own endpoints.

use std::sync::Arc;

use object_store::local::LocalFileSystem;

use crate::files::lines;
use crate::support::rig::*;
use crate::support::*;

/// A service, and the place where it keeps datasets.
struct Shelf(Service, Folder);

impl Shelf {
    async fn on_disk() -> Self {
        let service = Service::start(Engine::Sqlite, &[("ACEQUIA_MAX_UPLOAD_MB", "40")]).await;
        let store = Arc::new(LocalFileSystem::new_with_prefix(service.data().join("datasets")).unwrap());
        Self(service, Folder { store, settings: Value::Null })
    }

    async fn in_bucket() -> Self {
        let folder = Folder::in_bucket();
        let setting = |name: &str| text(&folder.settings[name]);
        let url = format!("s3://{}/{}", setting("bucket"), setting("prefix"));
        let settings = [
            ("ACEQUIA_DATASETS_URL", url.as_str()),
            ("ACEQUIA_DATASETS_ENDPOINT", setting("endpoint")),
            ("ACEQUIA_DATASETS_ACCESS_KEY_ID", setting("access_key_id")),
            ("ACEQUIA_DATASETS_SECRET_ACCESS_KEY", setting("secret_access_key")),
        ];
        Self(Service::start(Engine::Postgres, &settings).await, folder)
    }

    async fn until_it_has(&self, files: usize) {
        eventually("old files are swept", async || self.1.keys().await.len() == files).await;
    }
}

cases!(on_disk: [] (super::Shelf::on_disk())
    a_dataset_has_a_life_cycle a_reader_keeps_its_revision uploads_at_once_all_arrive an_upload_has_a_limit);
cases!(in_bucket: [ignore = "needs tests/run"] (super::Shelf::in_bucket())
    a_dataset_has_a_life_cycle a_reader_keeps_its_revision uploads_at_once_all_arrive);

async fn a_dataset_has_a_life_cycle(shelf: Shelf) {
    let api = &shelf.0.api;
    assert_eq!(api.upload("shop/tables/items?key=id", "id,name,price\n1,=A1,1.10\n2,b,2\n").await.is(201)["rows"], 2);
    api.upload("shop/tables/notes", r#"[{"text": "x"}]"#).await.is(201);
    api.upload("shop/tables/items?write_mode=append", "name,id,price\nc,3,3\n").await.is(200);
    let merged = api.upload("shop/tables/items?write_mode=merge", "id,price,tag\n2,5,\n4,6,\n2,7,new\n").await.is(200);
    assert_eq!(json!([merged["rows"], merged["rows_written"], merged["primary_key"]]), json!([4, 2, ["id"]]));
    api.upload("shop/tables/items?write_mode=append", "id\n1\n").await.is(422);
    api.upload("shop/tables/items?write_mode=merge&key=name", "id,name\n1,other\n").await.is(422);

    let page = api.get("/v1/datasets/shop/tables/items?limit=2&total=true").await.is(200);
    assert_eq!(
        (&page["total"], &page["items"][1]),
        (&json!(4), &json!({"id": 2, "name": "b", "price": "7.00", "tag": "new"}))
    );
    let next = format!("/v1/datasets/shop/tables/items?cursor={}", text(&page["next_cursor"]));
    assert_eq!(pluck(&api.get(&next).await.is(200)["items"], "id"), ["3", "4"]);
    let download = async |query: &str| {
        String::from_utf8(api.download(&format!("/v1/datasets/shop/tables/items/download?{query}")).await).unwrap()
    };
    assert_eq!(
        download("spreadsheet=false").await,
        "id,name,price,tag\n1,=A1,1.10,\n2,b,7.00,new\n3,c,3.00,\n4,,6.00,\n"
    );
    assert!(download("format=csv").await.starts_with("\u{feff}id,name,price,tag\n1,'=A1,1.10,\n"));
    assert!(download("format=jsonl").await.starts_with("{\"id\":1,\"name\":\"=A1\",\"price\":1.10,\"tag\":null}\n"));
    api.upload("shop/tables/items", "other\nx\n").await.is(200);
    api.get(&next).await.problem(409, "wrong_status");

    let (viewer, dataset) = (api.key("viewer").await, api.get("/v1/datasets/shop").await.is(200));
    assert_eq!(
        (pluck(&dataset["tables"], "name"), &dataset["revision"], &dataset["rows"]),
        (vec!["items".into(), "notes".into()], &json!(5), &json!(2))
    );
    assert_eq!(viewer.names("/v1/datasets").await, ["shop"]);
    viewer.get("/v1/datasets/shop/tables/items").await.is(403);
    api.get("/v1/datasets/shop/tables/nope").await.is(404);
    shelf.until_it_has(3).await;

    let copy = step(json!({"source": {"dataset": "shop"}, "destination": {"dataset": "copy", "mode": "new"}}));
    let pipeline = api.define(json!({"steps": [copy]})).await;
    assert_eq!(api.delete("/v1/datasets/shop").await.problem(409, "in_use")["used_by"][0]["name"], pipeline);
    api.delete(&format!("/v1/pipelines/{pipeline}")).await.is(204);
    api.delete(&format!("/v1/datasets/{}", text(&dataset["id"]))).await.is(204);
    api.get("/v1/datasets/shop").await.is(404);
    shelf.until_it_has(0).await;
}

async fn a_reader_keeps_its_revision(shelf: Shelf) {
    let api = &shelf.0.api;
    // More than the sockets hold, in many parts, so that most of them are opened after the delete.
    let part = |first: u32| lines("id,body", 2000, |id| format!("{},{}", first + id, PADDING.repeat(40)));
    for first in (0..16_000).step_by(2000) {
        assert!(api.upload("d/tables/t?write_mode=append", part(first)).await.status < 300);
    }
    let reading = api.request("get", "/v1/datasets/d/tables/t/download").send().await.unwrap();
    api.upload("d/tables/t", "id\n1\n").await.is(200);
    api.delete("/v1/datasets/d").await.is(204);
    assert_eq!(reading.text().await.unwrap().lines().count(), 16_001);
    shelf.until_it_has(0).await;
}

async fn uploads_at_once_all_arrive(shelf: Shelf) {
    let api = &shelf.0.api;
    let upload = async |id: u32| {
        api.upload(&format!("d/tables/t{}?write_mode=append", id % 4), format!("id\n{id}\n")).await.status
    };
    let statuses = futures_util::future::join_all((0..16).map(upload)).await;
    assert_eq!(statuses.iter().filter(|&&status| status == 201).count(), 4, "{statuses:?}");
    assert_eq!(pluck(&api.get("/v1/datasets/d").await.is(200)["tables"], "rows"), ["4"; 4]);
    shelf.until_it_has(17).await;
}

async fn an_upload_has_a_limit(shelf: Shelf) {
    let request = shelf.0.api.request("put", "/v1/datasets/d/tables/t").header("content-length", 41 << 20);
    assert_mentions(&shelf.0.api.send(request).await.problem(413, "body_too_large")["detail"], &["40 MB"]);
    assert_eq!(shelf.0.api.upload("%20d/tables/t?delimiter=ab", "a\n1\n").await.faults(), ["/dataset"]);
}
