use super::Desk;
use crate::support::rig::*;
use crate::support::*;

cases!(to_a_bucket: [ignore = "needs tests/run"] (crate::files::Desk::new(true, &[])) the_test_names_what_is_wrong a_secret_stays_with_its_endpoint);
between!(to_a_folder: Sqlite => Sqlite; no_path_leads_out, options_that_would_do_nothing_are_faults);

async fn the_test_names_what_is_wrong(desk: Desk) {
    let api = desk.rig.api();
    let tested = api.post("/v1/connections/files/test", json!({})).await.is(200);
    assert_eq!(json!([tested["ok"], tested["can_read"], tested["can_write"]]), json!([true, true, true]));
    assert!(desk.folder.keys().await.is_empty());
    let cases = [
        (json!({"secret_access_key": "wrong"}), "sign_in", "SignatureDoesNotMatch"),
        (json!({"bucket": "missing"}), "database", "NoSuchBucket"),
        (json!({"access_key_id": null, "secret_access_key": null}), "privilege", "AccessDenied"),
    ];
    for (change, stage, cause) in cases {
        let name = unique("bucket");
        api.post("/v1/connections", merged(merged(json!({"name": name}), desk.folder.settings.clone()), change))
            .await
            .is(201);
        let failure = &api.post(&format!("/v1/connections/{name}/test"), json!({})).await.is(200)["failure"];
        assert_eq!(failure["stage"], stage, "{failure}");
        assert_mentions(&failure["detail"], &[cause]);
    }
}

async fn a_secret_stays_with_its_endpoint(desk: Desk) {
    let (api, path) = (desk.rig.api(), "/v1/connections/files");
    let shown = api.patch(path, json!({"prefix": "/other/"})).await.is(200);
    assert!(
        shown["prefix"] == "other" && !shown.to_string().contains(text(&desk.folder.settings["secret_access_key"]))
    );
    assert_eq!(api.post(&format!("{path}/test"), json!({})).await.is(200)["ok"], true);
    assert_eq!(
        api.patch(path, json!({"endpoint": "https://elsewhere.example"})).await.faults(),
        ["/secret_access_key"]
    );
    assert_eq!(api.patch(path, json!({"password": "x"})).await.faults(), ["/password"]);
    assert_eq!(api.patch(path, json!({"bucket": "s3://a/b"})).await.faults(), ["/bucket"]);
}

async fn no_path_leads_out(rig: Rig) {
    let folder = Folder::on_disk(&rig.service).connect(&rig.service, "files").await;
    let (inside, outside) = (rig.service.files().join("folder"), rig.service.data().join("outside"));
    std::fs::create_dir(&outside).unwrap();
    std::fs::write(outside.join("secret.csv"), "a\n1\n").unwrap();
    for (link, target) in
        [("door", outside.clone()), ("window.csv", outside.join("secret.csv")), ("circle", inside.clone())]
    {
        std::os::unix::fs::symlink(target, inside.join(link)).unwrap();
    }
    folder.put("own.csv", "a\n2\n").await;
    let run = rig.copy(json!({"source": "files", "write_mode": "drop", "tables": ["**/*.csv"]})).await;
    assert_eq!(outcomes(&run), ["own:succeeded"]);
    let absolute = outside.join("secret.csv").display().to_string();
    for path in ["door/secret.csv", "window.csv", "../../outside/secret.csv", &absolute] {
        let read = json!({"source": "files", "write_mode": "drop", "tables": [path]});
        let write = json!({"source": "destination", "destination": "files", "write_mode": "drop", "tables": [{"name": "own", "into": path}]});
        for step in [read, write] {
            assert_mentions(&failed(&rig.attempt(step).await), &["not a path inside"]);
        }
    }
    assert_eq!(std::fs::read_to_string(outside.join("secret.csv")).unwrap(), "a\n1\n");
    assert_eq!(
        rig.api().post("/v1/connections", json!({"name": "up", "type": "files", "path": ".."})).await.faults(),
        ["/path"]
    );
    let onto_itself = json!({"source": "files", "destination": "files", "write_mode": "drop", "tables": ["own.csv"]});
    assert_mentions(&failed(&rig.attempt(onto_itself).await), &["that it writes"]);
    folder.put("own-1.csv", "a\n3\n").await;
    let tables = json!([{"name": "own-*.csv", "into": "own.csv"}]);
    let beside_itself = json!({"source": "files", "destination": "files", "write_mode": "append", "tables": tables});
    assert_mentions(&failed(&rig.attempt(beside_itself).await), &["that it writes"]);
}

async fn options_that_would_do_nothing_are_faults(rig: Rig) {
    Folder::on_disk(&rig.service).connect(&rig.service, "files").await;
    let (from_files, to_files) = (json!({"source": "files"}), json!({"destination": "files"}));
    let cases = [
        (json!({}), json!({"name": "t", "encoding": "utf-16"}), "/encoding"),
        (json!({}), json!({"name": "t*", "into": "u"}), "/into"),
        (from_files.clone(), json!({"name": "a.csv", "encoding": "klingon"}), "/encoding"),
        (from_files.clone(), json!({"name": "a.csv", "types": {"a": "money"}}), "/types/a"),
        (from_files.clone(), json!({"name": "a.csv", "sheet": "one"}), "/sheet"),
        (from_files.clone(), json!({"name": "a.csv", "where": "a > 1"}), "/where"),
        (from_files.clone(), json!({"name": "a.csv", "spreadsheet": true}), "/spreadsheet"),
        (from_files.clone(), json!({"name": "*.csv", "mode": "incremental"}), "/into"),
        (from_files, json!({"name": "*.csv", "into": "t", "mode": "incremental", "cursor": "a"}), "/cursor"),
        (to_files.clone(), json!({"name": "t", "write_mode": "merge"}), "/write_mode"),
        (to_files.clone(), json!({"name": "t", "into": "t.xlsx"}), "/into"),
        (to_files, json!({"name": "t", "into": "t.csv", "format": "parquet"}), "/format"),
    ];
    for (sides, table, pointer) in cases {
        let definition = json!({"steps": [step(merged(sides, json!({"write_mode": "append", "tables": [table]})))]});
        let faults = rig.api().post("/v1/pipelines/validate", json!({"definition": definition})).await.faults();
        assert_eq!(faults, [format!("/definition/steps/0/tables/0{pointer}")]);
    }
}
