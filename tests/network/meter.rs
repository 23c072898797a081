//! What replies state, in any framing, and what that costs.

use ari_supervise::egress::model::meter::Meter;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::mock_model::server::{Server, respond};
use crate::mock_model::services::amazon_message;
use crate::routes::call;
use crate::support::{Fixture, write};
use crate::world::events;

fn read(reply: &[u8], chunk: usize, complete: bool) -> (u64, bool) {
    let mut meter = Meter::default();
    reply.chunks(chunk).for_each(|chunk| meter.feed(chunk));
    let reading = meter.finish(7, true, complete);
    (reading.usage().total, reading.estimated)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_framing_gives_the_same_count(
        text in r#"[{}\[\]"\\\n: a-zé]{0,30}"#,
        newline in prop::sample::select(vec!["\n", "\r\n", "\r"]),
        start in prop::sample::select(vec!["", "\u{feff}", ": hello\n\n", "\n\nretry: 5\n"]),
        between in prop::sample::select(vec!["", "data\n", ": {\n", "id: \"\n"]),
        space in " ?",
        closed: bool,
        chunk in 1..200_usize,
    ) {
        let all = [
            json!({"delta": format!(r#"{text}"usage":{{"input_tokens":9999}}"#)}),
            json!({"response": {"text": text, "usage": {"input_tokens": 100, "output_tokens": 20}}}),
        ];
        let lines = |event: &Value| -> String {
            format!("{event:#}").lines().map(|line| format!("{between}data:{space}{line}\n")).collect()
        };
        let end = if closed { "\ndata: [DONE]\n\n" } else { "" };
        let sent = format!("{start}{}\nevent: done\n{}{end}", lines(&all[0]), lines(&all[1]));
        for reply in [
            sent.replace('\n', newline).into_bytes(),
            format!("{:#}", json!(all)).into_bytes(),
            format!("{}{newline}{}", all[0], all[1]).into_bytes(),
            format!("\u{feff}{:#}", all[1]).into_bytes(),
            all.each_ref().map(|event| amazon_message("metadata", event)).concat(),
        ] {
            prop_assert_eq!(read(&reply, chunk, true), (120, false));
        }
    }

    #[test]
    fn any_bytes_are_read_and_marked_as_estimated(
        reply in prop::collection::vec(prop::sample::select(b"\0\0\0\x01\x0d\x10\xff{}\"\\\ndat:".to_vec()), 0..80),
        chunk in 1..20_usize,
    ) {
        prop_assert!(read(&reply, chunk, true).1);
    }
}

#[test]
fn a_count_that_is_not_the_last_word_is_marked_as_estimated() {
    let start = "data: {\"message\":{\"usage\":{\"input_tokens\":100,\"output_tokens\":1}}}\n\n";
    let deltas = "data: {\"delta\":\"a\"}\n\n".repeat(9);
    assert_eq!(read(format!("{start}{deltas}").as_bytes(), 50, true), (110, true));
    assert!(read(start.as_bytes(), 50, false).1);
    assert!(read(format!("{start}data: {{\"usage\":{{\"out\n\n").as_bytes(), 50, true).1);
}

#[test]
fn what_a_reply_states_is_counted_and_priced() {
    let plain = json!({"input_tokens": 1000, "output_tokens": 100});
    let with = |more: Value| {
        let mut usage = plain.clone();
        usage.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        json!({"usage": usage})
    };
    let image = json!({"input_tokens": 0, "output_tokens": 2000, "total_tokens": 2000});
    let long_write =
        json!({"cache_write_tokens": 1000, "cache_write_tokens_details": {"ttl_12h_tokens": 1000}});
    let advisor = json!({"model": "claude-fable-5", "input_tokens": 1000, "output_tokens": 0});
    // In dollars for a million tokens, this Opus takes 4 and gives 20; GPT-5.5 takes 5 and gives 30.
    let (opus, gpt) = ("claude-opus-5-5", "gpt-5.5");
    #[rustfmt::skip]
    let cases = [
        (opus, with(json!({})), 1100, 0.006, false),
        (opus, with(json!({"cache_creation_input_tokens": 3000, "cache_creation": {"ephemeral_1h_input_tokens": 2000, "ephemeral_5m_input_tokens": 1000}})), 4100, 0.027, false),
        (opus, with(json!({"speed": "fast", "inference_geo": "us", "service_tier": "standard"})), 1100, 0.0132, false),
        (opus, with(json!({"server_tool_use": {"web_search_requests": 2, "web_fetch_requests": 1}})), 1100, 0.026, false),
        (opus, with(json!({"server_tool_use": {"code_execution_requests": 1}})), 1100, 0.006, true),
        (opus, with(json!({"service_tier": "priority"})), 1100, 0.006, true),
        (opus, with(json!({"iterations": [plain, advisor]})), 2100, 0.016, false),
        ("us.anthropic.claude-opus-5-5-v1:0", json!({"usage": {"inputTokens": 1000, "outputTokens": 100, "cacheWriteInputTokens": 1000, "cacheDetails": [{"ttl": "1h", "inputTokens": 1000}]}}), 2100, 0.0154, false),
        ("claude-opus-5-5@default", with(json!({})), 1100, 0.006, false),
        ("openai/gpt-5.5", with(json!({})), 1100, 0.008, false),
        ("my-deployment", json!({"model": "gpt-5.5-2026-04-23", "usage": plain}), 1100, 0.008, false),
        (gpt, json!({"service_tier": "priority", "usage": plain}), 1100, 0.02, false),
        (gpt, json!({"service_tier": "flex", "usage": plain}), 1100, 0.004, false),
        (gpt, with(json!({"input_tokens": 300_000})), 300_100, 3.0045, false),
        (gpt, json!({"usage": plain, "tools": [{"type": "image_generation", "model": "gpt-image-1"}], "tool_usage": {"image_gen": image, "web_search": {"num_requests": 3}}}), 3100, 0.118, false),
        (gpt, json!({"usage": plain, "tool_usage": {"new_tool": {"calls": 1}}}), 1100, 0.008, true),
        (gpt, json!({"usage": plain, "output": [{"type": "web_search_call"}]}), 1100, 0.008, true),
        ("gpt-6.2-sol", with(json!({"input_tokens_details": long_write})), 1100, 0.005, false),
        ("gpt-audio", json!({"usage": {"prompt_tokens": 1000, "prompt_tokens_details": {"audio_tokens": 1000}}}), 1000, 0.032, false),
        ("whisper-1", json!({"usage": {"type": "duration", "seconds": 60}}), 0, 0.006, false),
        ("any", with(json!({"cost": 0.25})), 1100, 0.25, false),
        ("any", with(json!({"cost": 0.25, "is_byok": true, "cost_details": {"upstream_inference_cost": 5}})), 1100, 5.25, false),
        ("any", with(json!({"cost_in_usd_ticks": 5_000_000_000_u64})), 1100, 0.5, false),
    ];
    let server = Server::start(|seen, to| respond(to, 200, "", seen.json()["reply"].to_string()));
    let fx = Fixture::new();
    for (number, (model, reply, ..)) in cases.iter().enumerate() {
        let body = json!({"model": model, "reply": reply});
        write(fx.workspace.join(format!("body-{number:02}")), body.to_string());
    }
    call(&fx, &server.url(), "for body in body-*; do openai /responses @$body; done");
    let calls = events(&fx, "model_call");
    assert_eq!(calls.len(), cases.len());
    for (call, (_, reply, tokens, dollars, estimated)) in calls.iter().zip(cases) {
        let counted = (&call["tokens"]["total"], &call["estimated"]);
        assert_eq!(counted, (&json!(tokens), &json!(estimated)), "{reply}");
        assert!((call["costUsd"].as_f64().unwrap() - dollars).abs() < 1e-9, "{reply}: {call}");
    }
}
