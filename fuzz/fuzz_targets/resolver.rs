#![no_main]

#[path = "../resolver.rs"]
mod property;

libfuzzer_sys::fuzz_target!(|data: &[u8]| property::resolver(data));
