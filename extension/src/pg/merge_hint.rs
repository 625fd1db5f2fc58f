//! The counters that an index keeps outside the WAL and every transaction.

/// When the next merge is due.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct MergeHint {
    /// Changes committed since the last merge.
    pub changes: u64,
    /// How many are worth a merge.
    pub threshold: u32,
    /// While a merge is running, or after one has failed: when the server was started. Else 0.
    pub tried_since: u32,
    /// The transaction of the earliest merge whose leavings a snapshot may still need.
    pub oldest_merge: i64,
    /// What the merges since that one have replaced.
    pub pinned_bytes: u64,
}
