#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| pi_deputy::fuzzing::journal(bytes));
