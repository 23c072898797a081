//! What providers answer besides text: counts, embeddings, media, and the things that they store.

use serde_json::{Value, json};

use super::dialects::id;
use super::{REPLY, Seen};

/// Each call here that spends tokens costs 120 of them, as a reply in text does.
pub fn answer(seen: &Seen, path: &str) -> Option<Value> {
    let mut names = path.rsplit(['/', ':']);
    let (last, before) = (names.next()?, names.next().unwrap_or_default());
    let tokens = json!({"input_tokens": 100, "output_tokens": 20, "total_tokens": 120});
    let named = |name: &str| json!({"id": name, "name": format!("{before}/{name}")});
    let made = || json!({"id": id("made"), "name": format!("{last}/{}", id("made"))});
    Some(match (seen.method.as_str(), last) {
        (_, "count_tokens" | "input_tokens") => json!({"input_tokens": 100}),
        (_, "countTokens") => json!({"totalTokens": 100}),
        (_, "computeTokens") => json!({"tokensInfo": []}),
        (_, "models") => {
            let model = json!({"id": "mock", "object": "model", "created": 1, "owned_by": "us"});
            json!({"object": "list", "data": [model]})
        }
        (_, "moderations") => json!({"id": "modr", "results": [{"flagged": false}]}),
        (_, "embeddings") => json!({
            "data": [{"index": 0, "embedding": [0.5]}],
            "usage": {"prompt_tokens": 120, "total_tokens": 120},
        }),
        (_, "embed") => json!({"embeddings": [[0.5]], "prompt_eval_count": 120}),
        (_, "batchEmbedContents") => {
            json!({"embeddings": [{"values": [0.5]}], "usageMetadata": {"promptTokenCount": 120}})
        }
        (_, "transcriptions") => json!({"text": REPLY, "usage": tokens}),
        (_, "generations") => {
            json!({"created": 1, "data": [{"b64_json": "AA=="}], "usage": tokens})
        }
        (_, "predict") => json!({"predictions": [{"bytesBase64Encoded": "AA=="}]}),
        ("POST", "cachedContents") => json!({
            "name": format!("cachedContents/{}", id("cache")),
            "usageMetadata": {"totalTokenCount": 120},
        }),
        ("POST", "files") if path.starts_with("/upload/") => {
            json!({"file": {"name": format!("files/{}", id("file")), "uri": "mock://file"}})
        }
        ("POST", "files" | "conversations" | "batches" | "tuningJobs") => made(),
        (_, "predictLongRunning" | "fetchPredictOperation") => {
            json!({"name": "publishers/google/models/mock/operations/video"})
        }
        ("POST", "batchGenerateContent") => json!({"name": "batches/batch"}),
        (_, "files" | "items" | "batches" | "tuningJobs") => json!({"data": [], "has_more": false}),
        ("GET", _) if before == "interactions" => json!({"id": last, "status": "completed"}),
        ("GET" | "DELETE" | "PATCH", _) if !before.is_empty() && before != "v1" => named(last),
        _ => return None,
    })
}

/// Google opens an upload with one request, and takes its bytes with another.
pub fn upload_headers(seen: &Seen) -> &'static str {
    match seen.header("x-goog-upload-command") {
        Some("start") => {
            "X-Goog-Upload-URL: https://provider.test/upload/v1beta/files?upload_id=1\r\n"
        }
        Some(_) => "X-Goog-Upload-Status: final\r\n",
        None => "",
    }
}

/// One message of Amazon's event stream.
pub fn amazon_message(kind: &str, payload: &Value) -> Vec<u8> {
    let crc32 = |bytes: &[u8]| {
        let bit = |crc: u32, _| (crc >> 1) ^ ((crc & 1) * 0xedb8_8320);
        (!bytes.iter().fold(!0, |crc, byte| (0..8).fold(crc ^ u32::from(*byte), bit))).to_be_bytes()
    };
    let header = |(name, value): (&str, &str)| {
        [&[name.len() as u8], name.as_bytes(), &[7, 0, value.len() as u8], value.as_bytes()]
            .concat()
    };
    let headers = [(":event-type", kind), (":message-type", "event")].map(header).concat();
    let payload = payload.to_string();
    let lengths = [16 + headers.len() + payload.len(), headers.len()];
    let mut message = lengths.map(|length| (length as u32).to_be_bytes()).concat();
    message.extend(crc32(&message));
    message.extend(headers.into_iter().chain(payload.bytes()));
    message.extend(crc32(&message));
    message
}
