//! Random values of each type, into created tables and into columns that may be too small for them.

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use crate::support::*;

in_each_direction!(random_values_arrive_equal_or_are_refused_by_name);

const ROWS_IN_A_CREATED_TABLE: usize = 60;
const VALUES_FOR_A_NARROW_COLUMN: usize = 4;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Kind {
    Integer,
    Double,
    Decimal,
    Text,
    Bytes,
    Date,
    Time,
    Timestamp,
    Json,
}
use Kind::*;

impl Kind {
    const ALL: [Self; 9] = [Integer, Double, Decimal, Text, Bytes, Date, Time, Timestamp, Json];

    fn values(self) -> BoxedStrategy<String> {
        let (date, time) = (
            "[0-9]{3}[1-9]-(0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])",
            r"([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](\.[0-9]{0,5}[1-9])?",
        );
        let pattern = match self {
            Integer => {
                return (any::<i64>(), 0..64_u32).prop_map(|(value, shift)| (value >> shift).to_string()).boxed();
            }
            Double => {
                let any_size = prop_oneof![
                    proptest::num::f64::NORMAL,
                    (-9999..9999).prop_map(|quarters| f64::from(quarters) / 4.0)
                ];
                return any_size.prop_map(|value| format!("{value:?}")).boxed();
            }
            Decimal => r"-?[1-9]([0-9]{0,2}|[0-9]{0,19})(\.([1-9]|[0-9]{0,17}[1-9]))?".to_owned(),
            Text => r"([a-z ]{0,5}|[\x01-\x7f\u{80}-\u{24ff}\u{1f600}-\u{1f64f}]{0,30}|0?[0-9]{1,3})".to_owned(),
            Bytes => "([0-9a-f]{2}){0,20}".to_owned(),
            Date => date.to_owned(),
            Time => time.to_owned(),
            Timestamp => format!("{date} {time}"),
            Json => r#"\{"a": -?[1-9][0-9]{0,17}, "b": \["[a-zé]{0,5}", null, 0\.[0-9]{0,9}[1-9]\]\}"#.to_owned(),
        };
        proptest::string::string_regex(&pattern).unwrap().boxed()
    }

    fn declared(self, engine: Engine) -> &'static str {
        match (self, engine) {
            (Integer, _) => "bigint",
            (Double, _) => "double precision",
            (Decimal, Engine::Sqlite) => "DECIMAL_TEXT",
            (Decimal, _) => "decimal(38,18)",
            (Text, _) => "varchar(30)",
            (Bytes, Engine::Postgres) => "bytea",
            (Bytes, _) => "blob",
            (Date, _) => "date",
            (Time, _) => "time(6)",
            (Timestamp, _) => "timestamp(6)",
            (Json, _) => "json",
        }
    }

    /// Types that hold only some of the values.
    fn narrow(self) -> &'static [&'static str] {
        match self {
            Integer => &["smallint", "integer", "double precision", "decimal(9,2)", "varchar(5)"],
            Double => &["integer", "float(24)", "decimal(9,2)"],
            Decimal => &["integer", "double precision", "decimal(9,2)"],
            Text => &["varchar(3)", "integer"],
            Time => &["time(0)", "time(3)"],
            Timestamp => &["timestamp(0)", "timestamp(3)", "date"],
            Bytes | Date | Json => &[],
        }
    }

    fn literal(self, engine: Engine, value: &str) -> String {
        match (self, engine) {
            (Bytes, Engine::Postgres) => format!("'\\x{value}'"),
            (Bytes, _) => format!("x'{value}'"),
            _ => format!("'{}'", value.replace('\'', "''")),
        }
    }

    /// One spelling for the values that the engines write in different ways.
    fn normal(self, text: &str) -> String {
        match self {
            Double => format!("{:?}", text.parse::<f64>().unwrap()),
            Integer | Decimal if text.contains('e') => format!("{}", text.parse::<f64>().unwrap()),
            Integer | Decimal | Time | Timestamp if text.contains('.') => {
                text.trim_end_matches('0').trim_end_matches('.').to_owned()
            }
            Json => text.parse::<Value>().unwrap().to_string(),
            _ => text.to_owned(),
        }
    }
}

async fn random_values_arrive_equal_or_are_refused_by_name(rig: Rig) {
    let (source, destination) = (rig.source.engine, rig.destination.engine);
    let seed = [source as u8 * 4 + destination as u8; 32];
    let mut random = TestRunner::new_with_rng(Config::default(), TestRng::from_seed(RngAlgorithm::ChaCha, &seed));
    let mut cases = Vec::new();
    for kind in Kind::ALL {
        let narrow = kind.narrow().iter().flat_map(|declared| [(Some(*declared), 1); VALUES_FOR_A_NARROW_COLUMN]);
        for (narrow, rows) in [(None, ROWS_IN_A_CREATED_TABLE)].into_iter().chain(narrow) {
            let (table, values) = (format!("t{}", cases.len()), kind.values());
            let rows = (0..rows).map(|id| {
                format!("({id}, {})", kind.literal(source, &values.new_tree(&mut random).unwrap().current()))
            });
            let create = |declared: &str| format!("CREATE TABLE {table} (id integer, tight {declared})");
            rig.source
                .run(&format!(
                    "{}; INSERT INTO {table} VALUES {}",
                    create(kind.declared(source)),
                    rows.collect::<Vec<_>>().join(", ")
                ))
                .await;
            if let Some(declared) = narrow {
                rig.destination.run(&create(declared)).await;
            }
            cases.push((table, kind, narrow));
        }
    }

    let run = rig
        .attempt(json!({"write_mode": "append", "tables": cases.iter().map(|case| &case.0).collect::<Vec<_>>()}))
        .await;
    let mut refused = 0;
    for ((table, kind, narrow), stream) in cases.iter().zip(run["steps"][0]["streams"].as_array().unwrap()) {
        let read = async |database: &Database| -> Vec<String> {
            let rows = database.rows(&format!("SELECT tight FROM {table} ORDER BY id")).await;
            rows.iter().map(|row| kind.normal(row[0].as_deref().unwrap())).collect()
        };
        let (sent, arrived) = (read(&rig.source).await, read(&rig.destination).await);
        match stream["error"].as_str() {
            None => assert_eq!(arrived, sent, "{kind:?} into {narrow:?}"),
            Some(error) => {
                assert!(narrow.is_some() && arrived.is_empty(), "{kind:?}: {error}");
                assert_mentions(error, &[&format!("{table}: column \"tight\"")]);
                refused += 1;
            }
        }
    }
    assert!(0 < refused && refused < cases.len() - Kind::ALL.len(), "{refused} of {} were refused", cases.len());
}
