//! The stores that are derived from entries: when each is patched, and when built afresh.

use super::bins::{self, BinsShape};
use super::block::Sink;
use super::bloom;
use super::entry::Update;
use super::filter::{self, FilterShape};
use super::layout::{Store, StoredIndex, Stores};
use super::manifest::Manifest;
use super::summary::Summary;
use crate::error::Result;
use crate::host::Host;

/// Whether so many changed keys are cheaper to patch in than to build afresh from `keys`.
pub(super) fn worth_patching(updates: u64, keys: u64) -> bool {
    updates <= keys / 8 + 1024
}

/// Whether the `wanted` stores' shapes still suit the manifest's counts.
pub(super) fn shapes_fit(manifest: &Manifest, wanted: Stores) -> bool {
    (!wanted.contains(Store::Filter) || fitting_filter(manifest).is_some())
        && (!wanted.contains(Store::Bins) || fitting_bins(manifest).is_some())
}

fn fitting_bins(manifest: &Manifest) -> Option<BinsShape> {
    manifest.shapes.bins.clone().filter(|shape| shape.fits(&manifest.summary))
}

fn fitting_filter(manifest: &Manifest) -> Option<FilterShape> {
    manifest.shapes.filter.filter(|shape| shape.fits(manifest.summary.keys))
}

/// Brings the `wanted` stores in line with entries that changed by `updates`, if those are known.
pub(super) fn refresh(
    index: &StoredIndex,
    sink: &mut dyn Sink,
    manifest: &mut Manifest,
    updates: Option<&[Update]>,
    wanted: Stores,
    host: &dyn Host,
) -> Result<()> {
    let Summary { keys, .. } = manifest.summary;
    if wanted.contains(Store::Filter) {
        match (fitting_filter(manifest), updates) {
            (Some(shape), Some(updates)) => filter::patch(index, sink, shape, updates, host)?,
            (shape, _) => {
                // A shape that still fits is kept, so that clients' caches stay good.
                let bits = index.layout.false_match_bits;
                let shape = shape.unwrap_or_else(|| FilterShape::for_keys(keys, bits));
                filter::build(index, sink, shape, host)?;
                manifest.shapes.filter = Some(shape);
            }
        }
    }
    if wanted.contains(Store::Bins) {
        manifest.shapes.bins = Some(match (fitting_bins(manifest), updates) {
            (Some(mut shape), Some(updates)) => {
                bins::patch(index, sink, &mut shape, updates, host)?;
                shape
            }
            _ => {
                let mut shape = BinsShape::choose(&index.layout, &manifest.summary);
                bins::build(index, sink, &mut shape, host)?;
                shape
            }
        });
    }
    if wanted.contains(Store::Bloom) {
        bloom::refresh(index, sink, keys, host)?;
    }
    Ok(())
}
