use super::{Desk, gzip, lines};
use crate::support::rig::*;
use crate::support::*;

in_each_folder!(
    a_pattern_is_a_table_for_each_file_or_one_for_all,
    values_are_read_as_the_table_has_them,
    a_large_file_is_cut_only_between_rows,
    variables_are_parts_of_names,
);
cases!(within_memory: [ignore = "needs tests/run"] (crate::files::Desk::new(false, &[("ACEQUIA_MEMORY_BUDGET_MB", "8")])) a_file_ten_times_the_budget_loads);

async fn a_pattern_is_a_table_for_each_file_or_one_for_all(desk: Desk) {
    desk.folder.put("in/a.CSV", "id,name\n1,Ada\n").await;
    desk.folder.put("in/b.csv", "Name;extra;ID\nKim;x;2,5\n").await;
    desk.folder.put("in/old/c.csv.gz", gzip("id,name\n3,Lee\n")).await;
    for ignored in ["in/.half.csv", "in/notes.md", "in/skip.csv"] {
        desk.folder.put(ignored, "x,y\n\"").await;
    }
    let step = json!({"source": "files", "write_mode": "drop", "tables": ["in/**"], "exclude": ["skip.*"]});
    let run = desk.rig.copy(step.clone()).await;
    assert_eq!(outcomes(&run), ["a:succeeded", "b:succeeded", "c:succeeded"]);
    assert_mentions(&desk.rig.api().warnings(&run).await, &["\"in/notes.md\"", "left out"]);

    desk.rig.copy(merged(step, json!({"tables": [{"name": "in/*.csv", "into": "t"}]}))).await;
    assert_eq!(desk.types().await, "id numeric(21,1), name text, extra text");
    assert_eq!(desk.select("SELECT * FROM t ORDER BY id").await, "1.0|Ada|NULL; 2.5|Kim|x");
    assert_mentions(&failed(&desk.load(json!({"name": "in/*.csv"})).await), &["in/skip.csv: line 2 opens a quote"]);
    assert_mentions(&failed(&desk.load(json!({"name": "in/nope.csv"})).await), &["there is no file \"in/nope.csv\""]);

    let api = desk.rig.api();
    let listed = api.get("/v1/connections/files/tables").await.is(200);
    assert_eq!(pluck(&listed["items"], "full_name"), ["in/a.CSV", "in/b.csv", "in/old/c.csv.gz", "in/skip.csv"]);
    let described = api.get("/v1/connections/files/tables/in%2Fb.csv").await.is(200);
    assert_eq!(
        (pluck(&described["columns"], "type"), &described["estimated_rows"]),
        (vec!["text".into(), "text".into(), "decimal(18,1)".into()], &json!(1))
    );
    api.get("/v1/connections/files/tables/nope.csv").await.is(404);
    let verify = json!({"name": "same", "type": "verify", "source": "files", "destination": "destination", "tables": ["in/a.CSV", "in/b.csv"]});
    succeeded(api.run_steps(json!([verify])).await);
}

async fn values_are_read_as_the_table_has_them(desk: Desk) {
    desk.rig.destination.run("CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE t (id int PRIMARY KEY, code text, day text, ok boolean, mood mood, doc jsonb, raw bytea)").await;
    let rows =
        "1;1,50;03/04/2026;t;ok;\"{\"\"a\"\": 1}\";\\x00ff\nn/a;x;x;f;ok;;\n3;too;few\n1;TRUE;;0;;;\n4;;;1;;[];\\x\n";
    desk.folder.put("a.csv", format!("id;code;day;ok;mood;doc;raw\n{rows}")).await;
    assert_mentions(
        &failed(&desk.load(json!({"name": "a.csv", "write_mode": "merge"})).await),
        &["line 4 has 3 fields"],
    );
    let run = succeeded(desk.load(json!({"name": "a.csv", "write_mode": "merge", "on_row_error": "reject"})).await);
    assert_eq!(
        desk.select("SELECT * FROM t ORDER BY id").await,
        "1|TRUE|NULL|f|NULL|NULL|NULL; 4|NULL|NULL|t|NULL|[]|\\x"
    );
    let reasons = pluck(&json!(desk.rig.set_aside(&run, "rejects").await), "reason");
    assert_mentions(&reasons[0], &["line 3", "\"id\"", "not a number"]);
    assert_mentions(&reasons[1], &["line 4 has 3 fields"]);
    succeeded(
        desk.load(json!({"name": "a.csv", "write_mode": "truncate", "on_row_error": "reject", "limit": 1})).await,
    );
    assert_eq!(desk.select("SELECT * FROM t").await, r#"1|1,50|03/04/2026|t|ok|{"a": 1}|\x00ff"#);
}

async fn a_large_file_is_cut_only_between_rows(desk: Desk) {
    // In the second, nearly every line break is inside quotes, and what follows one looks like a row.
    for (body, breaks) in
        [(format!("{PADDING}é{PADDING}"), 0), (format!("\"{}\"", "\n7,é and some more text".repeat(5)), 5)]
    {
        let file = lines("id,body", 90_000, |id| format!("{id},{body}"));
        desk.folder.put("a.csv", &file).await;
        succeeded(desk.load(json!({"name": "a.csv"})).await);
        assert_eq!(
            desk.select("SELECT count(*), count(DISTINCT id), count(DISTINCT body) FROM t").await,
            "90000|90000|1"
        );
        let last_line = format!("line {}", 90_000 * (1 + breaks) + 2);
        desk.folder.put("a.csv", format!("{file}x,y\n")).await;
        assert_mentions(
            &failed(&desk.load(json!({"name": "a.csv", "types": {"id": "bigint"}})).await),
            &[&last_line, "\"id\""],
        );
    }
}

async fn variables_are_parts_of_names(desk: Desk) {
    desk.folder.put("in/mon/a.csv", "id\n1\n").await;
    let table = json!({"name": "in/{pipeline:day}/*.csv", "into": "all-{pipeline:day}.jsonl"});
    let copy = step(
        json!({"source": "files", "destination": "files", "write_mode": "drop", "tables": [table], "folder": "out/{pipeline:day}"}),
    );
    let api = desk.rig.api();
    let pipeline =
        api.define(json!({"variables": {"day": {"default": "mon", "overridable": true}}, "steps": [copy]})).await;
    succeeded(api.run(&pipeline).await);
    assert_eq!(desk.folder.text("out/mon/all-mon.jsonl").await, "{\"id\":1}\n");
    for day in ["..", "mon/../mon", "*"] {
        assert_mentions(&failed(&api.run_with(&pipeline, json!({"day": day})).await.is(201)), &["stands in a path"]);
    }
}

async fn a_file_ten_times_the_budget_loads(desk: Desk) {
    let body = PADDING.repeat(40);
    desk.folder.put("small.csv", lines("id,body", 10_000, |id| format!("{id},{body}"))).await;
    desk.folder.put("big.csv", lines("id,body", 100_000, |id| format!("{id},{body}"))).await;
    succeeded(desk.load(json!({"name": "small.csv"})).await);
    let before = desk.rig.service.peak_megabytes();
    succeeded(desk.load(json!({"name": "big.csv"})).await);
    assert_eq!(
        desk.select("SELECT count(DISTINCT id), sum(length(body)) FROM t").await,
        format!("100000|{}", 100_000 * body.len())
    );
    // The file has 200 MB.
    assert!(desk.rig.service.peak_megabytes().zip(before).is_none_or(|(peak, before)| peak < before + 40));
}
