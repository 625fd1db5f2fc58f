//! The defences against a cheating client, by name.
//!
//! The unit tests take each of them down in turn, to show that some cheat then succeeds. No other
//! build has a switch: there [`Defence::is_up`] is the constant `true`.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Defence {
    /// The extension refuses transfers whose columns disagree.
    ConsistentTransfers,
    /// Each entry of a gate's table takes its own bit of every pad.
    OwnBitOfPad,
    /// Each gate's output is under a fresh mask.
    GateMasks,
    /// A key's slice and page follow from a salt that is drawn for the query.
    FreshSalt,
    /// The hints are padded to the grant's capacity.
    Padding,
    /// A part leaves out the keys past its padding, and keeps that to itself.
    PartsStayPadded,
    /// A pad depends on which of its three bins the client says that the key took.
    OneBinAKey,
    /// The two secrets of a pad are hashed apart, and not added first.
    SecretsApart,
    /// Each word of a hint has a pad of its own.
    PadForEachWord,
    /// Each spot has masks of its own.
    FreshMasks,
    /// A pad depends on the one day that the client put in the spot.
    OneDayASpot,
    /// A key has hints for no more groups and days than the grant says.
    CellsPerKey,
    /// The server's share is under the pads of all of a tree's leaves, its padding included.
    AllLeavesSummed,
    /// A leaf has another pad for each column.
    PadForEachColumn,
    /// The totals of a tree's padding are never opened.
    PaddingStaysClosed,
    /// A total gets noise.
    Noise,
    /// Each group's noise is drawn anew.
    NoiseForEachGroup,
    /// The noise grows with the groups and days in which one key can count.
    NoiseForEachTerm,
    /// A total is opened once.
    OneOpening,
}

#[cfg(not(test))]
impl Defence {
    #[inline(always)]
    pub const fn is_up(self) -> bool {
        true
    }
}

#[cfg(test)]
thread_local!(static DOWN: std::cell::Cell<u32> = const { std::cell::Cell::new(0) });

#[cfg(test)]
impl Defence {
    pub fn is_up(self) -> bool {
        DOWN.get() >> self as u32 & 1 == 0
    }

    /// Runs `test` on this thread with the defence down.
    pub fn without<T>(self, test: impl FnOnce() -> T) -> T {
        let before = DOWN.replace(DOWN.get() | 1 << self as u32);
        let result = test();
        DOWN.set(before);
        result
    }
}
