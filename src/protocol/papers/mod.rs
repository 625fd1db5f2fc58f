//! Protocols as their papers give them, kept so that ours can be compared with them.

pub(crate) mod bloom;
pub(crate) mod circuit;
pub(crate) mod dh;
pub(crate) mod garbled_bloom;
pub(crate) mod ot;
pub(crate) mod pepsi;
