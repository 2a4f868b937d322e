use super::*;
use crate::support::rig::{failed, outcomes, step, succeeded};

on_each_engine!(
    a_value_stays_a_value,
    values_keep_their_types,
    statements_copy_tables_and_queries,
    a_varying_column_doubles_no_incremental_row,
);
between!(backslashes: Mariadb => Mariadb; a_value_stays_a_value_in_any_sql_mode);

const HOSTILE: [&str; 9] = [
    "x'; drop table t; --",
    "\\'; drop table t; -- ",
    "ends in \\",
    "\" or 1 = 1 /*",
    "$$; drop table t; $$",
    "{pipeline:id}",
    "two\nlines é 🦀 %_",
    "",
    "[a] `b`",
];

async fn a_value_stays_a_value(rig: Rig) {
    rig.both("CREATE TABLE t (id integer, body text)").await;
    let insert = "-- don't fill {pipeline:nothing}\nINSERT INTO t VALUES (1, {pipeline:v}), (2, 'it''s {pipeline:v}!')";
    let fill = merged(sql("fill", &format!("DELETE FROM t; {insert}")), json!({"connection": "source"}));
    let tables = json!([{"name": "t", "where": "body = {pipeline:v}"}, {"query": "SELECT * FROM t WHERE body = 'it''s {pipeline:v}!'", "into": "u"}]);
    let steps = json!([
        fill,
        step(json!({"write_mode": "truncate", "tables": tables})),
        set("s", json!({"w": "concat({pipeline:v}, '{pipeline:v}')"}))
    ]);
    let pipeline = rig.api().define(json!({"variables": {"v": {"overridable": true}}, "steps": steps})).await;
    for value in HOSTILE {
        let run = succeeded(rig.api().run_with(&pipeline, json!({"v": value})).await.is(201));
        assert_eq!(rig.destination.text("SELECT body FROM t").await, value);
        assert_eq!(rig.destination.text("SELECT body FROM u").await, format!("it's {value}!"));
        assert_eq!(run["steps"][2]["outputs"]["w"], value.repeat(2));
    }
    for misplaced in ["SELECT * FROM t_{pipeline:id}", "SELECT X'{pipeline:id}'", "SELECT {pipeline:id"] {
        assert_mentions(&rig.api().faults_of(json!({"steps": [sql("s", misplaced)]})).await, &["/steps/0/sql"]);
    }
}

async fn a_value_stays_a_value_in_any_sql_mode(rig: Rig) {
    let select = "SET sql_mode = 'NO_BACKSLASH_ESCAPES,ANSI_QUOTES'; SELECT {pipeline:v} AS a, '<{pipeline:v}>' AS b";
    let pipeline =
        rig.api().define(json!({"variables": {"v": {"overridable": true}}, "steps": [sql("s", select)]})).await;
    for value in HOSTILE {
        let run = succeeded(rig.api().run_with(&pipeline, json!({"v": value})).await.is(201));
        assert_eq!(run["steps"][0]["outputs"], json!({"a": value, "b": format!("<{value}>")}));
    }
    assert_mentions(
        &rig.api().faults_of(json!({"steps": [sql("s", "SELECT 'a\\'', {pipeline:id}")]})).await,
        &["twice"],
    );
}

async fn values_keep_their_types(rig: Rig) {
    rig.destination.run(&format!("CREATE TABLE t (day date, at {})", rig.destination.micros())).await;
    rig.destination.run("INSERT INTO t VALUES ('2026-01-31', '2026-01-31 10:00:00.000002')").await;
    let expressions = json!({
        "day": "date '2026-02-28' - interval '28 days'",
        "at": "timestamp '2026-01-31 10:00:00.000001'",
        "n": "-2", "big": "9007199254740993", "nothing": "NULL", "yes": "{pipeline:n} < 0",
    });
    let select = "SELECT 1-{pipeline:n} AS three, {pipeline:big} + 2 AS odd, {pipeline:nothing} AS missing, day AS same_day FROM t
                  WHERE day = {pipeline:day} AND at > {pipeline:at} AND at < {pipeline:runstartdate} AND {pipeline:yes}";
    let steps = json!([
        set("s", expressions),
        sql("q", select),
        set("then", json!({"sum": "{pipeline:three} + {pipeline:ODD}"}))
    ]);
    let run = succeeded(rig.api().run_steps(steps).await);
    assert_eq!(
        run["steps"][1]["outputs"],
        json!({"three": 3, "odd": 9007199254740995_u64, "missing": null, "same_day": "2026-01-31"})
    );
    assert_eq!(run["steps"][2]["outputs"]["sum"], 9007199254740998_u64);
}

async fn statements_copy_tables_and_queries(rig: Rig) {
    let quote = if rig.source.engine.is_mysql() { "`" } else { "\"" };
    let quoted = |sql: &str| sql.replace('"', quote);
    rig.source.run(&quoted(r#"CREATE TABLE "Orders" (id integer); CREATE TABLE "Log" ("it's" integer)"#)).await;
    rig.source.run(&quoted(r#"INSERT INTO "Orders" VALUES (1); INSERT INTO "Log" VALUES (7)"#)).await;
    let audit = "REPLICATE [Audit] SELECT '{pipeline:runstartdate}' AS [RunDate], [it's], '[x]' AS [a]]b] FROM [Log];";
    let run = rig.copy(json!({"write_mode": "drop", "tables": ["-- all of them\nreplicate [Orders]", audit]})).await;
    assert_eq!(outcomes(&run), ["Audit:succeeded", "Orders:succeeded"]);
    let started = text(&run["started_at"]).replace('T', " ");
    let row = rig.destination.rows(&quoted(r#"SELECT "RunDate", "it's", "a]b" FROM "Audit""#)).await.remove(0);
    assert!(row[0].as_ref().unwrap().starts_with(started.trim_end_matches('Z')), "{row:?}");
    assert_eq!(row[1..], [Some("7".into()), Some("[x]".into())]);
    let faults = rig
        .api()
        .faults_of(json!({"steps": [step(json!({"write_mode": "drop", "tables": ["REPLICATE [a] b"]}))]}))
        .await;
    assert_mentions(&faults, &["/steps/0/tables/0", "REPLICATE [Orders]"]);
}

async fn a_varying_column_doubles_no_incremental_row(rig: Rig) {
    rig.source.run("CREATE TABLE t (id integer, c integer); INSERT INTO t VALUES (1, 1), (2, 1)").await;
    let query = "SELECT '{pipeline:runstartdate}' AS loaded, t.* FROM t WHERE id > {pipeline:least}";
    let copy = step(
        json!({"write_mode": "append", "mode": "incremental", "cursor": "c", "tables": [{"query": query, "into": "t"}]}),
    );
    let definition =
        |least: u32| json!({"variables": {"least": {"default": least, "overridable": true}}, "steps": [copy]});
    let pipeline = rig.api().define(definition(1)).await;
    assert_eq!((rig.sync(&pipeline).await, rig.sync(&pipeline).await), (1, 0));

    // Another filter would skip the rows below the cursor without a word.
    assert_mentions(
        &failed(&rig.api().run_with(&pipeline, json!({"least": 0})).await.is(201)),
        &["one position", "least"],
    );
    let edit = rig.api().put(&format!("/v1/pipelines/{pipeline}/definition"), definition(0)).await;
    assert_eq!(edit.problem(409, "sync_state_required")["streams"][0]["changed"], json!(["variables"]));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn defaults_callers_and_steps_take_their_turns() {
    let (rig, _mock) = new_shop().await;
    let variables = json!({
        "fixed": {"default": "f"},
        "open": {"default": 1, "overridable": true},
        "day": {"type": "date", "overridable": true},
    });
    let seen = json!({"fixed": "{pipeline:fixed}", "open": "{pipeline:open} + 1", "next": "{pipeline:day} + interval '1 day'"});
    let after = set(
        "after",
        json!({"all": "concat_ws(' ', {pipeline:open}, {pipeline:id}, {pipeline:name}, {pipeline:q.id})"}),
    );
    let steps = json!([set("before", seen), sql("q", "SELECT 9 AS open, 5 AS id, 'x' AS name"), after]);
    let api = rig.api();
    let pipeline = api.define(json!({"variables": variables, "steps": steps})).await;
    let run = succeeded(api.run_with(&pipeline, json!({"open": "41", "day": "2026-01-31"})).await.is(201));
    assert_eq!(run["variables"], json!({"fixed": "f", "open": 41, "day": "2026-01-31"}));
    assert_eq!(run["steps"][0]["outputs"], json!({"fixed": "f", "open": 42, "next": "2026-02-01"}));
    assert_eq!(run["steps"][2]["outputs"]["all"], format!("9 {} {pipeline} 5", text(&run["pipeline_id"])));

    let refused = api.run_with(&pipeline, json!({"fixed": "g", "open": "1 or 1", "other": 1})).await.faults();
    assert_eq!(refused, ["/variables/day", "/variables/fixed", "/variables/open", "/variables/other"]);
    assert_eq!(api.run_with(&pipeline, json!({"RunStartDate": "x"})).await.faults(), ["/variables/RunStartDate"]);
    let rounded = api
        .request("post", &format!("/v1/pipelines/{pipeline}/runs"))
        .body(r#"{"variables": {"open": 1.000000000000000001}}"#);
    assert_eq!(api.send(rounded).await.faults(), ["/variables/open"]);
    let once = api.with_header("idempotency-key", "k");
    once.run_with(&pipeline, json!({"day": "2026-01-31"})).await.is(201);
    assert_eq!(once.run_with(&pipeline, json!({"day": "2026-02-01"})).await.faults(), ["/variables"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn unknown_and_contested_variables_are_errors() {
    let (rig, mock) = new_shop().await;
    let api = rig.api();
    let uses = |name: &str| merged(call("use"), json!({"query": {"v": format!("{{pipeline:{name}}}")}}));
    let (one, other) = (set("one", json!({"a": "1"})), sql("other", "SELECT max(id) AS A FROM t"));
    let faulty = [
        (json!({"steps": [uses("typo")]}), "/steps/0/query/v: there is no variable \"typo\""),
        (json!({"steps": [parallel("p", json!([[one], [uses("a")]]))]}), "/steps/0/branches/1/0/query/v"),
        (json!({"steps": [parallel("p", json!([[one], [other]]))]}), "/steps/0/branches: \"one\" and \"other\""),
        (json!({"steps": [set("s", json!({"a": "{pipeline:b}", "b": "{pipeline:a}"}))]}), "wait for each other"),
        (json!({"steps": [set("s", json!({"id": "1"}))]}), "/steps/0/set/id"),
        (json!({"steps": [], "variables": {"name": {"default": 1}}}), "/variables/name"),
        (json!({"steps": [], "variables": {"d": {"type": "date", "default": "03/04/2026"}}}), "/variables/d/default"),
        (
            json!({"steps": [step(json!({"write_mode": "drop", "tables": [{"name": "t", "into": "t_{pipeline:id}"}]}))]}),
            "/tables/0/into",
        ),
    ];
    for (definition, fault) in faulty {
        assert_mentions(&api.faults_of(definition).await, &[fault]);
    }
    let apart = parallel("p", json!([[one, uses("a")], [set("two", json!({"b": "2"}))]]));
    let run = succeeded(api.run_steps(json!([apart, set("sum", json!({"c": "{pipeline:a} + {pipeline:b}"}))])).await);
    assert_eq!(step_of(&run, "sum")["outputs"]["c"], 3);

    // What only a run can tell is an error then.
    let star = |name: &str| merged(sql(name, "SELECT * FROM t"), json!({"connection": "source"}));
    assert_mentions(&failed(&api.run_steps(json!([star("q"), uses("typo")])).await), &["no variable \"typo\""]);
    assert_mentions(
        &failed(&api.run_steps(json!([parallel("p", json!([[star("x")], [star("y")]])), uses("c")])).await),
        &["two branches"],
    );
    assert_mentions(&failed(&api.run_steps(json!([set("s", json!({"a": "NULL"})), uses("a")])).await), &["is null"]);
    assert_eq!(mock.heard().len(), 1);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn expressions_are_exact_or_refused() {
    let (rig, _mock) = new_shop().await;
    let expressions = json!({
        "days": "CAST(extract(epoch from {pipeline:runstartdate}) - extract(epoch from {pipeline:cutoff}) + 3600 AS bigint) / 86400",
        "sum": "CAST(0.1 + 0.2 AS text)",
        "label": "upper(substring(coalesce(NULL, 'abc') from 2)) || to_char(date '2026-01-31', '%Y%m')",
        "lazy": "CASE WHEN {pipeline:days} > 0 THEN 1 ELSE 1 / 0 END",
        "cutoff": "now() - interval '30 days'",
    });
    let mut outputs =
        succeeded(rig.api().run_steps(json!([set("s", expressions)])).await)["steps"][0]["outputs"].take();
    assert!(text(&outputs["cutoff"].take()).ends_with('Z'));
    assert_eq!(outputs, json!({"cutoff": null, "days": 30, "sum": "0.3", "label": "BC202601", "lazy": 1}));

    let deep = format!("1{}", " + 1".repeat(5000));
    for refused in
        ["9223372036854775807 + 1", "1 / 0", "nonsense(1)", "(SELECT 1 FROM t)", "SELECT 1", "sqrt(-1.0)", &deep]
    {
        assert_mentions(
            &rig.api().faults_of(json!({"steps": [set("s", json!({"a": refused}))]})).await,
            &["/steps/0/set/a"],
        );
    }
    let long = format!("1{}", " + 1".repeat(990));
    assert_eq!(rig.api().run_steps(json!([set("s", json!({"a": long}))])).await["steps"][0]["outputs"]["a"], 991);
}
