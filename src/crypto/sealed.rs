//! What one server has a client carry to another: encrypted, and proof against any change.

use libsodium_rs::crypto_aead::xchacha20poly1305::{self as aead, Key, Nonce};

use super::random::random;

/// The key of one query. What it seals under one label opens under no other.
#[derive(Clone)]
pub(crate) struct Sealer(Key);

impl Sealer {
    pub fn new(key: &[u8; 32]) -> Self {
        Self(Key::from_bytes(key).expect("32 bytes"))
    }

    pub fn seal(&self, label: &[u8], bytes: &[u8]) -> Vec<u8> {
        let nonce = Nonce::from_bytes(random());
        let sealed =
            aead::encrypt(bytes, Some(label), &nonce, &self.0).expect("it is not too long");
        [&nonce.as_bytes()[..], &sealed].concat()
    }

    pub fn open(&self, label: &[u8], sealed: &[u8]) -> Option<Vec<u8>> {
        let (nonce, sealed) = sealed.split_first_chunk()?;
        aead::decrypt(sealed, Some(label), &Nonce::from_bytes(*nonce), &self.0).ok()
    }
}
