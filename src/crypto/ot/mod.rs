//! Oblivious transfer: a few from the curve, and any number of further ones from AES.

mod base;
mod cipher;
mod extension;
mod transpose;

pub(crate) use cipher::{Cipher, RowHash};
pub(crate) use extension::{Receiver, ReceiverSetup, Row, Rows, Sender, SenderSetup};
