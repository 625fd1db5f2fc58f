//! All the parts of a query in one process, each on a thread and a connection of its own.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, RwLock, mpsc};
use std::time::Duration;

use super::{Hosts, PartKeys, Spread};
use crate::error::{Error, ErrorKind, Result};
use crate::grant::Description;
use crate::host::{Host, ProcessHost};
use crate::key::{Digest, DistinctKeys};
use crate::protocol::{Finish, Grouped};
use crate::query::{FoundRows, Part, Seats, Task, WholeNumbers};

/// How often the asking thread looks whether it has been cancelled.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// A query's keys, and where its parts are to run.
pub(in crate::run) struct Jobs<'a> {
    pub description: &'a Description,
    pub task: &'a Task,
    pub keys: &'a DistinctKeys,
    pub weights: &'a WholeNumbers,
    pub seats: Option<&'a Seats>,
    pub hosts: &'a dyn Hosts,
    pub host: &'a dyn Host,
}

/// What a part's thread tells the asking one, which alone can read the keys' temporary file.
enum FromPart {
    Wants(Range<usize>, mpsc::Sender<Vec<Digest>>),
    Ended(Result<()>),
}

/// Runs one part up to its last message.
type RunPart<'a, T> = &'a (dyn Fn(&Spread, u32, &PartKeys, &dyn Host) -> Result<Finish<T>> + Sync);

/// What each part found, or its error that came of decrypting; and the positions of its keys.
type Outcomes<T> = Vec<(Result<T>, Range<usize>)>;

impl Jobs<'_> {
    pub fn matches(&self) -> Result<Finish<Vec<bool>>> {
        let hosts = self.hosts;
        let (_, parts) =
            self.run(&|spread, part, keys, host| spread.find_matches(part, keys, hosts, host))?;
        Ok(Box::new(|| {
            Ok(parts.into_iter().map(|(found, _)| found).collect::<Result<Vec<_>>>()?.concat())
        }))
    }

    pub fn rows(&self) -> Result<Finish<FoundRows>> {
        let hosts = self.hosts;
        let (_, parts) =
            self.run(&|spread, part, keys, host| spread.find_rows(part, keys, hosts, host))?;
        Ok(Box::new(|| {
            let mut parts = parts.into_iter();
            let mut all = parts.next().expect("a query has a part").0?;
            parts.try_for_each(|(found, keys)| all.append(found?, keys.start))?;
            Ok(all)
        }))
    }

    pub fn totals(&self) -> Result<Finish<Grouped>> {
        let hosts = self.hosts;
        let (spread, parts) = self.run(&|spread, part, keys, host| {
            let share = spread.find_share(part, keys, hosts, host)?;
            Ok(Box::new(|| Ok(share)))
        })?;
        let shares = parts.into_iter().map(|(share, _)| share).collect::<Result<_>>()?;
        spread.open_total(shares, hosts, self.host)
    }

    fn run<T: Send>(&self, run_part: RunPart<T>) -> Result<(Spread, Outcomes<T>)> {
        let (spread, count) =
            (Spread::open(self.description, self.task.clone(), self.hosts)?, self.task.part.count);
        let start = |part: u32| self.keys.partition_point(|key| Part::number_of(key, count) < part);
        let ranges = (0..count)
            .map(|part| Ok(start(part)?..start(part + 1)?))
            .collect::<Result<Vec<_>>>()?;
        let is_stopped = Arc::new(AtomicBool::new(false));
        // Opening an answer takes longer the more keys match, so each thread waits with that until
        // the servers have heard the last of all parts.
        let talking = RwLock::new(());
        let found = std::thread::scope(|scope| {
            let (all_talking, (tell, told)) = (talking.write(), mpsc::channel());
            let mut threads = Vec::new();
            let talk = || {
                for (part, range) in (0..).zip(ranges.clone()) {
                    let host = self.host_of_part(&is_stopped);
                    let (weights, seats) = (
                        self.weights.part(range.clone()),
                        self.seats.map(|all| Arc::new(all.part(range.clone()))),
                    );
                    let (spread, talking, tell) = (&spread, &talking, tell.clone());
                    threads.push(std::thread::Builder::new().spawn_scoped(scope, move || {
                        let distinct = asking_for(range, tell.clone());
                        let finish =
                            run_part(spread, part, &PartKeys { distinct, weights, seats }, &host);
                        _ = tell
                            .send(FromPart::Ended(finish.as_ref().map(drop).map_err(Error::clone)));
                        // Dropped first, so that the wait also ends if another thread has panicked.
                        drop(tell);
                        drop(talking.read());
                        host.poll().and(finish).and_then(|finish| finish())
                    })?);
                }
                drop(tell);
                self.serve_keys(told, ranges.len())
            };
            let talked = talk();
            if talked.is_err() {
                is_stopped.store(true, Ordering::SeqCst);
                self.hosts.stop();
            }
            drop(all_talking);
            let joined = threads.into_iter().map(|thread| {
                thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            });
            let found = Vec::from_iter(joined);
            talked.map(|()| found)
        })?;
        Ok((spread, found.into_iter().zip(ranges).collect()))
    }

    /// Until every part has sent its last message, or one has failed.
    fn serve_keys(&self, told: mpsc::Receiver<FromPart>, mut parts: usize) -> Result<()> {
        while parts > 0 {
            self.host.poll()?;
            match told.recv_timeout(POLL_INTERVAL) {
                Ok(FromPart::Wants(range, reply)) => _ = reply.send(self.keys.read(range)?),
                Ok(FromPart::Ended(outcome)) => parts -= outcome.map(|()| 1)?,
                Err(mpsc::RecvTimeoutError::Timeout) => {}
                Err(mpsc::RecvTimeoutError::Disconnected) => break,
            }
        }
        Ok(())
    }

    /// The parts share the threads and the memory.
    fn host_of_part(&self, is_stopped: &Arc<AtomicBool>) -> ProcessHost {
        let (parts, is_stopped) = (self.task.part.count as usize, is_stopped.clone());
        let poll = move || match is_stopped.load(Ordering::SeqCst) {
            true => Err(stopped()),
            false => Ok(()),
        };
        ProcessHost {
            threads: (self.host.threads() / parts).max(1),
            memory_bytes: (self.host.memory_bytes() / parts).max(32 << 20),
            poll: Some(Box::new(poll)),
        }
    }
}

/// The keys at these positions, as a part's thread reads them.
fn asking_for(own: Range<usize>, tell: mpsc::Sender<FromPart>) -> DistinctKeys {
    let (count, first) = (own.len(), own.start);
    let fetch = move |range: Range<usize>| {
        let (reply, replied) = mpsc::channel();
        _ = tell.send(FromPart::Wants(first + range.start..first + range.end, reply));
        replied.recv().map_err(|_| stopped())
    };
    DistinctKeys::elsewhere(count, Box::new(fetch))
}

fn stopped() -> Error {
    Error::new(ErrorKind::Canceled, "another part of the query has failed")
}
