#![no_main]

use pgpsi_core::fuzzing::targets;

libfuzzer_sys::fuzz_target!(init: targets::list_if_asked(), |input: &[u8]| targets::scenario(input));
