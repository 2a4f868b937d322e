//! Files that are dropped in a folder, and loaded once each.

use object_store::ObjectStoreExt;

use super::{Desk, lines};
use crate::support::rig::*;
use crate::support::*;

in_each_folder!(
    each_file_is_loaded_once,
    a_slow_upload_is_loaded_after_a_newer_file,
    later_files_widen_the_table,
    kills_neither_lose_nor_double_a_file,
    a_dataset_is_not_replaced_without_a_table,
);
on_each_engine!(inferred_types_last_from_run_to_run);

async fn watching(desk: &Desk, options: Value) -> String {
    let table = merged(json!({"name": "in/*.csv", "into": "t", "mode": "incremental"}), options);
    desk.rig.pipeline(json!({"source": "files", "write_mode": "append", "tables": [table]})).await
}

async fn each_file_is_loaded_once(desk: Desk) {
    let (Desk { rig, folder }, pipeline) = (&desk, watching(&desk, json!({})).await);
    assert_mentions(&failed(&rig.api().run(&pipeline).await), &["no unprocessed files", "on_empty"]);
    folder.put("in/b.csv", "id\n1\n").await;
    folder.put("in/c.csv", "id\n2\n").await;
    assert_eq!(rig.sync(&pipeline).await, 2);
    assert_mentions(&failed(&rig.api().run(&pipeline).await), &["no unprocessed files"]);

    // One is new, one is gone, and one is put there again as it was.
    folder.put("in/a.csv", "id\n3\n").await;
    folder.remove("in/b.csv").await;
    folder.put("in/c.csv", "id\n2\n").await;
    assert_eq!(rig.sync(&pipeline).await, 1);
    folder.put("in/b.csv", "id\n1\n").await;
    folder.put("in/c.csv", "id\n4\n").await;
    assert_eq!(rig.sync(&pipeline).await, 1);
    assert_eq!(desk.select("SELECT id FROM t ORDER BY id").await, "1; 2; 3; 4");
    let state = &rig.sync_state(&pipeline).await["streams"][0];
    assert_eq!(pluck(&state["files"], "key"), ["in/a.csv", "in/b.csv", "in/c.csv"]);
    assert_eq!((&state["table"], &state["cursor_column"]), (&json!("in/*.csv"), &Value::Null));

    let table = json!({"name": "in/*.csv", "into": "t", "mode": "incremental", "on_empty": "succeed"});
    let definition = json!({"steps": [step(json!({"source": "files", "write_mode": "append", "tables": [table]}))]});
    rig.api().put(&format!("/v1/pipelines/{pipeline}/definition"), definition).await.is(200);
    assert_eq!(rig.sync(&pipeline).await, 0);
    let reset = format!("/v1/pipelines/{pipeline}/sync-state/reset");
    rig.api().post(&reset, json!({})).await.problem(409, "would_duplicate");
    assert_eq!(
        rig.api().post(&reset, json!({"allow_duplicates": true})).await.is(200)["streams"][0]["files"],
        json!([])
    );
    assert_eq!(rig.sync(&pipeline).await, 3);
    rig.destination.run("DROP TABLE t").await;
    assert_eq!(rig.sync(&pipeline).await, 3);
}

async fn a_slow_upload_is_loaded_after_a_newer_file(desk: Desk) {
    let pipeline = watching(&desk, json!({"on_empty": "succeed"})).await;
    let mut slow = desk.folder.store.put_multipart(&"in/a.csv".into()).await.unwrap();
    slow.put_part("id\n1\n".into()).await.unwrap();
    desk.folder.put("in/b.csv", "id\n2\n").await;
    assert_eq!(desk.rig.sync(&pipeline).await, 1);
    slow.complete().await.unwrap();
    assert_eq!((desk.rig.sync(&pipeline).await, desk.rig.sync(&pipeline).await), (1, 0));
    assert_eq!(desk.select("SELECT id FROM t ORDER BY id").await, "1; 2");
}

async fn later_files_widen_the_table(desk: Desk) {
    let pipeline = watching(&desk, json!({"write_mode": "merge", "key": ["id"]})).await;
    let files =
        ["id,n,zip,day\n1,1,00420,2026-01-31\n", "zip,id,n,day\n17,2,2.5,\n", "id,n,zip,day,more\n1,0.125,1.10,,x\n"];
    for (number, file) in files.iter().enumerate() {
        desk.folder.put(&format!("in/{number}.csv"), file).await;
        assert_eq!(desk.rig.sync(&pipeline).await, 1);
    }
    assert_eq!(desk.types().await, "id bigint, n numeric(23,3), zip text, day date, more text");
    assert_eq!(desk.select("SELECT * FROM t ORDER BY id").await, "1|0.125|1.10|NULL|x; 2|2.500|17|NULL|NULL");
    desk.folder.put("in/9.csv", "id,n,zip,day,more\n3,1,,soon,\n").await;
    assert_mentions(&failed(&desk.rig.api().run(&pipeline).await), &["in/9.csv: line 2", "\"day\""]);
}

async fn kills_neither_lose_nor_double_a_file(mut desk: Desk) {
    const ROWS: u32 = 20_000;
    let pipeline = watching(&desk, json!({"on_empty": "succeed"})).await;
    // The pauses spread the kills over planning, staging, publishing and the time after.
    let pauses = [0, 30, 80, 150, 250, 400, 700];
    for (round, pause) in (0..).zip(pauses) {
        desk.folder
            .put(&format!("in/{round}.csv"), lines("id,body", ROWS, |id| format!("{},{PADDING}", round * ROWS + id)))
            .await;
        let run = desk.rig.api().start(&pipeline).await;
        tokio::time::sleep(std::time::Duration::from_millis(pause)).await;
        desk.rig.service.restart().await;
        assert_eq!(succeeded(desk.rig.api().finished(&run).await)["rows_written"], ROWS);
    }
    assert_eq!(desk.rig.sync(&pipeline).await, 0);
    assert_eq!(
        desk.select("SELECT count(*), count(DISTINCT id) FROM t").await,
        format!("{0}|{0}", ROWS as usize * pauses.len())
    );
    assert_eq!(desk.rig.sync_state(&pipeline).await["streams"][0]["files"].as_array().unwrap().len(), pauses.len());
}

async fn inferred_types_last_from_run_to_run(rig: Rig) {
    let folder = Folder::on_disk(&rig.service).connect(&rig.service, "files").await;
    let table = json!({"name": "*.csv", "into": "t", "mode": "incremental"});
    let pipeline = rig.pipeline(json!({"source": "files", "write_mode": "append", "tables": [table]})).await;
    let rest = "00000000-0000-0000-0000-00000000000a,2026-01-31T10:00:00Z";
    for (id, (paid, n)) in [("true", "1"), ("FALSE", "2.5"), ("true", "n/a")].into_iter().enumerate() {
        folder.put(&format!("{id}.csv"), format!("id,paid,n,token,seen\n{id},{paid},{n},{rest}\n")).await;
        folder.put(&format!("{id}-blank.csv"), "\r\n").await;
        assert_eq!(rig.sync(&pipeline).await, 1);
    }
    assert_eq!(rig.destination.text("SELECT id, n FROM t WHERE id > 0 ORDER BY id").await, "1|2.5; 2|n/a");
    assert_eq!(
        rig.destination.text("SELECT count(*), count(DISTINCT token), count(DISTINCT seen) FROM t WHERE paid").await,
        "2|1|1"
    );
    // Another stream finds the columns there already.
    rig.copy(json!({"source": "files", "write_mode": "truncate", "tables": [{"name": "0.csv", "into": "t"}]})).await;
    assert_eq!(rig.destination.text("SELECT id FROM t WHERE paid").await, "0");
}

async fn a_dataset_is_not_replaced_without_a_table(desk: Desk) {
    desk.folder.put("a.csv", "id\n1\n").await;
    let tables = json!(["a.csv", {"name": "none/*.csv", "into": "t"}]);
    let dump = json!({"source": "files", "destination": {"dataset": "d", "mode": "overwrite"}, "tables": tables});
    assert_mentions(&failed(&desk.rig.attempt(dump.clone()).await), &["no file matches"]);
    desk.rig.api().get("/v1/datasets/d").await.is(404);
    let lenient = json!({"steps": [step(merged(dump, json!({"on_empty": "succeed"})))]});
    assert_mentions(&desk.rig.api().faults_of(lenient).await, &["without this table"]);
}
