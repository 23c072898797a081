//! The server's log: a redacted JSON object a line, on stderr.

use std::io::Write;
use std::time::SystemTime;

use serde_json::{Value, json};

pub fn info(event: &str, fields: Value) {
    write("info", event, fields);
}

pub fn warn(event: &str, fields: Value) {
    write("warn", event, fields);
}

pub fn error(event: &str, fields: Value) {
    write("error", event, fields);
}

fn write(level: &str, event: &str, mut fields: Value) {
    crate::base::redact::json(&mut fields);
    let time = crate::tools::timestamp(SystemTime::now());
    let mut line = json!({"time": time, "level": level, "event": event});
    if let (Value::Object(line), Value::Object(fields)) = (&mut line, fields) {
        line.extend(fields);
    }
    let _ =
        std::io::stderr().write_all((crate::base::text::printable_json(&line) + "\n").as_bytes());
}
