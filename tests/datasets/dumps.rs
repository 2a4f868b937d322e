use crate::support::rig::*;
use crate::support::*;

on_each_engine!(every_value_comes_back, modes_say_what_a_dataset_keeps, a_dump_follows_its_source);
between!(within: Postgres => Postgres; each_plain_type_comes_back, the_loaded_database_is_the_dumped_one, a_dump_is_all_or_nothing);
between!(to_mariadb: Postgres => Mariadb; a_dump_loads_into_another_engine);
between!(from_mariadb: Mariadb => Postgres; a_dump_loads_into_another_engine);

fn dump(mode: &str, options: Value) -> Value {
    merged(json!({"destination": {"dataset": "d", "mode": mode}}), options)
}

/// Dumps into a new dataset, and loads that in the next step.
async fn through_a_dataset(rig: &Rig, load: Value) -> Value {
    let load =
        merged(json!({"name": "load", "source": {"dataset": "{pipeline:dump.dataset}"}, "write_mode": "drop"}), load);
    succeeded(rig.api().run_steps(json!([step(dump("new", json!({"name": "dump"}))), step(load)])).await)
}

async fn every_value_comes_back(rig: Rig) {
    rig.source.awkward_table().await;
    let run = through_a_dataset(&rig, json!({})).await;
    rig.assert_same("SELECT * FROM t ORDER BY id").await;
    let name = text(&run["steps"][0]["outputs"]["dataset"]);
    let dataset = rig.api().get(&format!("/v1/datasets/{name}")).await.is(200);
    assert!(name.starts_with("d-2"), "{name}");
    assert_eq!(json!([dataset["source"]["connection"], dataset["source"]["run_id"]]), json!(["source", run["id"]]));
    let original = rig.api().get("/v1/connections/source/tables/t").await.is(200);
    assert_eq!(pluck(&dataset["tables"][0]["columns"], "type"), pluck(&original["columns"], "type"));
    assert_eq!(dataset["tables"][0]["primary_key"], json!(["id"]));
    let page = rig.api().download(&format!("/v1/datasets/{name}/tables/t")).await;
    serde_json::from_slice::<serde::de::IgnoredAny>(&page).unwrap();
    assert!(
        rig.api().download(&format!("/v1/datasets/{name}/tables/t/download?format=parquet")).await.ends_with(b"PAR1")
    );

    let verify = json!({"name": "same", "type": "verify", "source": "source", "destination": {"dataset": name}, "tables": ["t"]});
    succeeded(rig.api().run_steps(json!([verify])).await);
    through_a_dataset(&rig, json!({"write_mode": "merge"})).await;
    rig.assert_same("SELECT * FROM t ORDER BY id").await;
    assert_eq!(rig.api().names("/v1/datasets").await.len(), 2);
}

/// A table without any of PostgreSQL's own types is read in another way, and each value here in a batch of its own.
async fn each_plain_type_comes_back(rig: Rig) {
    rig.source.awkward_table().await;
    let plain: Vec<_> =
        (0..20).filter(|column| ![14, 17].contains(column)).map(|column| format!("c{column}")).collect();
    let numbers =
        "(ARRAY['NaN', '-0.05', '0', '9999999.99'])[id]::numeric(9,2) AS a, (id * -0.00007)::numeric(18,17) AS b,
        (id * 1200)::numeric(3,-2) AS c, (ARRAY['Infinity', '-Infinity', '10000.00010', '0.000'])[id]::numeric AS d";
    rig.source.run(&format!("CREATE TABLE u AS SELECT id, {numbers}, {} FROM t; DROP TABLE t", plain.join(", "))).await;
    for write_mode in ["drop", "merge"] {
        let table = json!({"name": "u", "key": ["id"]});
        rig.copy(dump("overwrite", json!({"tables": [table], "write_mode": write_mode, "read_batch_size": 1}))).await;
        rig.copy(json!({"source": {"dataset": "d"}, "write_mode": "drop"})).await;
        rig.assert_same("SELECT * FROM u ORDER BY id").await;
    }
}

async fn the_loaded_database_is_the_dumped_one(rig: Rig) {
    rig.source
        .run(
            r#"CREATE EXTENSION citext; CREATE SCHEMA sales; CREATE TYPE mood AS ENUM ('sad', 'ok');
               CREATE DOMAIN price AS numeric(6,2) CHECK (VALUE > 0);
               CREATE TABLE people (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, email citext NOT NULL UNIQUE, moods mood[],
                   mood mood DEFAULT 'ok', best bigint, name text COLLATE "POSIX" CHECK (name <> ''), at timestamptz DEFAULT now());
               CREATE TABLE sales.people (id bigserial PRIMARY KEY, buyer int REFERENCES people ON DELETE CASCADE, cost price,
                   twice numeric GENERATED ALWAYS AS (cost * 2) STORED, raw bytea);
               ALTER TABLE people ADD FOREIGN KEY (best) REFERENCES sales.people DEFERRABLE;
               CREATE INDEX by_name ON people (lower(name)) WHERE mood <> 'sad'; CREATE TABLE "no key" (n int);
               INSERT INTO people (email, moods, name) VALUES ('A@b', '{sad}', E'a\tb\\N\n'), ('c@d', NULL, NULL);
               INSERT INTO sales.people (buyer, cost, raw) VALUES (1, 2.5, '\x005c'); UPDATE people SET best = 1"#,
        )
        .await;
    let run = through_a_dataset(&rig, json!({"preserve_schemas": true})).await;
    assert_eq!(rig.api().warnings(&run).await, "");
    let own = "relnamespace::regnamespace::text IN ('public', 'sales') AND relname NOT LIKE '\\_acequia%'";
    for query in [
        "SELECT * FROM people ORDER BY id",
        "SELECT * FROM sales.people",
        &format!("SELECT c.oid::regclass::text, relkind FROM pg_class c WHERE {own} ORDER BY 1"),
        &format!(
            "SELECT c.oid::regclass::text, attname, format_type(atttypid, atttypmod), attnotnull, attidentity, attgenerated, attcollation, pg_get_expr(adbin, adrelid)
             FROM pg_class c JOIN pg_attribute ON attrelid = c.oid LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum) WHERE {own} AND attnum > 0 ORDER BY 1, attnum"
        ),
        &format!("SELECT conname, pg_get_constraintdef(k.oid) FROM pg_constraint k JOIN pg_class c ON c.oid = conrelid WHERE {own} ORDER BY 1, 2"),
        &format!("SELECT pg_get_indexdef(c.oid) FROM pg_class c WHERE relkind = 'i' AND {own} ORDER BY 1"),
        "INSERT INTO people (email) VALUES ('e@f') RETURNING id, mood",
        "INSERT INTO sales.people (cost) VALUES (4) RETURNING id, twice",
    ] {
        rig.assert_same(query).await;
    }
    let name = text(&run["steps"][0]["outputs"]["dataset"]);
    assert_eq!(rig.api().rows(&format!("{name}/tables/sales.people")).await[0]["twice"], "5.00");
}

async fn a_dump_loads_into_another_engine(rig: Rig) {
    rig.source.run("CREATE TABLE a (id bigint PRIMARY KEY, n decimal(12,2) DEFAULT 5, code varchar(9) UNIQUE)").await;
    rig.source
        .run("CREATE TABLE b (id integer PRIMARY KEY, a bigint, day date, FOREIGN KEY (a) REFERENCES a (id))")
        .await;
    rig.source.run("INSERT INTO a VALUES (1, 1.10, 'x'); INSERT INTO b VALUES (1, 1, '0005-06-07')").await;
    through_a_dataset(&rig, json!({})).await;
    rig.both("INSERT INTO a (id) VALUES (2)").await;
    rig.assert_same("SELECT * FROM a LEFT JOIN b ON b.a = a.id ORDER BY a.id").await;
    assert!(rig.destination.attempt("INSERT INTO b (id, a) VALUES (2, 9)").await.is_err());
}

async fn modes_say_what_a_dataset_keeps(rig: Rig) {
    rig.source.run("CREATE TABLE a (id integer PRIMARY KEY, v varchar(9), w varchar(9)); CREATE TABLE b (id integer PRIMARY KEY)").await;
    rig.source.run("INSERT INTO a VALUES (1, 'old', 'kept'), (2, 'old', 'kept')").await;
    let tables = async || pluck(&rig.api().get("/v1/datasets/d").await.is(200)["tables"], "name");
    rig.copy(dump("overwrite", json!({}))).await;
    rig.source
        .run("DELETE FROM a WHERE id = 1; UPDATE a SET v = 'new', w = 'lost'; INSERT INTO a VALUES (3, 'new', 'lost')")
        .await;
    assert_eq!(
        rig.copy(dump("merge", json!({"tables": [{"name": "a", "columns": ["id", "v"]}]}))).await["rows_written"],
        2
    );
    let expected = json!([{"id": 1, "v": "old", "w": "kept"}, {"id": 2, "v": "new", "w": "kept"}, {"id": 3, "v": "new", "w": null}]);
    assert_eq!((rig.api().rows("d/tables/a").await, tables().await), (expected, vec!["a".into(), "b".into()]));
    rig.copy(dump("overwrite", json!({"tables": ["a"], "write_mode": "drop"}))).await;
    assert_eq!(
        (pluck(&rig.api().rows("d/tables/a").await, "id"), tables().await),
        (vec!["2".into(), "3".into()], vec!["a".into()])
    );

    let cases = [
        (dump("merge", json!({"write_mode": "drop"})), "/write_mode"),
        (json!({"destination": {"dataset": "d"}}), "/write_mode"),
        (dump("overwrite", json!({"mode": "incremental", "cursor": "id"})), "/tables/0/mode"),
        (json!({"source": {"dataset": "a/b"}, "write_mode": "drop"}), "/source/dataset"),
    ];
    for (options, pointer) in cases {
        let faults =
            rig.api().post("/v1/pipelines/validate", json!({"definition": {"steps": [step(options)]}})).await.faults();
        assert_eq!(faults, [format!("/definition/steps/0{pointer}")]);
    }
    assert_mentions(
        &failed(&rig.attempt(json!({"source": {"dataset": "nope"}, "write_mode": "drop"})).await),
        &["no dataset \"nope\""],
    );
}

async fn a_dump_follows_its_source(rig: Rig) {
    rig.source.run("CREATE TABLE t (id integer PRIMARY KEY, body varchar(80), c integer NOT NULL DEFAULT 1)").await;
    rig.fill("t", 3000).await;
    let table = json!({"name": "t", "mode": "incremental", "cursor": "c", "detect_deletes": "remove"});
    let pipeline = rig.pipeline(dump("merge", json!({"tables": [table]}))).await;
    assert_eq!((rig.sync(&pipeline).await, rig.sync(&pipeline).await), (3000, 0));
    rig.source.run("ALTER TABLE t ADD COLUMN n integer NOT NULL DEFAULT 5").await;
    rig.source.run("UPDATE t SET n = 6 WHERE id = 7; UPDATE t SET c = 2, body = 'changed' WHERE id % 100 = 0; DELETE FROM t WHERE id % 7 = 1").await;
    rig.source.retype("t", "c", "bigint").await;
    rig.source.run("INSERT INTO t VALUES (9000, NULL, 5000000000, 1)").await;
    rig.sync(&pipeline).await;
    rig.copy(json!({"source": {"dataset": "d"}, "write_mode": "drop"})).await;
    rig.assert_same("SELECT id, body, c, n FROM t ORDER BY id").await;
}

async fn a_dump_is_all_or_nothing(mut rig: Rig) {
    rig.source.run("CREATE TABLE a AS SELECT 1 AS id; CREATE TABLE wide (id integer, body text)").await;
    rig.copy(dump("overwrite", json!({}))).await;
    let before = rig.api().get("/v1/datasets/d").await.is(200);
    rig.source.run("INSERT INTO a VALUES (2)").await;
    rig.fill("wide", MANY).await;
    let broken = json!({"query": "SELECT 1 / (id - 9000) AS n FROM wide", "into": "wide"});
    assert_mentions(
        &failed(&rig.attempt(dump("overwrite", json!({"tables": ["a", broken]}))).await),
        &["division by zero"],
    );

    let stalling = merged(rig.source.stalling("wide", MANY), json!({"into": "wide"}));
    let run = rig.api().start(&rig.pipeline(dump("overwrite", json!({"tables": ["a", stalling]}))).await).await;
    rig.until_staged(&run, MANY * 3 / 4).await;
    rig.service.restart().await;
    assert_eq!(rig.api().cancel(&run).await["status"], "canceled");
    assert_eq!(rig.api().get("/v1/datasets/d").await.is(200), before);
    assert_eq!(rig.api().rows("d/tables/a").await, json!([{"id": 1}]));
    let folder = rig.service.data().join("datasets").read_dir().unwrap().next().unwrap().unwrap().path();
    eventually("only the first dump's files are left", async || folder.read_dir().unwrap().count() == 1).await;
}
