use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Child;

use tempfile::TempDir;

use crate::support::service::{binary, launch};
use crate::support::*;

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().and(self.0.wait()).unwrap();
    }
}

async fn serve(folder: &Path, arguments: &[&str], ready: &str) -> (Running, Client, String) {
    let mut command = binary(folder);
    command.arg("serve").args(arguments);
    let (child, url, output) = launch(command, ready).await;
    (Running(child), Client::new(&url), output)
}

fn refusal(mut command: std::process::Command) -> String {
    let output = command.output().unwrap();
    assert!(!output.status.success());
    String::from_utf8(output.stderr).unwrap()
}

#[tokio::test]
async fn with_no_settings_the_password_and_the_key_are_made_once() {
    let folders = [TempDir::new().unwrap(), TempDir::new().unwrap()];
    let mut made = Vec::new();
    for folder in folders.iter().map(TempDir::path) {
        let (first, api, output) = serve(folder, &[], "/docs").await;
        let password = output.lines().next().unwrap().split(' ').next_back().unwrap().to_owned();
        api.get("/ready").await.is(200);
        drop(first);

        let (_second, api, output) = serve(folder, &["--admin-password", "comes too late"], "/docs").await;
        assert!(!output.contains("password"));
        api.login("admin@localhost", &password).await.is(200);
        api.login("admin@localhost", "comes too late").await.is(401);
        for private in ["secret.key", "acequia.db"] {
            assert_eq!(
                folder.join("acequia-data").join(private).metadata().unwrap().permissions().mode() & 0o777,
                0o600
            );
        }
        made.push((password, std::fs::read_to_string(folder.join("acequia-data/secret.key")).unwrap()));
    }
    assert!(made[0].0 != made[1].0 && made[0].1 != made[1].1);
}

#[tokio::test]
async fn bad_settings_stop_the_start() {
    let folder = TempDir::new().unwrap();
    let cases = [
        ("ACEQUIA_SECRET_KEY", "short", "32 characters"),
        ("ACEQUIA_ADMIN_PASSWORD", "short", "8 characters"),
        ("ACEQUIA_DATABASE_URL", "mysql://localhost/db", "postgres://"),
        ("ACEQUIA_CORS_ORIGINS", "example.com", "not * or an origin"),
        ("ACEQUIA_LISTEN", "nowhere", "can't listen"),
    ];
    for (name, value, complaint) in cases {
        let mut command = binary(folder.path());
        command.arg("serve").env(name, value);
        assert_mentions(&refusal(command), &[complaint]);
    }

    let mut service = Service::start(Engine::Sqlite, &[]).await;
    assert_mentions(&refusal(service.command(&["serve"])), &["another process"]);
    service.kill();
    assert_mentions(&refusal(service.command(&["serve", "--secret-key", &"x".repeat(32)])), &["not the one"]);
}

#[tokio::test]
async fn the_services_own_files_are_out_of_reach() {
    let service = Service::start(Engine::Sqlite, &[("ACEQUIA_FILES_DIR", ".")]).await;
    for path in ["acequia-data/acequia.db", "acequia-data/acequia.db-wal", "acequia-data/secret.key"] {
        let reply = service.api.post("/v1/connections", json!({"name": "own", "type": "sqlite", "path": path})).await;
        assert_eq!(reply.faults(), ["/path"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_demo_copies_its_shop_and_its_calls_work() {
    let folder = TempDir::new().unwrap();
    for _ in 0..2 {
        let (_running, api, output) = serve(folder.path(), &["--demo"], "/logs").await;
        assert_mentions(&output, &["succeeded", "revenue_by_country"]);
        let api = api.with_token(&json!(output.split("KEY=").nth(1).unwrap().lines().next()));
        let calls: Vec<_> = output.lines().filter(|line| line.contains("curl")).collect();
        assert_eq!(calls.len(), 4);
        for call in calls {
            let path = call.split(&api.url).nth(1).unwrap().trim_end_matches('\'');
            assert!(api.send(api.request(if call.contains("POST") { "post" } else { "get" }, path)).await.status < 300);
        }
    }
    let open = |name: &str| Database::file(folder.path().join("acequia-data/files/demo").join(name));
    let items = "SELECT * FROM order_items JOIN orders o ON o.id = order_id JOIN customers c ON c.id = customer_id ORDER BY 1, 2";
    let copied = open("warehouse.db").rows(items).await;
    assert!(copied.len() == 5000 && copied == open("shop.db").rows(items).await);
}
