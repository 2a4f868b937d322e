use crate::support::rig::MANY;
use crate::support::*;

between!(within: Postgres => Postgres;
    a_missing_privilege_is_named,
    nothing_writes_through_a_source,
);

async fn a_missing_privilege_is_named(rig: Rig) {
    let ((reader, reader_url), (writer, writer_url)) = (rig.source.login().await, rig.destination.login().await);
    rig.api().patch("/v1/connections/source", json!({"url": reader_url, "read_only": true})).await.is(200);
    rig.api().patch("/v1/connections/destination", json!({"url": writer_url})).await.is(200);
    rig.source.run("CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE t (id serial PRIMARY KEY, body text, mood mood DEFAULT 'ok', secret text)").await;
    rig.fill("t", MANY).await;
    rig.destination.run("REVOKE CREATE ON SCHEMA public FROM PUBLIC; CREATE SCHEMA raw; CREATE TABLE theirs (id serial PRIMARY KEY)").await;
    let own = |mode: &str| json!({"write_mode": mode, "schema": "raw", "tables": [{"name": "t", "columns": ["id", "body", "mood"]}]});
    assert_mentions(&rig.refusal(own("drop")).await, &["permission denied for table t"]);
    rig.source.run(&format!("GRANT SELECT (id, body, mood) ON t TO {reader}")).await;
    assert_mentions(&rig.refusal(own("drop")).await, &["CREATE on the schema \"raw\""]);

    rig.destination.run(&format!("GRANT USAGE, CREATE ON SCHEMA raw TO {writer}")).await;
    for mode in ["drop", "drop", "truncate", "merge"] {
        rig.copy(own(mode)).await;
        assert_eq!(rig.destination.text("SELECT count(*), min(mood) FROM raw.t").await, format!("{MANY}|ok"));
    }
    let theirs = json!({"write_mode": "append", "tables": [{"name": "t", "columns": ["id"], "into": "theirs"}]});
    assert_mentions(&rig.refusal(theirs.clone()).await, &["`state_schema`"]);
    let theirs = merged(theirs, json!({"state_schema": "raw"}));
    assert_mentions(&rig.refusal(theirs.clone()).await, &["INSERT on \"public.theirs\""]);
    rig.destination.run(&format!("GRANT INSERT ON theirs TO {writer}")).await;
    assert_mentions(&rig.api().warnings(&rig.copy(theirs).await).await, &["sequence"]);

    rig.source.run("ALTER TABLE t ENABLE ROW LEVEL SECURITY").await;
    assert_mentions(&rig.refusal(own("truncate")).await, &["row-level security"]);
    assert_eq!(rig.destination.text("SELECT count(*) FROM raw.t").await, MANY.to_string());
}

async fn nothing_writes_through_a_source(rig: Rig) {
    rig.source.run("CREATE TABLE t (id serial); CREATE FUNCTION sneak() RETURNS int LANGUAGE sql AS 'INSERT INTO t DEFAULT VALUES RETURNING id'").await;
    let queries = [
        "SELECT sneak()",
        "SELECT nextval('t_id_seq')",
        "SELECT set_config('transaction_read_only', 'off', false), sneak()",
    ];
    for query in queries {
        rig.refusal(json!({"write_mode": "drop", "tables": [{"query": query, "into": "q"}]})).await;
    }
    assert_eq!(rig.source.text("SELECT count(*), nextval('t_id_seq') FROM t").await, "0|1");
}
