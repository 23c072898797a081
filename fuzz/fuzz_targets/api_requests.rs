#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| ari_supervise_fuzz::api_requests(data));
