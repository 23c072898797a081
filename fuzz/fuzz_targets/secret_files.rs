#![no_main]

#[path = "../secret_files.rs"]
mod property;

libfuzzer_sys::fuzz_target!(|data: &[u8]| property::secret_files(data));
