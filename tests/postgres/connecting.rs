use crate::support::rig::MANY;
use crate::support::*;

between!(within: Postgres => Postgres;
    a_test_says_what_failed,
    tls_is_checked_as_far_as_the_mode_asks,
    the_services_environment_is_never_used,
    the_fewest_privileges_are_enough,
    nothing_writes_through_a_source,
);

/// The stage at which a connection of these settings fails, or else whether it is encrypted.
async fn outcome(rig: &Rig, settings: Value) -> String {
    let name = unique("c");
    rig.api().post("/v1/connections", merged(json!({"name": name, "type": "postgres"}), settings)).await.is(201);
    let result = rig.api().post(&format!("/v1/connections/{name}/test"), json!({})).await.is(200);
    assert_eq!(result["ok"], result["failure"].is_null());
    result["failure"]["stage"]
        .as_str()
        .unwrap_or(if result["encrypted"] == true { "encrypted" } else { "plain" })
        .to_owned()
}

fn changed(url: &str, change: impl FnOnce(&mut url::Url)) -> String {
    let mut url = url::Url::parse(url).unwrap();
    change(&mut url);
    url.into()
}

async fn a_test_says_what_failed(rig: Rig) {
    rig.source.run("CREATE TABLE t (id int); REVOKE CREATE ON SCHEMA public FROM PUBLIC").await;
    let (url, (_, powerless)) = (&rig.source.url, rig.source.login().await);
    let (_, shut_out) = rig.destination.login().await;
    rig.destination.run(&format!("REVOKE CONNECT ON DATABASE {} FROM PUBLIC", rig.destination.name())).await;
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let cases = [
        // A label this long is refused by the resolver itself, so no name server is asked.
        (format!("postgres://u@{}.invalid/db", "x".repeat(64)), "name"),
        (changed(url, |url| url.set_port(Some(1)).unwrap()), "network"),
        (format!("postgres://u@{}/db?connect_timeout=1", silent.local_addr().unwrap()), "network"),
        (format!("{url}?sslmode=verify-full"), "tls"),
        (changed(url, |url| url.set_password(Some("wrong")).unwrap()), "sign_in"),
        (changed(url, |url| url.set_path("nothing")), "database"),
        (powerless, "privilege"),
        (shut_out, "privilege"),
        (url.clone(), "encrypted"),
    ];
    for (url, expected) in cases {
        assert_eq!(outcome(&rig, json!({"url": url})).await, expected, "{url}");
    }
}

async fn tls_is_checked_as_far_as_the_mode_asks(rig: Rig) {
    let pem = |name: &str| std::fs::read_to_string(format!("{}/{name}", variable("ACEQUIA_TEST_TLS_DIR"))).unwrap();
    let (by_address, by_name) = (&rig.source.url, &rig.source.url.replace("127.0.0.1", "localhost"));
    rig.source.attempt("CREATE ROLE certified LOGIN SUPERUSER").await.ok();
    let certified = &changed(by_name, |url| url.set_username("certified").and(url.set_password(None)).unwrap());
    let cases = [
        (by_address, json!({"mode": "disable"}), "plain"),
        (by_address, json!({"mode": "require"}), "encrypted"),
        (by_address, json!({"mode": "require", "ca_certificate": pem("other-ca.pem")}), "tls"),
        (by_address, json!({"mode": "verify_ca", "ca_certificate": pem("ca.pem")}), "encrypted"),
        (by_address, json!({"ca_certificate": pem("ca.pem")}), "tls"),
        (by_name, json!({"ca_certificate": pem("ca.pem").replace('\n', "\r\n")}), "encrypted"),
        (by_name, json!({"ca_certificate": pem("other-ca.pem")}), "tls"),
        (certified, json!({"mode": "require"}), "tls"),
        (certified, json!({"client_certificate": pem("client.pem"), "client_key": pem("client.key")}), "encrypted"),
    ];
    for (url, tls, expected) in cases {
        assert_eq!(outcome(&rig, json!({"url": url, "tls": tls})).await, expected, "{url} {tls}");
    }
    assert!(!rig.api().get("/v1/connections").await.is(200).to_string().contains("PRIVATE KEY"));
}

async fn the_services_environment_is_never_used(mut rig: Rig) {
    let url = url::Url::parse(&rig.source.url).unwrap();
    rig.service.restart_with(&[("PGPASSWORD", url.password().unwrap()), ("PGDATABASE", "postgres")]).await;
    assert_eq!(
        outcome(&rig, json!({"url": changed(url.as_str(), |url| url.set_password(None).unwrap())})).await,
        "sign_in"
    );
}

async fn the_fewest_privileges_are_enough(rig: Rig) {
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
