#![no_main]

#[path = "../git_config.rs"]
mod property;

libfuzzer_sys::fuzz_target!(|data: &[u8]| property::git_config(data));
