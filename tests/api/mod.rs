//! The API itself, on each of the service's own databases.

mod access;
mod auth;
mod connections;
mod conventions;
mod members;
mod pipelines;
mod runs;
mod sharing;
mod startup;
mod sync_state;
mod versions;

use crate::support::*;

async fn with_files(service: Service) -> Rig {
    Rig::around(service, Engine::Sqlite, Engine::Sqlite).await
}

/// Adds a member, and signs in as them.
async fn member(admin: &Client, email: &str, role: &str) -> Client {
    admin.post("/v1/members", json!({"email": email, "role": role, "password": "their password"})).await.is(201);
    admin.with_token(&admin.login(email, "their password").await.is(200)["access_token"])
}
