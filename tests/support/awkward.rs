//! Each engine's types, with the values that are hardest to keep.

use super::{Database, Engine};

type Types = [(&'static str, &'static [&'static str])];

const POSTGRES: &Types = &[
    ("boolean", &["true", "false"]),
    ("smallint", &["-32768", "32767"]),
    ("integer", &["-2147483648", "2147483647"]),
    ("bigint", &["-9223372036854775808", "9223372036854775807"]),
    ("real", &["0.1", "3.4028235e38", "1e-45", "NaN", "-Infinity"]),
    ("double precision", &["0.30000000000000004", "1.7976931348623157e308", "5e-324", "NaN", "Infinity"]),
    ("decimal(38,18)", &["1.000000000000000001", "-99999999999999999999.999999999999999999", "NaN"]),
    ("numeric", &["1e60", "NaN", "1.10", "-0.000000000000000000000000000001"]),
    ("varchar(5)", &["ééééé", "", " a "]),
    ("char(4)", &["a", "abcd"]),
    ("bytea", &["\\x", "\\x00ff5c0a"]),
    ("uuid", &["00000000-0000-0000-0000-000000000000", "ffffffff-ffff-ffff-ffff-ffffffffffff"]),
    ("date", &["0005-06-07", "infinity", "4713-01-01 BC", "5874897-12-31"]),
    ("time", &["24:00:00", "00:00:00.000001"]),
    ("timetz", &["10:00:00+05:30"]),
    ("timestamp", &["infinity", "-infinity", "0001-01-01", "9999-12-31 23:59:59.999999", "294276-12-31 23:59:59"]),
    ("timestamptz", &["infinity", "0001-01-01 00:00:00+00", "1880-01-01 12:00:00+00", "2026-10-25 00:30:00.5+00"]),
    ("interval", &["1 year 2 mons -3 days 04:05:06.000007", "-178000000 years"]),
    ("json", &["{\"n\": 9007199254740995,  \"n\":1e999}", "null", "1.10"]),
    ("jsonb", &["{\"n\":9007199254740995}", "null", "\"\\\\ \\n\""]),
    ("text[]", &["{{a,b},{c,d}}", "{\"x,y\",NULL,\"NULL\",\"\"}", "{}", "[0:1]={a,b}"]),
    ("numeric(5,2)[]", &["{1.10,NULL}"]),
    ("inet", &["192.0.2.1", "2001:db8::/32"]),
    ("macaddr", &["08:00:2b:01:02:03"]),
    ("money", &["-92233720368547758.08"]),
    ("bit varying(9)", &["001", ""]),
    ("int4range", &["[1,5)", "empty"]),
    ("point", &["(0.1,1e-300)"]),
    ("tsvector", &["a:1 ''b c'':2"]),
    ("xml", &["<a>é</a> text"]),
];

/// A value that starts with `=` is an expression.
const MYSQL: &Types = &[
    ("tinyint(1)", &["0", "7", "-1"]),
    ("tinyint unsigned", &["255"]),
    ("mediumint", &["-8388608"]),
    ("int(5) unsigned zerofill", &["42", "4294967295"]),
    ("bigint", &["-9223372036854775808"]),
    ("bigint unsigned", &["18446744073709551614", "0"]),
    ("bit(3)", &["=5", "=0"]),
    ("bit(64)", &["=18446744073709551615"]),
    ("year", &["1901", "0000"]),
    ("float", &["=16777216", "0.1", "1e-38"]),
    ("float(7,2)", &["1.1"]),
    ("double", &["0.30000000000000004", "1.7976931348623157e308"]),
    ("decimal(38,18)", &["1.000000000000000001", "-0.000000000000000001"]),
    ("decimal(6,2) zerofill", &["0.5"]),
    ("char(4)", &["a", ""]),
    ("varchar(5) CHARACTER SET latin1", &["é€ ", "\\"]),
    ("text", &["😀\t\n", "=CONCAT('a', CHAR(0), 'b')"]),
    ("binary(2)", &["=x'0000'"]),
    ("blob", &["=x'00ff5c0a2709'", ""]),
    ("enum('1', 'b', 'it''s', '0')", &["0", "it''s"]),
    ("set('a', 'b')", &["a,b", ""]),
    ("date", &["0005-06-07", "9999-12-31"]),
    ("time(6)", &["23:59:59.999999", "-838:59:58.5", "100:00:00"]),
    ("datetime(6)", &["0001-01-01 00:00:00", "9999-12-31 23:59:59.999999"]),
    ("TIMESTAMP(6) NULL", &["1970-01-01 00:00:01", "2038-01-19 03:14:07.999999"]),
    ("json", &["{\"n\": 9007199254740995}", "null", "[\"\\\\\", 0.1]"]),
    ("geometry", &["=POINT(0.1, 2)"]),
];

const SQLITE: &Types = &[
    ("INTEGER", &["=-9223372036854775808", "n/a", "=1.5"]),
    ("REAL", &["=0.1 + 0.2", "=9e999"]),
    ("TEXT", &["007", "='a' || char(0) || 'b'", "😀"]),
    ("BLOB", &["=x''", "=x'00ff'"]),
    ("BOOLEAN", &["=1", "=7"]),
    ("DECIMAL(5,2)", &["=19.999", "=1e-40"]),
    ("DATE", &["0005-06-07", "0000-00-00"]),
    ("DATETIME", &["9999-12-31 23:59:59.999999", "2026-01-01 10:00:00+00:00"]),
    ("JSON_TEXT", &["{\"n\": 9007199254740995}", "null"]),
];

impl Engine {
    pub fn awkward_types(self) -> &'static Types {
        match self {
            Self::Postgres => POSTGRES,
            Self::Mariadb | Self::Mysql => MYSQL,
            Self::Sqlite => SQLITE,
        }
    }
}

pub fn as_sql(value: &str) -> String {
    value.strip_prefix('=').map_or_else(|| format!("'{value}'"), str::to_owned)
}

impl Database {
    /// The table `t`, with an `id` and a column `c0`, `c1` and so on for each type.
    pub async fn awkward_table(&self) {
        let types = self.engine.awkward_types();
        let columns: Vec<_> = types.iter().enumerate().map(|(index, (name, _))| format!("c{index} {name}")).collect();
        self.run(&format!("CREATE TABLE t (id integer PRIMARY KEY, {})", columns.join(", "))).await;
        for row in 0..6 {
            let values: Vec<_> =
                types.iter().map(|(_, values)| values.get(row).map_or("NULL".into(), |value| as_sql(value))).collect();
            self.run(&format!("INSERT INTO t VALUES ({row}, {})", values.join(", "))).await;
        }
    }
}
