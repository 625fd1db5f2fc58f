//! What the core needs from the program around it, and the threads it runs.
//!
//! Worker threads block every signal, see only plain bytes, and are joined before the
//! function that started them returns or unwinds. Only the calling thread calls the host.
//! So a host may be a PostgreSQL backend, in which any call can unwind or end the process.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Mutex;

use nix::sys::signal::{SigSet, SigmaskHow};

use crate::error::Result;

/// The program in which a build, a merge or one side of a query runs.
pub trait Host {
    /// How many threads may compute at once, this one included.
    fn threads(&self) -> usize;

    /// How much may be sorted or kept in memory before it goes to [`Host::scratch`].
    fn memory_bytes(&self) -> usize;

    /// Called between batches of work; fails or unwinds to cancel it.
    fn poll(&self) -> Result<()>;

    /// A new temporary file, which is removed when dropped.
    fn scratch(&self) -> Result<Box<dyn Scratch>>;

    /// Within a phase `done` never falls, and ends at `total`.
    fn progress(&self, _phase: Phase, _done: u64, _total: u64) {}
}

/// A temporary file.
pub trait Scratch {
    /// Writes at the end, and returns the offset written at.
    fn append(&mut self, bytes: &[u8]) -> Result<u64>;

    /// Fills `buffer` from what was appended.
    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> Result<()>;
}

/// The stages of long work, in their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    /// Computing tags and writing entries; counts rows.
    Entries,
    /// Writing the filter; counts blocks.
    Filter,
    /// Writing the bin tables; counts blocks.
    Bins,
    /// Writing the Bloom filter; counts blocks.
    Bloom,
}

/// The host for an ordinary process.
pub struct ProcessHost {
    pub threads: usize,
    pub memory_bytes: usize,
    pub poll: Option<Box<dyn Fn() -> Result<()> + Send + Sync>>,
}

impl ProcessHost {
    pub fn new(threads: usize) -> Self {
        Self { threads, memory_bytes: 256 << 20, poll: None }
    }
}

impl Host for ProcessHost {
    fn threads(&self) -> usize {
        self.threads
    }

    fn memory_bytes(&self) -> usize {
        self.memory_bytes
    }

    fn poll(&self) -> Result<()> {
        self.poll.as_ref().map_or(Ok(()), |poll| poll())
    }

    fn scratch(&self) -> Result<Box<dyn Scratch>> {
        Ok(Box::new(TempFile { file: tempfile::tempfile()?, length: 0 }))
    }
}

struct TempFile {
    file: File,
    length: u64,
}

impl Scratch for TempFile {
    fn append(&mut self, bytes: &[u8]) -> Result<u64> {
        let offset = self.length;
        self.file.write_all_at(bytes, offset)?;
        self.length += bytes.len() as u64;
        Ok(offset)
    }

    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        Ok(self.file.read_exact_at(buffer, offset)?)
    }
}

/// Polls, then applies `work` to every job on the host's threads; results keep their order.
///
/// Nothing can cancel the jobs, so together they should take a fraction of a second a thread.
pub(crate) fn parallel<J: Send, R: Send>(
    host: &dyn Host,
    jobs: impl IntoIterator<Item = J>,
    work: impl Fn(J) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    parallel_beside(host, jobs, work, || Ok(()))
}

/// [`parallel`], except that this thread does `meanwhile` before it takes its share.
pub(crate) fn parallel_beside<J: Send, R: Send>(
    host: &dyn Host,
    jobs: impl IntoIterator<Item = J>,
    work: impl Fn(J) -> Result<R> + Sync,
    meanwhile: impl FnOnce() -> Result<()>,
) -> Result<Vec<R>> {
    host.poll()?;
    let jobs: Vec<J> = jobs.into_iter().collect();
    let helpers = host.threads().min(jobs.len()).saturating_sub(1);
    if helpers == 0 {
        meanwhile()?;
        return jobs.into_iter().map(work).collect();
    }
    let queue = Mutex::new(jobs.into_iter().enumerate());
    let drain = || {
        let next = || queue.lock().expect("taking a job cannot panic").next();
        std::iter::from_fn(next).map(|(order, job)| (order, work(job))).collect::<Vec<_>>()
    };
    let mut results = std::thread::scope(|scope| {
        // A thread inherits its mask, so it never runs with a signal unblocked.
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK).expect("a valid mask");
        // If the system has no thread to spare, the others take its share.
        let spawn = |_| std::thread::Builder::new().spawn_scoped(scope, drain).ok();
        let threads: Vec<_> = (0..helpers).filter_map(spawn).collect();
        mask.thread_set_mask().expect("a valid mask");
        let mut results = meanwhile().map(|()| drain());
        for thread in threads {
            let done = thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            if let Ok(results) = &mut results {
                results.extend(done);
            }
        }
        results
    })?;
    results.sort_unstable_by_key(|(order, _)| *order);
    results.into_iter().map(|(_, result)| result).collect()
}

/// [`parallel`] over any number of items, `chunk` to a job, polling between rounds of jobs.
pub(crate) fn parallel_chunks<T: Sync, R: Send>(
    host: &dyn Host,
    items: &[T],
    chunk: usize,
    work: impl Fn(&[T]) -> Result<Vec<R>> + Sync,
) -> Result<Vec<R>> {
    const JOBS_PER_THREAD: usize = 64;
    let mut results = Vec::with_capacity(items.len());
    for round in items.chunks(chunk * JOBS_PER_THREAD * host.threads().max(1)) {
        results.extend(parallel(host, round.chunks(chunk), &work)?.into_iter().flatten());
    }
    Ok(results)
}

#[cfg(test)]
mod tests {
    use nix::sys::signal::Signal;

    use super::*;

    #[test]
    fn results_keep_their_order_on_any_number_of_threads() {
        let items: Vec<u32> = (0..1000).collect();
        for threads in [1, 2, 8] {
            let copied = parallel_chunks(&ProcessHost::new(threads), &items, 3, |c| Ok(c.to_vec()));
            assert_eq!(copied.unwrap(), items);
        }
    }

    #[test]
    fn only_workers_block_signals() {
        let both_started = std::sync::Barrier::new(2);
        let mut blocked = parallel(&ProcessHost::new(2), 0..2, |_| {
            both_started.wait();
            Ok(SigSet::thread_get_mask().unwrap().contains(Signal::SIGINT))
        })
        .unwrap();
        blocked.sort();
        assert_eq!(blocked, [false, true]);
    }
}
