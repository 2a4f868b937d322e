//! JSON, Parquet and workbooks as other programs write them.

use std::sync::Arc;

use arrow_array::types::Int32Type;
use arrow_array::*;
use rust_xlsxwriter::{ExcelDateTime, Format, Workbook};

use super::{Desk, gzip};
use crate::support::rig::*;
use crate::support::*;

in_each_folder!(json_keeps_its_digits, parquet_of_another_writer_is_exact, a_workbook_is_a_table_for_each_sheet);

async fn json_keeps_its_digits(desk: Desk) {
    let rows = [
        r#"{"id": 9007199254740995, "price": 1.10, "zip": "17", "at": "2026-01-31T10:00:00Z", "tags": {"n": 1e999}}"#,
        "{\"tags\": \"none\",\n \"id\": 2, \"late\": true, \"price\": null}",
    ];
    for (name, file) in
        [("a.json", format!("[\n{}\n]", rows.join(",\n")).into_bytes()), ("a.NDJSON.gz", gzip(rows.join("\r\n\r\n")))]
    {
        desk.folder.put(name, file).await;
        succeeded(desk.load(json!({"name": name})).await);
        assert_eq!(
            desk.types().await,
            "id bigint, price numeric(18,2), zip text, at timestamp with time zone, tags json, late boolean"
        );
        let loaded = desk.select("SELECT id, price, zip, at AT TIME ZONE 'UTC', tags, late FROM t ORDER BY id").await;
        assert_eq!(
            loaded,
            r#"2|NULL|NULL|NULL|"none"|t; 9007199254740995|1.10|17|2026-01-31 10:00:00|{"n": 1e999}|NULL"#
        );
    }
    // Large enough to be read in pieces, whose ends fall in the middle of numbers.
    let objects: Vec<_> =
        (1..=120_000).map(|id| format!(r#"{{"id": {id}, "n": -{id}.5e1, "pad": "{PADDING}"}}"#)).collect();
    desk.folder.put("big.json", format!("[{}]", objects.join(","))).await;
    succeeded(desk.load(json!({"name": "big.json"})).await);
    assert_eq!(desk.select("SELECT count(DISTINCT id), count(*) FROM t WHERE n = -10 * id - 5").await, "120000|120000");
}

async fn parquet_of_another_writer_is_exact(desk: Desk) {
    let file = |nanos: i64| {
        let columns: [(_, ArrayRef); 8] = [
            ("big", Arc::new(UInt64Array::from(vec![u64::MAX, 1]))),
            ("price", Arc::new(Decimal128Array::from(vec![Some(-5), None]).with_precision_and_scale(38, 18).unwrap())),
            ("day", Arc::new(Date32Array::from(vec![-719_162, 0]))),
            ("at", Arc::new(TimestampNanosecondArray::from(vec![-1000, nanos]).with_timezone("+02:00"))),
            ("kind", Arc::new(["a", "a"].into_iter().collect::<DictionaryArray<Int32Type>>())),
            ("list", Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>([Some([Some(1), None]), None]))),
            ("took", Arc::new(DurationMillisecondArray::from(vec![1500, -1]))),
            ("nothing", Arc::new(NullArray::new(2))),
        ];
        let batch = RecordBatch::try_from_iter(columns).unwrap();
        let mut writer = parquet::arrow::ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
        writer.write(&batch).unwrap();
        writer.into_inner().unwrap()
    };
    desk.folder.put("a.parquet", file(0)).await;
    desk.folder.put("a.parquet.gz", gzip(file(0))).await;
    for name in ["a.parquet", "a.parquet.gz"] {
        succeeded(desk.load(json!({"name": name})).await);
        let loaded =
            desk.select("SELECT big, price, day, at AT TIME ZONE 'UTC', kind, list, nothing FROM t ORDER BY day").await;
        assert_eq!(
            loaded,
            "18446744073709551615|-0.000000000000000005|0001-01-01|1969-12-31 23:59:59.999999|a|[1,null]|NULL; 1|NULL|1970-01-01|1970-01-01 00:00:00|a|NULL|NULL"
        );
    }
    assert_eq!(desk.select("SELECT took FROM t ORDER BY day").await, "1.500; -0.001");
    desk.folder.put("a.parquet", file(1)).await;
    assert_mentions(
        &failed(&desk.load(json!({"name": "a.parquet"})).await),
        &["row 2", "\"at\"", "finer than a microsecond", "`types`"],
    );
    succeeded(desk.load(json!({"name": "a.parquet", "types": {"at": "text"}})).await);
    assert_eq!(desk.select("SELECT at FROM t WHERE big = 1").await, "1970-01-01 00:00:00.000000001+00:00");
}

/// The workbook with some of its XML replaced.
fn edited(workbook: &[u8], from: &str, to: &str) -> Vec<u8> {
    use std::io::{Cursor, Read, Write};
    let (mut old, mut new) =
        (zip::ZipArchive::new(Cursor::new(workbook)).unwrap(), zip::ZipWriter::new(Cursor::new(Vec::new())));
    for index in 0..old.len() {
        let (mut part, mut text) = (old.by_index(index).unwrap(), String::new());
        part.read_to_string(&mut text).unwrap();
        new.start_file(part.name().unwrap(), zip::write::SimpleFileOptions::default()).unwrap();
        new.write_all(text.replace(from, to).as_bytes()).unwrap();
    }
    new.finish().unwrap().into_inner()
}

async fn a_workbook_is_a_table_for_each_sheet(desk: Desk) {
    let (mut book, dated) = (Workbook::new(), Format::new().set_num_format("dd/mm/yyyy hh:mm"));
    let sheet = book.add_worksheet().set_name("orders").unwrap();
    sheet.write(0, 1, "Orders of January").unwrap().write_row(2, 1, ["id", "zip", "total", "at", "paid"]).unwrap();
    sheet
        .write_row(3, 1, [1])
        .unwrap()
        .write(3, 2, "00420")
        .unwrap()
        .write(3, 3, 1.234)
        .unwrap()
        .write(3, 5, true)
        .unwrap();
    sheet.write_with_format(3, 4, ExcelDateTime::parse_from_str("2026-01-31 10:20:30.5").unwrap(), &dated).unwrap();
    sheet.write(5, 1, 2).unwrap().write(5, 2, "17").unwrap().write(5, 3, 1e-7).unwrap();
    book.add_worksheet().set_name("nothing").unwrap();
    book.add_worksheet()
        .set_name("far")
        .unwrap()
        .write(0, 0, "near")
        .unwrap()
        .write(1_048_575, 16_383, "corner")
        .unwrap();
    let book = book.save_to_buffer().unwrap();
    desk.folder.put("book.XLSX", &book).await;

    let run = desk.rig.copy(json!({"source": "files", "write_mode": "drop"})).await;
    assert_eq!(outcomes(&run), ["far:succeeded", "orders:succeeded"]);
    assert_eq!(
        desk.select("SELECT * FROM orders ORDER BY id").await,
        "1|00420|1.2340000|2026-01-31 10:20:30.5|t; 2|17|0.0000001|NULL|NULL"
    );
    assert_eq!(desk.select("SELECT near, column_16384 FROM far").await, "NULL|corner");
    assert!(desk.rig.service.peak_megabytes().is_none_or(|peak| peak < 400));
    assert_mentions(&failed(&desk.load(json!({"name": "book.xlsx"})).await), &["\"orders\", \"far\"", "`sheet`"]);

    let uncomputed =
        desk.rig.api().upload("d/tables/t?sheet=orders", edited(&book, "<v>1.234</v>", "<f>1+1</f><v></v>")).await;
    assert_mentions(&uncomputed.is(422), &["row 4 has a formula with no saved result"]);
    desk.rig
        .api()
        .upload("d/tables/t?sheet=Orders", edited(&book, "<workbookPr ", "<workbookPr date1904=\"1\" "))
        .await
        .is(201);
    assert_eq!(desk.rig.api().rows("d/tables/t").await[0]["at"], "2030-02-01 10:20:30.5");
}
