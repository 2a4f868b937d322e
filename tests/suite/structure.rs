//! What a created table gets beside its rows.

use crate::support::*;

in_each_direction!(a_created_table_works_like_its_source, content_chooses_what_is_carried);
on_each_engine!(a_generated_column_is_left_only_to_the_same_formula);

async fn shop(rig: &Rig) {
    let key = rig.source.auto_key();
    rig.source
        .run(&format!(
            "CREATE TABLE customers (id {key}, email varchar(40) NOT NULL UNIQUE, tier varchar(9) DEFAULT 'it''s new',
                 credit integer DEFAULT -5, active boolean DEFAULT true, joined timestamp DEFAULT CURRENT_TIMESTAMP,
                 CONSTRAINT sane CHECK (credit < 1000));
             CREATE TABLE orders (id {key}, customer integer NOT NULL, FOREIGN KEY (customer) REFERENCES customers (id) ON DELETE CASCADE);
             CREATE INDEX by_customer ON orders (customer DESC, id);
             INSERT INTO customers (id, email) VALUES (1, 'a'), (41, 'b'); INSERT INTO orders VALUES (7, 41)"
        ))
        .await;
}

async fn refuses(rig: &Rig, sql: &str) -> bool {
    rig.destination.attempt(sql).await.is_err()
}

async fn a_created_table_works_like_its_source(rig: Rig) {
    shop(&rig).await;
    rig.copy(json!({"write_mode": "drop"})).await;
    let run = rig.copy(json!({"write_mode": "drop"})).await;
    rig.destination.run("INSERT INTO customers (email) VALUES ('c')").await;
    let new = "SELECT id, tier, credit FROM customers WHERE email = 'c' AND active = '1' AND joined IS NOT NULL";
    assert_eq!(rig.destination.text(new).await, "42|it's new|-5");
    for broken in [
        "customers (id, email) VALUES (1, 'd')",
        "customers (email) VALUES ('a')",
        "customers (email) VALUES (NULL)",
        "orders (customer) VALUES (999)",
    ] {
        assert!(refuses(&rig, &format!("INSERT INTO {broken}")).await, "{broken}");
    }
    let described = rig.api().get("/v1/connections/destination/tables/orders").await.is(200);
    assert!(pluck(&described["indexes"], "name").contains(&"by_customer".into()), "{described}");
    rig.destination.run("DELETE FROM customers WHERE id = 41").await;
    assert_eq!(rig.destination.text("SELECT count(*) FROM orders").await, "0");

    let warnings = rig.api().warnings(&run).await;
    if rig.source.engine == rig.destination.engine {
        assert!(
            refuses(&rig, "INSERT INTO customers (email, credit) VALUES ('e', 5000)").await && warnings.is_empty(),
            "{warnings}"
        );
    } else {
        assert_mentions(&warnings, &["not carried over: the constraint"]);
    }

    rig.source.run("INSERT INTO customers (id, email) VALUES (500, 'z')").await;
    rig.copy(json!({"write_mode": "merge"})).await;
    rig.destination.run("INSERT INTO customers (email) VALUES ('next')").await;
    assert_eq!(rig.destination.text("SELECT id FROM customers WHERE email = 'next'").await, "501");
}

async fn content_chooses_what_is_carried(rig: Rig) {
    shop(&rig).await;
    rig.copy(json!({"write_mode": "drop", "content": "schema_only"})).await;
    assert_eq!(rig.destination.text("SELECT count(*) FROM customers").await, "0");
    assert!(refuses(&rig, "INSERT INTO orders (customer) VALUES (999)").await);
    rig.copy(json!({"write_mode": "append", "content": "data_only"})).await;
    rig.copy(json!({"write_mode": "truncate", "content": "schema_only"})).await;
    rig.assert_same("SELECT * FROM orders").await;

    rig.copy(json!({"write_mode": "drop", "content": "data_only"})).await;
    rig.destination.run("INSERT INTO orders (customer) VALUES (999); INSERT INTO customers (email) VALUES ('a')").await;
    assert_eq!(rig.destination.text("SELECT tier FROM customers WHERE id = 42").await, "NULL");
    assert!(
        refuses(&rig, "INSERT INTO orders VALUES (7, 1)").await
            && refuses(&rig, "INSERT INTO orders VALUES (9, NULL)").await
    );

    let alone = rig.copy(json!({"write_mode": "drop", "tables": [{"name": "orders", "into": "lone_orders"}]})).await;
    assert_mentions(&rig.api().warnings(&alone).await, &["foreign key", "customers"]);
}

async fn a_generated_column_is_left_only_to_the_same_formula(rig: Rig) {
    let table = |factor: u32| {
        format!(
            "CREATE TABLE t (id integer PRIMARY KEY, p integer, g integer GENERATED ALWAYS AS (p * {factor}) STORED)"
        )
    };
    rig.source.run(&format!("{}; INSERT INTO t (id, p) VALUES (1, 5)", table(2))).await;
    rig.destination.run(&table(3)).await;
    assert_mentions(&rig.refusal(json!({"write_mode": "append"})).await, &["column \"g\""]);
    for mode in ["drop", "merge"] {
        rig.copy(json!({"write_mode": mode})).await;
    }
    rig.destination.run("INSERT INTO t (id, p) VALUES (2, 6)").await;
    assert_eq!(rig.destination.text("SELECT g FROM t ORDER BY id").await, "10; 12");
    assert_mentions(
        &rig.refusal(json!({"write_mode": "merge", "tables": [{"name": "t", "columns": ["id", "g"]}]})).await,
        &["column \"g\""],
    );
}
