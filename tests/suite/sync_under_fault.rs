//! Random inserts, updates and late commits, while runs are killed at random points.

use std::time::{Duration, Instant};

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::support::rig::succeeded;
use crate::support::*;

on_each_engine!(the_destination_ends_equal_to_the_source);
between!(postgres_to_mariadb: Postgres => Mariadb; the_destination_ends_equal_to_the_source);
between!(mysql_to_postgres: Mysql => Postgres; the_destination_ends_equal_to_the_source);

const ROUNDS: u32 = 24;

/// A session that changes only its own rows, so that none waits for another.
struct Writer {
    session: Database,
    ids: Vec<u32>,
    is_open: bool,
}

impl Writer {
    async fn act(&mut self, random: &mut TestRng, next_id: &mut u32) {
        let now = self.session.now();
        if !self.is_open && random.next_u32().is_multiple_of(3) {
            self.session.run("BEGIN").await;
            self.is_open = true;
        }
        for _ in 0..random.next_u32() % 4 {
            *next_id += 1;
            let cursor = if random.next_u32().is_multiple_of(8) { "NULL" } else { now };
            self.session.run(&format!("INSERT INTO t VALUES ({next_id}, {cursor}, 0)")).await;
            self.session.run(&format!("INSERT INTO events VALUES ({}, {cursor}), ({0}, {cursor})", *next_id % 3)).await;
            self.ids.push(*next_id);
        }
        if let Some(id) = self.ids.get(random.next_u32() as usize % (self.ids.len() + 1)) {
            self.session.run(&format!("UPDATE t SET v = v + 1, c = {now} WHERE id = {id}")).await;
        }
        if random.next_u32().is_multiple_of(3) {
            self.end(random.next_u32().is_multiple_of(5)).await;
        }
    }

    async fn end(&mut self, rolls_back: bool) {
        if std::mem::take(&mut self.is_open) {
            self.session.run(if rolls_back { "ROLLBACK" } else { "COMMIT" }).await;
        }
    }
}

async fn the_destination_ends_equal_to_the_source(mut rig: Rig) {
    let (engine, time) = (rig.source.engine, rig.source.micros());
    if engine == Engine::Sqlite {
        rig.source.run("PRAGMA journal_mode = WAL").await;
    }
    rig.source.run(&format!("CREATE TABLE t (id integer PRIMARY KEY, c {time} NULL, v integer); CREATE TABLE events (kind integer, c {time} NULL)")).await;
    // Without a look-back, every late commit would be lost if the open transactions were not tracked.
    let tables = json!([
        {"name": "t", "write_mode": "merge"},
        {"name": "t", "into": "versions"},
        {"name": "t", "into": "merged_by_default", "write_mode": "merge", "lookback": 60},
        "events",
    ]);
    let options =
        json!({"write_mode": "append", "mode": "incremental", "cursor": "c", "lookback": 0, "tables": tables});
    let pipeline = rig.pipeline(options).await;
    let started = Instant::now();
    rig.sync(&pipeline).await;
    let mut span = started.elapsed();

    let (mut random, mut next_id, mut writers) = (TestRng::from_seed(RngAlgorithm::ChaCha, &[4; 32]), 0, Vec::new());
    for _ in 0..if engine.has_one_writer() { 1 } else { 3 } {
        writers.push(Writer { session: rig.source.session().await, ids: Vec::new(), is_open: false });
    }
    for round in 0..ROUNDS {
        let started = Instant::now();
        let run = rig.api().start(&pipeline).await;
        for writer in &mut writers {
            writer.act(&mut random, &mut next_id).await;
        }
        let is_killed = round % 3 != 0;
        if is_killed {
            tokio::time::sleep((span * (random.next_u32() % 110) / 100).min(Duration::from_secs(2))).await;
            rig.service.restart().await;
        }
        succeeded(rig.api().finished(&run).await);
        span = if is_killed { span } else { started.elapsed() };
    }
    for writer in &mut writers {
        writer.end(false).await;
    }
    rig.sync(&pipeline).await;
    assert_eq!(rig.sync(&pipeline).await, 0);

    rig.assert_same("SELECT id, v FROM t ORDER BY id").await;
    rig.assert_same("SELECT kind, count(*), count(c) FROM events GROUP BY kind ORDER BY kind").await;
    let expected = rig.source.text("SELECT id, v FROM t ORDER BY id").await;
    assert_eq!(rig.destination.text("SELECT id, v FROM merged_by_default ORDER BY id").await, expected);
    assert_eq!(rig.destination.text("SELECT id, max(v) FROM versions GROUP BY id ORDER BY id").await, expected);
    assert_eq!(rig.destination.text("SELECT id, v FROM versions GROUP BY id, v HAVING count(*) > 1").await, "");
    let verify = json!({"type": "verify", "tables": ["t", "events"]});
    rig.copy(verify).await;
    rig.assert_no_staging().await;
}
