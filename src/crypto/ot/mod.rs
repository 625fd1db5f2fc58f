//! Oblivious transfer: a few from the curve, and any number of further ones from AES.

mod base;
mod cipher;
mod extension;
mod transpose;
#[cfg(target_arch = "x86_64")]
mod wide_aes;

pub(crate) use cipher::{Cipher, RowHash};
pub(crate) use extension::{Receiver, ReceiverSetup, Row, Rows, Sender, SenderSetup};
