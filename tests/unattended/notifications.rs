use super::*;
use crate::support::rig::step;

on_each_store!(each_occasion_sends_its_own_notices);

fn smtp() -> Value {
    let authority = std::fs::read_to_string(format!("{}/ca.pem", variable("ACEQUIA_TEST_TLS_DIR"))).unwrap();
    let port: u16 = variable("ACEQUIA_TEST_SMTP_PORT").parse().unwrap();
    json!({"host": "localhost", "port": port, "ca_certificate": authority, "username": "u", "password": "s3cret", "from": "Acequia <a@example.com>"})
}

/// The mails that Mailpit has for the address.
async fn mails(address: &str) -> Vec<Value> {
    let (mailpit, mut mails) = (Client::new(&variable("ACEQUIA_TEST_MAILPIT_URL")), Vec::new());
    for id in pluck(&mailpit.get(&format!("/api/v1/search?query=to:{address}")).await.is(200)["messages"], "ID") {
        mails.push(mailpit.get(&format!("/api/v1/message/{id}")).await.is(200));
    }
    mails
}

async fn deliveries(api: &Client, pipeline: &str, query: &str) -> Vec<Value> {
    api.get(&format!("{pipeline}/notifications/deliveries?sort=created_at&{query}")).await.is(200)["items"]
        .as_array()
        .unwrap()
        .clone()
}

async fn each_occasion_sends_its_own_notices(service: Service) {
    let (rig, mock) = shop(service).await;
    let api = rig.api();
    let cases = [
        (json!(["always"]), "succeeded failed failed recovered succeeded"),
        (json!(["failure"]), "failed failed"),
        (json!(["recovery"]), "recovered"),
    ];
    for (on, expected) in cases {
        mock.answer("/a", &[("200", ""), ("404", ""), ("404", ""), ("200", "")]);
        let pipeline = published(api, of_steps(json!([call("a")]))).await;
        api.put(
            &format!("{pipeline}/notifications"),
            json!({"on": on, "webhooks": [{"url": format!("{}/told", mock.url)}]}),
        )
        .await
        .is(200);
        for _ in 0..5 {
            api.post(&format!("{pipeline}/runs?wait=60"), json!({})).await.is(201);
        }
        let events: Vec<_> =
            deliveries(api, &pipeline, "").await.iter().map(|sent| text(&sent["notice"]["event"]).to_owned()).collect();
        assert_eq!(events.join(" "), expected);
    }
    eventually("all are delivered", async || mock.calls("/told") == 8).await;

    // A timeout and a skipped slot are failures, and a receiver that is down is tried again.
    mock.hold("/slow");
    mock.answer("/flaky", &[("500", ""), ("200", "")]);
    let pipeline = published(api, of_steps(json!([merged(call("slow"), json!({"timeout": 600}))]))).await;
    api.put(&format!("{pipeline}/notifications"), json!({"webhooks": [{"url": format!("{}/flaky", mock.url)}]}))
        .await
        .is(200);
    api.put(&format!("{pipeline}/schedule"), json!({"type": "every", "every": 1, "unit": "day"})).await.is(200);
    let busy = api.post(&format!("{pipeline}/runs"), json!({})).await.is(201);
    make_due(&rig.service).await;
    eventually("the skip is told", async || deliveries(api, &pipeline, "status=delivered").await.len() == 1).await;
    api.cancel(text(&busy["id"])).await;
    api.patch(&pipeline, json!({"timeout": 2})).await.is(200);
    api.post(&format!("{pipeline}/runs?wait=60"), json!({})).await.is(201);
    let [skip, timeout] = &deliveries(api, &pipeline, "").await[..] else { panic!("two are expected") };
    assert_eq!(pluck(&skip["attempts"], "error"), ["the server answered 500 Internal Server Error", "null"]);
    assert_eq!((text(&skip["notice"]["event"]), &skip["notice"]["run_id"]), ("skipped", &busy["id"]));
    assert_mentions(&timeout["notice"], &["\"failed\"", "timed out"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs tests/run"]
async fn a_scheduled_failure_sends_its_mail_and_its_webhook_through_a_kill() {
    let (mut rig, mock) = new_shop().await;
    let (api, address) = (rig.api().clone(), format!("{}@example.com", unique("team")));
    let fields = merged(
        of_steps(json!([step(json!({"write_mode": "drop", "tables": ["t", "gone"]}))])),
        json!({"name": "nächtlich"}),
    );
    let pipeline = published(&api, fields).await;
    // Until the kill the mail goes to a server that never greets, and the webhook gets no answer.
    let silent = merged(smtp(), json!({"port": mock.url.rsplit(':').next().unwrap().parse::<u16>().unwrap()}));
    api.put("/v1/settings/notifications", json!({"smtp": silent, "to": [address]})).await.is(200);
    mock.hold("/told");
    let settings = api
        .put(
            &format!("{pipeline}/notifications"),
            json!({"email": {}, "webhooks": [{"url": format!("{}/told", mock.url)}]}),
        )
        .await
        .is(200);
    api.put(&format!("{pipeline}/schedule"), json!({"type": "every", "every": 1, "unit": "day"})).await.is(200);
    make_due(&rig.service).await;
    mock.until_called("/told").await;
    api.put("/v1/settings/notifications", json!({"smtp": smtp(), "to": [address]})).await.is(200);
    rig.service.kill();
    mock.release("/told");
    rig.service.restart().await;

    eventually("both are delivered", async || deliveries(rig.api(), &pipeline, "status=delivered").await.len() == 2)
        .await;
    let (run, heard) = (runs(rig.api(), &pipeline).await.remove(0), mock.heard());
    let [mail] = &mails(&address).await[..] else { panic!("one mail is expected") };
    assert_eq!(mail["Subject"], "[Acequia] nächtlich failed");
    assert_mentions(text(&mail["Text"]), &[text(&run["id"]), "Step: copy", "Stream: gone", "no table or view"]);
    let (headers, body) = (&heard[1].headers, &heard[1].body);
    let expected = standard_signature(
        &settings["webhooks"][0]["secret"],
        &heard[0].headers["webhook-id"],
        &headers["webhook-timestamp"],
        body,
    );
    assert_eq!(headers["webhook-signature"], expected);
    let notice: Value = body.parse().unwrap();
    assert_eq!((&notice["run_id"], &notice["error"], text(&notice["stream"])), (&run["id"], &run["error"], "gone"));
    let in_the_clear = "SELECT count(*) FROM deliveries WHERE instr(sealed_url, CAST('/told' AS blob)) > 0";
    assert_eq!(rig.service.store().await.text(in_the_clear).await, "0");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs tests/run"]
async fn settings_are_checked_overridden_tested_and_keep_their_secrets() {
    let (rig, mock) = new_shop().await;
    let (api, [team, own]) = (rig.api(), ["team", "own"].map(|name| format!("{}@example.com", unique(name))));
    let (path, shared) =
        (format!("{}/notifications", published(api, of_steps(json!([]))).await), "/v1/settings/notifications");
    assert_eq!(api.put(&path, json!({"email": {}})).await.faults(), ["/email/smtp", "/email/to"]);
    let faulty = json!({"smtp": merged(smtp(), json!({"host": "smtp://x", "from": "nobody"})), "to": ["a@example.com\r\nBcc: b@example.com"]});
    assert_eq!(api.put(shared, faulty).await.faults(), ["/smtp/from", "/smtp/host", "/to/0"]);
    let mut shown = api.put(shared, json!({"smtp": smtp(), "to": [team]})).await.is(200);
    assert_eq!(api.put(shared, shown.clone()).await.is(200), api.get(shared).await.is(200));
    assert!(shown["smtp"].get("password").is_none());
    assert_eq!(
        (api.post(&format!("{shared}/test"), json!({})).await.is(200)["ok"].as_bool(), mails(&team).await.len()),
        (Some(true), 1)
    );
    shown["smtp"]["port"] = 1.into();
    assert_eq!(api.put(shared, shown).await.faults(), ["/smtp/password"]);

    mock.answer("/told", &[("404", "")]);
    let settings = json!({"email": {"to": [own]}, "webhooks": [{"url": format!("{}/told", mock.url)}]});
    assert!(api.put(&path, settings.clone()).await.is(200)["webhooks"][0]["secret"].is_string());
    assert!(!format!("{}{}", api.put(&path, settings).await.is(200), api.get(&path).await.is(200)).contains("secret"));
    let report = api.post(&format!("{path}/test"), json!({})).await.is(200);
    assert_eq!(pluck(&report["deliveries"], "error"), ["null", "the server answered 404 Not Found"]);
    assert_eq!((&report["ok"], mails(&own).await.len(), mails(&team).await.len()), (&json!(false), 1, 1));

    api.put(&path, json!({"email": {"smtp": merged(smtp(), json!({"ca_certificate": null}))}})).await.is(200);
    assert_mentions(
        &api.post(&format!("{path}/test"), json!({})).await.is(200)["deliveries"][0]["error"],
        &["certificate"],
    );
}
