#![no_main]

use pgpsi_core::fuzzing::{Decoder, check, targets};

const DECODER: Decoder = targets::decoder(env!("CARGO_BIN_NAME"));

libfuzzer_sys::fuzz_target!(|input: &[u8]| check(DECODER.decode, DECODER.refusal, input));
