#![no_main]

#[path = "../journal_log.rs"]
mod property;

libfuzzer_sys::fuzz_target!(|data: &[u8]| property::journal_log(data));
