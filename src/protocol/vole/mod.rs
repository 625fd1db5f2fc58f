//! `vole`: the protocol for two large sets.

mod slices;
