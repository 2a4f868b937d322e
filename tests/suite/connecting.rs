//! Reaching a server, and what a login needs there.

use crate::support::rig::MANY;
use crate::support::*;

on_each_server!(
    a_test_says_what_failed,
    tls_is_checked_as_far_as_the_mode_asks,
    the_services_environment_is_never_used,
    the_fewest_privileges_are_enough,
);

/// The stage at which a connection of these settings fails, or else whether it is encrypted.
async fn outcome(rig: &Rig, settings: Value) -> String {
    let name = unique("c");
    rig.api().post("/v1/connections", merged(rig.source.connection(&name), settings)).await.is(201);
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
    rig.source.run("CREATE TABLE t (id int)").await;
    let (url, (_, powerless)) = (&rig.source.url, rig.source.login().await);
    let scheme = url.split(':').next().unwrap();
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let cases = [
        // A label this long is refused by the resolver itself, so no name server is asked.
        (format!("{scheme}://u@{}.invalid/db", "x".repeat(64)), "name"),
        (changed(url, |url| url.set_port(Some(1)).unwrap()), "network"),
        (format!("{scheme}://u@{}/db?connect_timeout=1", silent.local_addr().unwrap()), "network"),
        (format!("{url}?sslmode=verify-full"), "tls"),
        (changed(url, |url| url.set_password(Some("wrong")).unwrap()), "sign_in"),
        (changed(url, |url| url.set_path("nothing")), "database"),
        (powerless, "privilege"),
        (url.clone(), "encrypted"),
    ];
    for (url, expected) in cases {
        assert_eq!(outcome(&rig, json!({"url": url})).await, expected, "{url}");
    }
}

async fn tls_is_checked_as_far_as_the_mode_asks(rig: Rig) {
    let pem = |name: &str| std::fs::read_to_string(format!("{}/{name}", variable("ACEQUIA_TEST_TLS_DIR"))).unwrap();
    let (by_address, by_name) = (&rig.source.url, &rig.source.url.replace("127.0.0.1", "localhost"));
    let by_certificate = match rig.source.engine.is_mysql() {
        true => "CREATE USER certified REQUIRE X509; GRANT ALL ON *.* TO certified",
        false => "CREATE ROLE certified LOGIN SUPERUSER",
    };
    // An earlier run against the same server may have made it.
    rig.source.attempt(by_certificate).await.ok();
    let certified = &changed(by_name, |url| url.set_username("certified").and(url.set_password(None)).unwrap());
    let cases = [
        (by_address, json!({"mode": "disable"}), "plain"),
        (by_address, json!({"mode": "require"}), "encrypted"),
        (by_address, json!({"mode": "require", "ca_certificate": pem("other-ca.pem")}), "tls"),
        (by_address, json!({"mode": "verify_ca", "ca_certificate": pem("ca.pem")}), "encrypted"),
        (by_address, json!({"ca_certificate": pem("ca.pem")}), "tls"),
        (by_name, json!({"ca_certificate": pem("ca.pem").replace('\n', "\r\n")}), "encrypted"),
        (by_name, json!({"ca_certificate": pem("other-ca.pem")}), "tls"),
        (certified, json!({"mode": "require"}), if rig.source.engine.is_mysql() { "sign_in" } else { "tls" }),
        (certified, json!({"client_certificate": pem("client.pem"), "client_key": pem("client.key")}), "encrypted"),
    ];
    for (url, tls, expected) in cases {
        assert_eq!(outcome(&rig, json!({"url": url, "tls": tls})).await, expected, "{url} {tls}");
    }
    assert!(!rig.api().get("/v1/connections").await.is(200).to_string().contains("PRIVATE KEY"));
}

async fn the_services_environment_is_never_used(mut rig: Rig) {
    let url = url::Url::parse(&rig.source.url).unwrap();
    rig.service.restart_with(&[("PGPASSWORD", url.password().unwrap()), ("MYSQL_PWD", url.password().unwrap())]).await;
    assert_eq!(
        outcome(&rig, json!({"url": changed(url.as_str(), |url| url.set_password(None).unwrap())})).await,
        "sign_in"
    );
}

async fn the_fewest_privileges_are_enough(rig: Rig) {
    rig.source.run("CREATE TABLE t (id integer PRIMARY KEY, body text); CREATE TABLE c (id integer, FOREIGN KEY (id) REFERENCES t (id))").await;
    rig.fill("t", MANY).await;
    for (name, database) in [("source", &rig.source), ("destination", &rig.destination)] {
        let (login, url) = database.login().await;
        database.run(&database.engine.least_grants(name == "destination", database.name(), &login)).await;
        rig.api().patch(&format!("/v1/connections/{name}"), json!({"url": url})).await.is(200);
        let test = async |usage: &str| {
            rig.api().post(&format!("/v1/connections/{name}/test"), json!({"use_as": usage})).await.is(200)
        };
        assert_eq!(test(name).await["failure"], Value::Null);
        assert_eq!(test("destination").await["ok"], name == "destination");
    }
    for mode in ["drop", "drop", "truncate", "merge", "update"] {
        rig.copy(json!({"write_mode": mode, "tables": [{"name": "*", "key": ["id"]}]})).await;
        rig.assert_same("SELECT count(*), max(body) FROM t").await;
    }
    assert!(rig.destination.attempt("INSERT INTO c VALUES (-1)").await.is_err());
    rig.assert_no_staging().await;
    let backwards = json!({"write_mode": "truncate", "source": "destination", "destination": "source"});
    assert_mentions(&rig.refusal(backwards).await, &["CREATE"]);
}
