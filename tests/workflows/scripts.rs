use super::*;
use crate::support::rig::{failed, succeeded};

fn script(code: &str) -> Value {
    json!({"name": "script", "type": "script", "code": code})
}

async fn allowing() -> Service {
    Service::start(Engine::Sqlite, &[("ACEQUIA_ALLOW_SCRIPTS", "1")]).await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_script_takes_variables_and_gives_outputs_and_a_log() {
    let service = allowing().await;
    let code = "import datetime, decimal, os, sys\r\nprint('hello', variables['word'])\r\nprint('careful', file=sys.stderr)\r\n\
                outputs.update(twice=variables['n'] * 2, exact=variables['long'] + 1, day=datetime.date(2026, 1, 31), env=sorted(os.environ))";
    let variables = json!({"word": {"default": "é'\"$(x)"}, "n": {"default": 1.5}, "long": {"type": "number", "default": "1.000000000000000001"}});
    let steps = json!([script(code), set("s", json!({"digits": "'{pipeline:exact}'"}))]);
    let run =
        succeeded(service.api.run(&service.api.define(json!({"variables": variables, "steps": steps})).await).await);
    let outputs = &run["steps"][0]["outputs"];
    assert_eq!((&outputs["twice"], text(&outputs["day"])), (&json!(3.0), "2026-01-31"));
    assert_eq!(outputs["env"], json!(["HOME", "LANG", "PATH", "TMPDIR"]));
    assert_eq!(run["steps"][1]["outputs"]["digits"], "2.000000000000000001");
    assert_mentions(&service.api.log(&run).await, &["hello é'\"$(x)"]);
    assert_eq!(service.api.warnings(&run).await, "careful");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_script_fails_with_its_reason_and_keeps_its_limits() {
    let service = allowing().await;
    let cases = [
        ("x = 1\nraise ValueError('no orders')", json!({"retries": 1}), "ValueError: no orders", 1),
        ("raise ConnectionError('later')", json!({"retries": 1, "retry_delay": 0}), "later", 2),
        ("import sys; sys.exit(3)", json!({}), "exit status: 3", 1),
        ("def (", json!({}), "SyntaxError", 1),
        ("outputs['x'] = float('nan')", json!({}), "ValueError", 1),
        ("outputs['x'] = 'x' * 2_000_000", json!({}), "the outputs take", 1),
        ("x = bytearray(200 << 20)", json!({"memory_mb": 64}), "64 MB", 1),
        ("while True: pass", json!({"timeout": 1}), "timed out", 1),
    ];
    for (code, options, problem, attempts) in cases {
        let run = service.api.run_steps(json!([merged(script(code), options)])).await;
        assert_mentions(&failed(&run), &[problem]);
        assert_eq!(run["steps"][0]["attempts"], attempts, "{code}");
    }
    let run = succeeded(service.api.run_steps(json!([script("for n in range(50_000): print(n)")])).await);
    assert_mentions(&service.api.warnings(&run).await, &["10000 lines"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_cancel_or_a_kill_ends_the_whole_process_group() {
    let mut service = allowing().await;
    let code = "import subprocess, time\nprint('child', subprocess.Popen(['sleep', '600']).pid)\ntime.sleep(600)";
    let pipeline = service.api.define(json!({"steps": [script(code)]})).await;
    for is_kill in [false, true] {
        let run = json!({"id": service.api.start(&pipeline).await});
        eventually("the child has started", async || service.api.log(&run).await.contains("child ")).await;
        let child = service.api.log(&run).await.split("child ").nth(1).unwrap().lines().next().unwrap().to_owned();
        let is_alive =
            || std::fs::read_to_string(format!("/proc/{child}/stat")).is_ok_and(|stat| !stat.contains(") Z"));
        assert!(is_alive());
        match is_kill {
            true => service.kill(),
            false => assert_eq!(service.api.cancel(text(&run["id"])).await["status"], "canceled"),
        }
        eventually("the child has ended", async || !is_alive()).await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn scripts_are_off_by_default_and_only_for_admins() {
    let mut service = allowing().await;
    let (admin, integrator) = (service.api.clone(), service.api.key("integrator").await);
    let (approved, other) = (script("pass"), script("print(1)"));
    let pipeline = admin.define(json!({"steps": [approved]})).await;
    let path = format!("/v1/pipelines/{pipeline}");
    admin.post(&format!("{path}/versions"), json!({"definition": {"steps": [other]}})).await.is(201);
    admin.post("/v1/jobs", other.clone()).await.is(201);
    let file = merged(admin.get(&format!("{path}/export")).await.is(200), json!({"name": "imported"}));
    let saved = json!({"name": "saved", "type": "job", "job": "script"});
    let routes = [
        (
            "post",
            "/v1/pipelines".into(),
            json!({"name": "p", "definition": {"steps": [parallel("p", json!([[other]]))]}}),
        ),
        ("post", "/v1/pipelines/import".into(), file),
        ("put", format!("{path}/definition"), json!({"steps": [other]})),
        ("post", format!("{path}/versions"), json!({"definition": {"steps": [other]}})),
        ("post", format!("{path}/versions/2/activate"), json!({})),
        ("post", format!("{path}/steps"), merged(approved.clone(), json!({"name": "twice"}))),
        ("post", format!("{path}/steps"), saved),
        ("put", format!("{path}/steps/script"), merged(approved.clone(), json!({"timeout": 9999}))),
        ("post", format!("{path}/steps/script/save-as-job"), json!({"name": "j"})),
        ("post", "/v1/jobs".into(), merged(other.clone(), json!({"name": "j"}))),
        ("put", "/v1/jobs/script".into(), approved.clone()),
        ("post", "/v1/jobs/script/pipelines".into(), json!({})),
    ];
    for (method, path, body) in routes {
        let refused = integrator.send(integrator.request(method, &path).json(&body)).await;
        assert_mentions(&refused.problem(403, "forbidden")["detail"], &["script"]);
    }
    integrator.post(&format!("{path}/steps"), set("s", json!({"a": "1"}))).await.is(201);
    succeeded(integrator.run(&pipeline).await);

    service.restart_with(&[("ACEQUIA_ALLOW_SCRIPTS", "")]).await;
    assert_mentions(&failed(&service.api.run(&pipeline).await), &["ACEQUIA_ALLOW_SCRIPTS"]);
    assert_mentions(&service.api.faults_of(json!({"steps": [approved]})).await, &["ACEQUIA_ALLOW_SCRIPTS"]);
}
