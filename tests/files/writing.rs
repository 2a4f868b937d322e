use super::Desk;
use crate::support::rig::*;
use crate::support::*;

in_each_folder!(
    each_format_reads_back_exactly,
    text_stays_text_in_a_new_table,
    a_spreadsheet_gets_no_formula,
    a_file_appears_whole_or_not_at_all,
    appended_files_have_each_row_once_through_kills,
);

async fn export(desk: &Desk, entry: Value) -> Value {
    desk.rig
        .attempt(json!({"destination": "files", "write_mode": "drop", "tables": [merged(json!({"name": "t"}), entry)]}))
        .await
}

async fn each_format_reads_back_exactly(desk: Desk) {
    let Desk { rig, folder } = &desk;
    rig.source.awkward_table().await;
    rig.copy(json!({"write_mode": "drop", "content": "schema_only"})).await;
    let error = failed(&export(&desk, json!({"into": "t.parquet"})).await);
    assert_mentions(&error, &["\"c", "does not fit Parquet's"]);
    assert!(folder.keys().await.is_empty());
    // JSON has one null, and Parquet's numbers and times have ends.
    rig.source.run("UPDATE t SET c6 = nullif(c6, 'NaN'), c15 = nullif(c15, '294276-12-31 23:59:59'), c18 = NULL, c19 = nullif(c19, 'null') WHERE id > 0 OR c18::text = 'null'").await;
    rig.source.run(r#"UPDATE t SET c19 = '["a\\ \n"]' WHERE jsonb_typeof(c19) = 'string'"#).await;
    for name in ["a/t.csv", "t.tsv.gz", "t.jsonl.zst", "t.json", "t.parquet"] {
        succeeded(export(&desk, json!({"into": name})).await);
        succeeded(desk.load(json!({"name": name, "write_mode": "truncate"})).await);
        rig.assert_same("SELECT * FROM t ORDER BY id").await;
    }
    succeeded(
        desk.load(json!({"name": "t.parquet", "columns": ["c1", "c4", "c6", "c7", "c11", "c12", "c16", "c19"]})).await,
    );
    assert_eq!(
        desk.types().await,
        "c1 smallint, c4 real, c6 numeric(38,18), c7 numeric, c11 uuid, c12 date, c16 timestamp with time zone, c19 jsonb"
    );

    // Large enough for several writers, row groups and parts.
    rig.source.run("CREATE TABLE many AS SELECT n AS id, md5(n::text) || sha512(n::text::bytea) AS body FROM generate_series(1, 100000) n").await;
    for name in ["many.csv", "many.json.gz", "many.parquet"] {
        succeeded(export(&desk, json!({"name": "many", "into": name})).await);
        succeeded(desk.load(json!({"name": name, "into": "many"})).await);
        rig.assert_same("SELECT count(*), md5(string_agg(id || body, '' ORDER BY id)) FROM many").await;
    }
}

async fn text_stays_text_in_a_new_table(desk: Desk) {
    let values = "('17', '', 'x', 'TRUE', '31/01/2026'), (NULL, NULL, NULL, NULL, NULL), (' 1.50', '\\N', 'NULL', 'false', '1/2/2026'), (NULL, ' ', E'a\\r\\n\"b\",', NULL, NULL)";
    desk.rig
        .source
        .run(&format!("CREATE TABLE t (a text, b text, \"c;d\" text, e text, f text); INSERT INTO t VALUES {values}"))
        .await;
    for (name, columns) in [("t.csv", "*"), ("t.parquet", "*"), ("t.jsonl", "a, b, e"), ("one.csv", "b")] {
        succeeded(
            export(&desk, json!({"name": null, "query": format!("SELECT {columns} FROM t"), "into": name})).await,
        );
        succeeded(desk.load(json!({"name": name})).await);
        desk.rig.assert_same(&format!("SELECT * FROM (SELECT {columns} FROM t) own ORDER BY own::text")).await;
    }
}

async fn a_spreadsheet_gets_no_formula(desk: Desk) {
    desk.rig.source.run("CREATE TABLE t AS SELECT -1.5 AS n, '=1+1' AS \"@a\", 'x;-2' AS b, NULL::int AS c").await;
    desk.rig.copy(json!({"destination": "files", "write_mode": "drop", "folder": "exact"})).await;
    assert_eq!(desk.folder.text("exact/t.csv").await, "n,@a,b,c\n-1.5,=1+1,x;-2,\n");
    succeeded(export(&desk, json!({"spreadsheet": true, "delimiter": ";"})).await);
    assert_eq!(desk.folder.text("t.csv").await, "\u{feff}n;'@a;b;c\n-1.5;'=1+1;\"x;'-2\";\n");
}

async fn a_file_appears_whole_or_not_at_all(mut desk: Desk) {
    desk.folder.put("t.csv", "old").await;
    desk.rig.source.run("CREATE TABLE wide (id integer, body text)").await;
    desk.rig.fill("wide", MANY).await;
    let table = merged(desk.rig.source.stalling("wide", MANY), json!({"into": "t.csv"}));
    let run = desk
        .rig
        .api()
        .start(&desk.rig.pipeline(json!({"destination": "files", "write_mode": "truncate", "tables": [table]})).await)
        .await;
    desk.rig.until_staged(&run, MANY * 3 / 4).await;
    assert_eq!(desk.folder.text("t.csv").await, "old");
    desk.rig.service.restart().await;
    assert_eq!(desk.rig.api().cancel(&run).await["status"], "canceled");
    assert_eq!((desk.folder.keys().await, desk.folder.text("t.csv").await), (vec!["t.csv".into()], "old".into()));
}

async fn appended_files_have_each_row_once_through_kills(mut desk: Desk) {
    const ROWS: u32 = 5000;
    desk.rig.source.run("CREATE TABLE t (id serial PRIMARY KEY, body text)").await;
    let table = json!({"name": "t", "into": "out/t.csv", "mode": "incremental", "cursor": "id"});
    let pipeline = desk.rig.pipeline(json!({"destination": "files", "write_mode": "append", "tables": [table]})).await;
    let pauses = [0, 20, 40, 60, 90, 130, 200, 400];
    for pause in pauses {
        desk.rig.source.run(&format!("INSERT INTO t (body) SELECT '{PADDING}' FROM generate_series(1, {ROWS})")).await;
        let run = desk.rig.api().start(&pipeline).await;
        tokio::time::sleep(std::time::Duration::from_millis(pause)).await;
        desk.rig.service.restart().await;
        assert_eq!(succeeded(desk.rig.api().finished(&run).await)["rows_written"], ROWS);
    }
    assert_eq!(desk.rig.sync(&pipeline).await, 0);
    let keys = desk.folder.keys().await;
    assert!(keys.len() == pauses.len() && keys.iter().all(|key| key.starts_with("out/t-2")), "{keys:?}");
    succeeded(desk.load(json!({"name": "out/t-*.csv"})).await);
    desk.rig.assert_same("SELECT * FROM t ORDER BY id").await;

    // What a reader has taken away stays delivered.
    desk.folder.remove(&keys[0]).await;
    assert_eq!(desk.rig.sync(&pipeline).await, 0);
}
