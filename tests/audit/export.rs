//! `audit export`.

use std::fs;

use crate::support::{read, write};
use crate::*;

fn export(fx: &Fixture, flags: &[&str]) -> Finished {
    fx.ari(&[&["audit", "export"], flags].concat())
}

#[test]
fn json_lines_are_the_stored_bytes() {
    let fx = with_events(4);
    let exported = export(&fx, &[]).ok().stdout;
    assert_eq!(exported, read(segment(&fx)));
    write(fx.workspace.join("export"), exported);
    assert_valid(verify(&fx, &["export"]), 4);
}

#[test]
fn csv_holds_no_formula_and_reads_back() {
    let fx = Fixture::new();
    let actors = ["=1+1", "+1", "-1", "@SUM(1)", " \t=1", "a;=1", "a\n=1", "a,\"b\"", "a-b"];
    let events = actors.map(|actor| Event::new("test", actor, Trust::Hostile, json!({ "é": "," })));
    chain(&fx).append(&events).unwrap();
    export(&fx, &["--format", "csv", "--output", "table"]).ok();
    let rows = fx.plain(
        r#"/usr/bin/python3 -c 'import csv, json
print(json.dumps(list(csv.DictReader(open("table", encoding="utf-8-sig", newline="")))))'"#,
    );
    let rows: Vec<Value> = serde_json::from_value(rows.ok().json()).unwrap();
    let cells: Vec<_> = rows.iter().map(|row| row["actor"].as_str().unwrap()).collect();
    let safe = ["'=1+1", "'+1", "'-1", "'@SUM(1)", " \t'=1", "a;'=1", "a\n'=1", "a,\"b\"", "a-b"];
    assert_eq!(cells, safe);
    assert_eq!((&rows[8]["index"], &rows[8]["details"]), (&json!("8"), &json!(r#"{"é":","}"#)));
}

#[test]
fn otlp_is_one_logs_request_a_line() {
    let fx = Fixture::new();
    write(fx.workspace.join("sample"), ari_files::LINES);
    let exported = export(&fx, &["sample", "--format", "otlp"]).ok().stdout;
    let requests: Vec<Value> = exported.lines().map(|l| serde_json::from_str(l).unwrap()).collect();
    assert_eq!(requests.len(), 8);
    let record = &requests[2]["resourceLogs"][0]["scopeLogs"][0]["logRecords"][0];
    assert_eq!(record["timeUnixNano"], "1767323045002000000");
    assert_eq!(record["body"], json!({ "stringValue": "sample_2" }));
    let attributes = record["attributes"].as_array().unwrap();
    assert!(attributes.contains(&json!({ "key": "ari.index", "value": { "intValue": "2" } })));
    assert!(
        attributes.contains(&json!({ "key": "ari.actor", "value": { "stringValue": "tester" } }))
    );
}

#[test]
fn a_cursor_gives_each_event_once() {
    for format in ["jsonl", "csv", "otlp"] {
        let fx = with_events(2);
        let next = || export(&fx, &["--format", format, "--cursor", "cursor"]).ok().stdout;
        let first = next();
        assert_eq!(next(), "");
        append(&fx, 2..5);
        assert_eq!(first + &next(), export(&fx, &["--format", format]).ok().stdout);
    }
}

#[test]
fn an_interrupted_export_goes_on_from_the_very_byte() {
    for format in ["jsonl", "csv", "otlp"] {
        let fx = with_events(2);
        let (output, cursor) = (fx.workspace.join("out"), fx.workspace.join("out.cursor"));
        let flags = ["--format", format, "--output", "out"];
        export(&fx, &flags).ok();
        let (done, old_cursor) = (read(&output).len(), read(&cursor));
        append(&fx, 2..5);
        let whole = export(&fx, &["--format", format]).ok().stdout;
        for cut in [done, done + 1, whole.len() - 1, whole.len()] {
            write(&output, &whole[..cut]);
            write(&cursor, &old_cursor);
            export(&fx, &flags).ok();
            assert_eq!(read(&output), whole);
        }
    }
}

#[test]
fn a_rotated_output_gets_only_what_is_new() {
    let fx = with_events(2);
    export(&fx, &["-o", "out"]).ok();
    fs::remove_file(fx.workspace.join("out")).unwrap();
    append(&fx, 2..6);
    export(&fx, &["-o", "out"]).ok();
    assert_eq!(read(fx.workspace.join("out")), stored_lines(&fx)[2..].concat());
}

#[test]
fn other_files_are_never_written_over() {
    let fx = with_events(2);
    let notes = write(fx.workspace.join("notes"), "mine");
    for flag in ["--output", "--cursor"] {
        assert_eq!(export(&fx, &[flag, "notes"]).code, 2);
        assert_eq!(read(&notes), "mine");
    }
    assert!(export(&fx, &["-o", "."]).stderr.contains("not a regular file"));
    export(&fx, &["-o", "out"]).ok();
    assert!(export(&fx, &["-o", "out", "--format", "csv"]).stderr.contains("another format"));
}

#[test]
fn a_broken_or_replaced_chain_is_not_exported() {
    let fx = with_events(2);
    export(&fx, &["--cursor", "cursor"]).ok();
    fs::remove_dir_all(fx.state()).unwrap();
    append(&fx, 0..3);
    let replaced = export(&fx, &["--cursor", "cursor"]);
    assert_eq!((replaced.code, &*replaced.stdout), (1, ""));
    assert!(replaced.stderr.contains("--new-chain"), "{replaced:#?}");
    assert_eq!(export(&fx, &["--cursor", "cursor", "--new-chain"]).ok().stdout, read(segment(&fx)));

    write(segment(&fx), read(segment(&fx)).replace(r#""n":1"#, r#""n":7"#));
    let edited = export(&fx, &[]);
    assert_eq!((edited.code, &*edited.stdout), (1, ""));
}

#[test]
fn otlp_has_severities_and_typed_details_and_fits_the_official_schema() {
    let fx = Fixture::new();
    fx.confined("true").ok();
    let deep = (0..90).fold(json!(1), |inner, _| json!([inner]));
    let details = json!({
        "port": 443, "cost": 0.5, "hash": "theirs", "l": [null, {"a": true}], "deep": deep,
        "q\"": "é\\\n",
    });
    let events = [("network_denied", details), ("run_ended", json!({"error": "no"}))];
    let events = events.map(|(action, details)| Event::new(action, "test", Trust::System, details));
    chain(&fx).append(&events).unwrap();
    export(&fx, &["--format", "otlp", "-o", "out"]).ok();
    let record = |line: &str| {
        line.parse::<Value>().unwrap()["resourceLogs"][0]["scopeLogs"][0]["logRecords"][0].take()
    };
    let records: Vec<_> = read(fx.workspace.join("out")).lines().map(record).collect();
    let levels: Value = records.iter().map(|record| record["severityText"].clone()).collect();
    assert_eq!(levels, json!(["INFO", "INFO", "WARN", "ERROR"]));
    let started = records[0]["attributes"].as_array().unwrap();
    assert!(
        ["host.name", "user.name"].iter().all(|key| started.iter().any(|it| it["key"] == *key))
    );
    let flag = json!({"key": "a", "value": {"boolValue": true}});
    for (key, value) in [
        ("ari.port", json!({"intValue": "443"})),
        ("ari.q\"", json!({"stringValue": "é\\\n"})),
        ("ari.l", json!({"arrayValue": {"values": [{}, {"kvlistValue": {"values": [flag]}}]}})),
        ("ari.cost", json!({"doubleValue": 0.5})),
        ("ari.detail.hash", json!({"stringValue": "theirs"})),
    ] {
        let attributes = records[2]["attributes"].as_array().unwrap();
        assert!(attributes.contains(&json!({"key": key, "value": value})), "{key}");
    }

    let Some(python) = support::installed("../otlp/bin/python") else { return };
    let script = "import sys
from google.protobuf.json_format import Parse
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest as Request
for line in open(sys.argv[1]):
    wire = Parse(line, Request()).SerializeToString()
    print(Request.FromString(wire).resource_logs[0].scope_logs[0].log_records[0].severity_number)";
    let parse = |file| support::finish(fx.command(&python).args(["-c", script, file]));
    assert_eq!(parse("out").ok().stdout, "9\n9\n13\n17\n");
    write(fx.workspace.join("bad"), read(fx.workspace.join("out")).replace("kvlistValue", "map"));
    assert_ne!(parse("bad").code, 0);
}

#[test]
fn a_later_batch_is_a_valid_stretch_that_names_what_it_follows() {
    let fx = with_events(2);
    let batch = |name| write(fx.workspace.join(name), export(&fx, &["--cursor", "c"]).ok().stdout);
    batch("first");
    append(&fx, 2..5);
    write(fx.workspace.join("saved"), fx.ari(&["audit", "checkpoint"]).ok().stdout);
    batch("second");
    let (first, second) = (assert_valid(verify(&fx, &["first"]), 2), verify(&fx, &["second"]));
    assert_eq!(assert_valid(second, 3)["previousHash"], first["hash"]);
    assert_broken(verify(&fx, &["second", "--whole"]), 0, "removed");
    assert_valid(verify(&fx, &["second", "--checkpoint", "saved", "--key", "saved"]), 3);
    write(fx.workspace.join("cut"), stored_lines(&fx)[2..4].concat());
    assert_broken(verify(&fx, &["cut", "--checkpoint", "saved"]), 2, "not in this stretch");
}

#[test]
fn a_period_chooses_events_for_list_and_export() {
    let fx = Fixture::new();
    write(fx.workspace.join("sample"), ari_files::LINES);
    let period = [
        "sample",
        "--since",
        "2026-01-02T04:04:05.002+01:00",
        "--until",
        "2026-01-02 03:04:05.004",
    ];
    let lines: Vec<_> = ari_files::LINES.split_inclusive('\n').collect();
    assert_eq!(export(&fx, &period).ok().stdout, lines[2..5].concat());
    let shown = |flags: &[&str]| fx.ari(&[&["audit", "list"], flags].concat()).ok().stdout;
    assert_eq!(shown(&period).lines().count(), 3);
    assert_eq!(shown(&["sample", "--until", "2026-01-02"]).lines().count(), 8);
    export(&fx, &[&period[..], &["-o", "out"]].concat()).ok();
    export(&fx, &["sample", "-o", "out"]).ok();
    assert_eq!(read(fx.workspace.join("out")), lines[2..].concat());
    assert_eq!(export(&fx, &["--since", "whenever"]).code, 2);
}

#[test]
fn many_events_keep_their_order_across_threads() {
    let fx = with_events(3000);
    assert_eq!(export(&fx, &[]).ok().stdout, read(segment(&fx)));
    let numbers = listed(&fx, &[]).into_iter().map(|event| event["details"]["n"].as_u64().unwrap());
    assert!(numbers.eq(0..3000));
}
