//! The stores that are derived from entries: when each is patched, and when built afresh.

use super::bins::{self, BinsShape};
use super::block::Sink;
use super::bloom;
use super::filter::{self, FilterShape};
use super::layout::{Store, StoredIndex};
use super::manifest::Manifest;
use crate::error::Result;
use crate::host::Host;

/// So few changed keys are patched into a store of any size.
const FEW_KEYS: u64 = 1024;

/// Whether the index has that store, and lacks a shape for it that suits the present counts.
pub(super) fn is_outgrown(index: &StoredIndex, manifest: &Manifest, store: Store) -> bool {
    let Manifest { summary, shapes, .. } = manifest;
    let fits = match store {
        Store::Filter => shapes.filter.is_some_and(|shape| shape.fits(summary.keys)),
        Store::Bins => shapes.bins.as_ref().is_some_and(|shape| shape.fits(&index.layout, summary)),
        Store::Bloom => true,
    };
    index.layout.stores.contains(store) && !fits
}

/// Whether a store cannot be patched, or lacks so much that building it afresh is cheaper.
pub(super) fn needs_building(index: &StoredIndex, manifest: &Manifest, store: Store) -> bool {
    let Manifest { summary, runs, .. } = manifest;
    is_outgrown(index, manifest, store)
        || match store {
            Store::Filter => runs.missing_from_filter().turnover() > summary.keys / 8 + FEW_KEYS,
            Store::Bins => runs.missing_from_bins().keys() > summary.keys / 2 + FEW_KEYS,
            Store::Bloom => false,
        }
}

/// Has the filter take in all runs.
pub(super) fn refresh_filter(
    index: &StoredIndex,
    sink: &mut dyn Sink,
    manifest: &mut Manifest,
    host: &dyn Host,
) -> Result<()> {
    let (keys, runs) = (manifest.summary.keys, &manifest.runs);
    match manifest.shapes.filter {
        _ if !index.layout.stores.contains(Store::Filter) => {}
        Some(shape) if !needs_building(index, manifest, Store::Filter) => {
            filter::patch(index, sink, shape, &runs.missing_from_filter(), host)?;
        }
        shape => {
            // A shape that still fits is kept, so that clients' caches stay good.
            let fitting = shape.filter(|shape| shape.fits(keys));
            let bits = index.layout.false_match_bits;
            let shape = fitting.unwrap_or_else(|| FilterShape::for_keys(keys, bits));
            filter::build(index, sink, shape, &runs.entries(), host)?;
            manifest.shapes.filter = Some(shape);
        }
    }
    manifest.runs.in_filter = manifest.runs.list.len();
    Ok(())
}

/// Has the bins take in all runs.
pub(super) fn refresh_bins(
    index: &StoredIndex,
    sink: &mut dyn Sink,
    manifest: &mut Manifest,
    host: &dyn Host,
) -> Result<()> {
    let builds = needs_building(index, manifest, Store::Bins);
    let Manifest { summary, shapes, runs } = manifest;
    match &mut shapes.bins {
        _ if !index.layout.stores.contains(Store::Bins) => {}
        Some(shape) if !builds => bins::patch(index, sink, shape, &runs.missing_from_bins(), host)?,
        shape => {
            let shape = shape.insert(BinsShape::choose(&index.layout, summary));
            bins::build(index, sink, shape, &runs.entries(), host)?;
        }
    }
    runs.in_bins = runs.list.len();
    Ok(())
}

pub(super) fn refresh_bloom(
    index: &StoredIndex,
    sink: &mut dyn Sink,
    manifest: &Manifest,
    host: &dyn Host,
) -> Result<()> {
    match index.layout.stores.contains(Store::Bloom) {
        true => bloom::refresh(index, sink, manifest, host),
        false => Ok(()),
    }
}
