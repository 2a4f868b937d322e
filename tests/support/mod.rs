pub mod awkward;
pub mod client;
pub mod contract;
pub mod database;
pub mod engine;
pub mod folder;
pub mod mock;
pub mod rig;
pub mod service;

use std::time::{Duration, Instant};

pub use serde_json::{Value, json};

pub use self::client::Client;
pub use self::database::Database;
pub use self::engine::Engine;
pub use self::folder::Folder;
pub use self::mock::Mock;
pub use self::rig::Rig;
pub use self::service::Service;

/// Makes a test of each function for each of the service's own databases.
macro_rules! on_each_store {
    ($($test:ident),* $(,)?) => {
        cases!(on_sqlite: [] ($crate::support::Service::start($crate::support::Engine::Sqlite, &[])) $($test)*);
        cases!(on_postgres: [ignore = "needs tests/run"] ($crate::support::Service::start($crate::support::Engine::Postgres, &[])) $($test)*);
    };
}

/// Makes a test of each function for one source and one destination engine.
macro_rules! between {
    ($module:ident: Sqlite => Sqlite; $($test:ident),* $(,)?) => {
        cases!($module: [] ($crate::support::Rig::new($crate::support::Engine::Sqlite, $crate::support::Engine::Sqlite)) $($test)*);
    };
    ($module:ident: $source:ident => $destination:ident; $($test:ident),* $(,)?) => {
        cases!($module: [ignore = "needs tests/run"]
            ($crate::support::Rig::new($crate::support::Engine::$source, $crate::support::Engine::$destination)) $($test)*);
    };
}

/// Makes a test of each function for every pair of connection types, with MySQL and MariaDB on each side.
macro_rules! in_each_direction {
    ($($test:ident),* $(,)?) => {
        between!(postgres_to_postgres: Postgres => Postgres; $($test),*);
        between!(postgres_to_sqlite: Postgres => Sqlite; $($test),*);
        between!(sqlite_to_postgres: Sqlite => Postgres; $($test),*);
        between!(postgres_to_mariadb: Postgres => Mariadb; $($test),*);
        between!(postgres_to_mysql: Postgres => Mysql; $($test),*);
        between!(mariadb_to_postgres: Mariadb => Postgres; $($test),*);
        between!(mysql_to_postgres: Mysql => Postgres; $($test),*);
        between!(sqlite_to_mariadb: Sqlite => Mariadb; $($test),*);
        between!(mysql_to_sqlite: Mysql => Sqlite; $($test),*);
        between!(mariadb_to_mysql: Mariadb => Mysql; $($test),*);
        between!(mysql_to_mariadb: Mysql => Mariadb; $($test),*);
        between!(sqlite_to_sqlite: Sqlite => Sqlite; $($test),*);
    };
}

/// Makes a test of each function for every engine, as both source and destination.
macro_rules! on_each_engine {
    ($($test:ident),* $(,)?) => {
        on_each_server!($($test),*);
        between!(sqlite: Sqlite => Sqlite; $($test),*);
    };
}

/// Like `on_each_engine!`, for the engines that have logins.
macro_rules! on_each_server {
    ($($test:ident),* $(,)?) => {
        between!(postgres: Postgres => Postgres; $($test),*);
        between!(mariadb: Mariadb => Mariadb; $($test),*);
        between!(mysql: Mysql => Mysql; $($test),*);
    };
}

macro_rules! cases {
    ($module:ident: $attributes:tt $setup:tt $($test:ident)*) => {
        mod $module {
            $(cases!(@one $attributes $setup $test);)*
        }
    };
    (@one [$($attribute:meta)?] ($setup:expr) $test:ident) => {
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        $(#[$attribute])?
        async fn $test() {
            super::$test($setup.await).await;
        }
    };
}

/// Waits for something that is sure to come. The limit only keeps a broken build from hanging.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let started = Instant::now();
    while !holds().await {
        assert!(started.elapsed() < Duration::from_secs(90), "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(15)).await;
    }
}

#[track_caller]
pub fn assert_mentions(text: &(impl ToString + ?Sized), parts: &[&str]) {
    let text = text.to_string();
    for part in parts {
        assert!(text.contains(part), "expected {part:?} in: {text}");
    }
}

/// One field of each element, as text.
pub fn pluck(items: &Value, field: &str) -> Vec<String> {
    let text = |item: &Value| item[field].as_str().map_or_else(|| item[field].to_string(), str::to_owned);
    items.as_array().unwrap_or_else(|| panic!("not a list: {items}")).iter().map(text).collect()
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("not text: {value}"))
}

/// `base` with the fields of `extra`.
pub fn merged(mut base: Value, extra: Value) -> Value {
    base.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    base
}

pub fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; this test needs the servers of tests/run"))
}

pub fn unique(prefix: &str) -> String {
    format!("{prefix}_{}", uuid::Uuid::now_v7().simple())
}
