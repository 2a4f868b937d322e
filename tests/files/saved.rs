//! Files as people save them. They go through the upload endpoint, which needs no server.

use super::{gzip, lines};
use crate::support::*;

cases!(uploaded: [] (crate::support::Service::start(crate::support::Engine::Sqlite, &[]))
    each_way_of_saving_gives_the_clean_table
    what_is_ambiguous_names_its_option
    a_type_is_inferred_only_if_every_value_survives
    a_broken_file_names_its_line
    the_four_kinds_of_nothing_stay_apart
);

const CLEAN: &str =
    "id,name,amount,day,paid\n1,Zoë,1234.50,2026-01-31,true\n2,\"Lee, Kim\",-0.25,2026-04-03,false\n3,,7.00,,true\n";

/// The columns with their types, and the rows.
async fn table(api: &Client, query: &str, file: impl AsRef<[u8]>) -> (String, Value) {
    let reply = api.upload(&format!("d/tables/t?{query}"), &file).await;
    assert!(reply.status < 300, "{}\n{}", reply.body, String::from_utf8_lossy(file.as_ref()));
    let columns = pluck(&reply.body["columns"], "name").into_iter().zip(pluck(&reply.body["columns"], "type"));
    (columns.map(|(name, kind)| format!("{name} {kind}")).collect::<Vec<_>>().join(", "), api.rows("d/tables/t").await)
}

async fn refusal(api: &Client, query: &str, file: impl AsRef<[u8]>) -> String {
    api.upload(&format!("d/tables/t?{query}"), file).await.problem(422, "validation_failed")["errors"][0]["detail"]
        .to_string()
}

async fn each_way_of_saving_gives_the_clean_table(service: Service) {
    let api = &service.api;
    let clean = table(api, "", CLEAN).await;
    assert_eq!(clean.0, "id bigint, name text, amount decimal(18,2), day date, paid boolean");
    assert_eq!(clean.1[1], json!({"id": 2, "name": "Lee, Kim", "amount": "-0.25", "day": "2026-04-03", "paid": false}));
    let with = |delimiter: &str| CLEAN.replace("\"Lee, Kim\"", "Lee~ Kim").replace(',', delimiter).replace('~', ",");
    let dated = |one: &str, other: &str| CLEAN.replace("2026-01-31", one).replace("2026-04-03", other);
    let utf16 = |bytes: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{}", with("\t")).encode_utf16().flat_map(bytes).collect::<Vec<_>>()
    };
    let texts = [
        with(";"),
        with("\t"),
        with("|"),
        with(";").replace("1234.50", "1.234,50").replace("0.25", "0,25").replace("7.00", "7"),
        CLEAN.replace("1234.50", "\"1,234.50\"").replace("-0.25", "(0.25)"),
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.trim_end().to_owned(),
        CLEAN.replace('\n', ",\n"),
        CLEAN.replace('\n', "\n\n,,,,\n"),
        format!("Orders\n{CLEAN}"),
        format!("Orders, January;;;;\nMade on:;2026-02-01;;;\n;;;;\n{}", with(";")),
        format!("Orders, of, January, all, shops\n\n{CLEAN}"),
        format!("sep=;\n{}", with(";")),
        CLEAN.replace("Lee, ", "Lee~").replace([',', '~'], ", "),
        CLEAN.replace("true", "TRUE").replace("false", "False"),
        with("\",\"").lines().map(|line| format!("\"{line}\"\n")).collect(),
        dated("31/01/2026", "03/04/2026"),
        dated("1/31/2026", "4/3/2026"),
        dated("31.01.2026", "3.4.2026"),
        dated("2026/01/31", "2026/4/3"),
        dated("31-Jan-2026", "\"April 3, 2026\""),
    ];
    let packed =
        [utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), gzip(CLEAN), zstd::encode_all(CLEAN.as_bytes(), 0).unwrap()];
    for file in texts.into_iter().map(String::into_bytes).chain(packed) {
        assert_eq!(table(api, "", &file).await, clean, "{}", String::from_utf8_lossy(&file));
    }
    let latin = encoding_rs::WINDOWS_1252.encode(CLEAN).0;
    assert_mentions(&refusal(api, "", &latin).await, &["line 2 is not UTF-8", "`encoding`"]);
    assert_eq!(table(api, "encoding=windows-1252", &latin).await, clean);
}

async fn what_is_ambiguous_names_its_option(service: Service) {
    let api = &service.api;
    let cases = [
        ("a,v\nx,01/01/2026\ny,03/04/2026\n", "line 3", "date_order=mdy", json!(["2026-01-01", "2026-03-04"])),
        ("a,v\nx,31/12/49\ny,1/2/50\n", "line 2", "century_start=1950", json!(["2049-12-31", "1950-02-01"])),
        ("a;v\nx;1,234\n", "line 2", "decimal_separator=,", json!(["1.234"])),
        ("a;v\nx;1.234\n", "line 2", "decimal_separator=,", json!([1234])),
        ("a,v\nx,\"1,5\"\n", "line 2", "types=v:text", json!(["1,5"])),
        ("a,b;v\n1,2;3\n", "`;`", "delimiter=;", json!([3])),
        ("Guests\nv,w\nAda,Paris\n", "line 2", "header_row=2", json!(["Ada"])),
        ("Report,Q1\n\na,v\nx,1\n", "line 3", "header_row=3", json!([1])),
        ("v,\nbob,vip\nal,\n", "line 2", "header_row=1", json!(["bob", "al"])),
        ("v\tw\n1.234\t1,2\n", "line 2", "decimal_separator=.", json!(["1.234"])),
        ("v\n1\n\n2\n", "line 3", "empty_rows=keep", json!([1, null, 2])),
    ];
    for (file, cause, option, expected) in cases {
        assert_mentions(&refusal(api, "", file).await, &[cause, &format!("`{}`", option.split('=').next().unwrap())]);
        let values: Vec<_> =
            table(api, option, file).await.1.as_array().unwrap().iter().map(|row| row["v"].clone()).collect();
        assert_eq!(json!(values), expected, "{file}");
    }
    assert_mentions(&refusal(api, "", "1,Ada\n2,Kim\n").await, &["line 1 looks like values", "`header_row`"]);
    assert_eq!(table(api, "header_row=0", "1,Ada\n").await.1, json!([{"column_1": 1, "column_2": "Ada"}]));
    assert_eq!(table(api, "", "land,2025,2026\nx,1,2\n").await.0, "land text, 2025 bigint, 2026 bigint");
    assert_eq!(table(api, "", r#"[{"v": "31.01.2026", "w": "17"}]"#).await.0, "v date, w text");
    assert_mentions(
        &api.upload("d/tables/t", "a,v\nx,2\ny,NA\n").await.is(200)["warnings"],
        &["is text, since line 3"],
    );
    assert_eq!(table(api, "null_text=NA", "a,v\nx,NA\ny,2\n").await.0, "a text, v bigint");
}

async fn a_type_is_inferred_only_if_every_value_survives(service: Service) {
    let api = &service.api;
    let cases = [
        (["00420", "17"], "text", json!(["00420", "17"])),
        (["1.10", "2.25"], "decimal(18,2)", json!(["1.10", "2.25"])),
        (["12345678901234567890", "1"], "decimal(20,0)", json!(["12345678901234567890", "1"])),
        (["-9223372036854775808", " 5 "], "bigint", json!([i64::MIN, 5])),
        (["1.5e-3", "2"], "decimal(18,4)", json!(["0.0015", "2.0000"])),
        (["12E3", "45E1"], "text", json!(["12E3", "45E1"])),
        (["+4930123", "17"], "text", json!(["+4930123", "17"])),
        (["123 456 789", "17"], "text", json!(["123 456 789", "17"])),
        (["192.168.100.200", "110.120.130.140"], "text", json!(["192.168.100.200", "110.120.130.140"])),
        (["1.2.10", "1.3.11"], "text", json!(["1.2.10", "1.3.11"])),
        (["2026-02-28", "2026-02-30"], "text", json!(["2026-02-28", "2026-02-30"])),
        (["31/01/2026", "01/31/2026"], "text", json!(["31/01/2026", "01/31/2026"])),
        (["2026-01-31", "1/13/2026 1:05 PM"], "timestamp", json!(["2026-01-31 00:00:00", "2026-01-13 13:05:00"])),
        (
            ["2026-01-31T10:00:00+01:00", "2026-01-31 10:00:00.5Z"],
            "timestamptz",
            json!(["2026-01-31 09:00:00+00:00", "2026-01-31 10:00:00.5+00:00"]),
        ),
        (
            ["2026-01-31 10:00:00", "2026-01-31 10:00:00Z"],
            "text",
            json!(["2026-01-31 10:00:00", "2026-01-31 10:00:00Z"]),
        ),
        (["2026-01-31 10:00:00.1234567", ""], "text", json!(["2026-01-31 10:00:00.1234567", null])),
        (["5\" nails", "\"say \"\"hi\"\"\nthen go\""], "text", json!(["5\" nails", "say \"hi\"\nthen go"])),
    ];
    for (values, kind, expected) in cases {
        let (columns, rows) = table(api, "", format!("a,v\nx,{}\ny,{}\n", values[0], values[1])).await;
        assert_eq!((columns, json!([rows[0]["v"], rows[1]["v"]])), (format!("a text, v {kind}"), expected));
    }
    let ones = lines("v", 100_000, |_| "1".into());
    let (columns, rows) = table(api, "", format!("{ones}2.5\n")).await;
    assert_eq!((&columns[..], &rows[100_000]["v"]), ("v decimal(18,1)", &json!("2.5")));
    let (columns, rows) = table(api, "", format!("{ones}2.5\nn/a\n")).await;
    assert_eq!(
        (columns, json!([rows[0]["v"], rows[100_000]["v"], rows[100_001]["v"]])),
        ("v text".into(), json!(["1", "2.5", "n/a"]))
    );
}

async fn a_broken_file_names_its_line(service: Service) {
    let api = &service.api;
    let before = table(api, "", CLEAN).await;
    let cases: [(&str, &[u8], &str); 12] = [
        ("", b"a,b\n1,\"x\ny\"\n2,y,z\n", "line 4 has 3 fields where the header has 2"),
        ("", b"a,b\n1,2,3\n", "line 2 has 3 fields"),
        ("", b"a,b\n1,x\n2\n", "line 3 has 1 fields"),
        ("", b"a,b\n1,x\n2,\"open\n3,y\n", "line 3 opens a quote"),
        ("", b"a,b\n1,\"open\n3,\"y\"\n", "line 2 opens a quote"),
        ("", b"a,a\n1,2\n", "both named \\\"a\\\""),
        ("", b"", "it is empty"),
        ("", b"a\0,\0b\0\n\0", "`encoding`"),
        ("", b"[{\"a\": 1},\n{\"a\": 2}", "never closed"),
        ("", b"{\"a\": 1}\n{\"a\": 1,}\n", "line 2 is not JSON"),
        ("types=b:smallint", b"a,b\nx,1\ny,70000\n", "line 3: column \\\"b\\\""),
        ("key=a", b"a,b\nx,1\nx,2\n", "same key"),
    ];
    for (query, file, cause) in cases {
        assert_mentions(&refusal(api, query, file).await, &[cause]);
    }
    let packed = gzip(lines("a,b", 5000, |number| format!("{number},x")));
    assert_mentions(&refusal(api, "", &packed[..packed.len() / 2]).await, &["can't be read"]);
    assert_mentions(&refusal(api, "", "PAR1 and then nothing").await, &["Parquet"]);
    assert_eq!(api.rows("d/tables/t").await, before.1);
}

async fn the_four_kinds_of_nothing_stay_apart(service: Service) {
    let api = &service.api;
    let expected = json!([{"v": ""}, {"v": null}, {"v": "NULL"}, {"v": "\\N"}]);
    assert_eq!(table(api, "", "v\n\"\"\n\nNULL\n\\N\n").await.1, expected);
    for format in ["csv&spreadsheet=false", "csv", "jsonl", "parquet"] {
        let file = api.download(&format!("/v1/datasets/d/tables/t/download?format={format}")).await;
        assert_eq!(table(api, "", file).await.1, expected, "{format}");
    }
}
