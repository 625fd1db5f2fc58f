//! The indexes that `pg_repack` builds, only to swap their files for those of others.
//!
//! A psi index's file has its secret, and its storage goes by its OID. A swap of files would part
//! the two. But the storage has nothing to do with where rows lie, and stays right throughout. So
//! the stand-in gets a copy of the original's page and no storage, and the swap changes nothing.

use crate::pg::{Lock, Oid, Relation, catalog, metapage, session};
use crate::schema::Schema;

/// The index that this one stands in for. `pg_repack` names it after that one's OID, and puts it
/// on the same table or on its copy of that table.
pub fn original_of(schema: Schema, index: &Relation) -> Option<Oid> {
    let original = Oid::from(index.name().strip_prefix("index_")?.parse::<u32>().ok()?);
    let (table, of_original) =
        (catalog::table_of_index(index.oid())?, catalog::table_of_index(original)?);
    let copy = catalog::schema("repack").and_then(|repack| {
        catalog::relation_in(repack, &format!("table_{}", of_original.to_u32()))
    });
    // The page has the secret, so it goes to nobody who does not own it already.
    let is_entitled =
        session::role_has_privileges_of(index.owner(), catalog::relation(original)?.owner);
    let is_stand_in = original != index.oid() && (table == of_original || Some(table) == copy);
    (is_stand_in && is_entitled && schema.is_psi_index(original)).then_some(original)
}

/// A partition's index has no page, and nor does its stand-in.
pub fn copy_page(original: Oid, stand_in: &Relation) {
    if let Some(original) = Relation::open(original, Lock::AccessShare)
        && let Some((bytes, hint)) = metapage::read(&original).zip(metapage::read_hint(&original))
    {
        metapage::create(stand_in, &bytes, hint);
    }
}
