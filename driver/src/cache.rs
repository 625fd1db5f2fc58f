//! Downloaded filters, kept on disk between queries.
//!
//! The cache only saves traffic. The protocol checks whatever it loads, so any
//! failure here costs a download and never a query.

use std::cell::Cell;
use std::env;
use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::NamedTempFile;

use pgpsi_core::protocol::{Cache, Saved};

const EXTENSION: &str = "psi-filter";

/// Filters of indexes that are gone would otherwise stay for ever.
const KEPT_UNUSED: Duration = Duration::from_secs(90 * 24 * 3600);

pub(super) struct DiskCache {
    /// `None` keeps nothing.
    pub(super) directory: Option<PathBuf>,
    /// Why the latest filter could not be kept.
    pub(super) failure: Cell<Option<io::Error>>,
}

impl DiskCache {
    /// In the user's cache directory, as the XDG specification defines it.
    pub(super) fn of_user() -> Self {
        let absolute = |name| env::var_os(name).map(PathBuf::from).filter(|p| p.is_absolute());
        let base = absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")));
        Self { directory: base.map(|base| base.join("pgpsi")), failure: Cell::new(None) }
    }
}

impl Cache for DiskCache {
    fn open(&self, identity: &[u8; 16]) -> Option<Box<dyn Saved>> {
        Some(Box::new(fs::File::open(file(self.directory.as_ref()?, identity)).ok()?))
    }

    fn save(&self, identity: &[u8; 16], bytes: &[u8]) {
        if let Some(directory) = &self.directory {
            if let Err(cause) = replace(directory, identity, bytes) {
                self.failure.set(Some(cause));
            }
            remove_unused(directory);
        }
    }

    fn names(&self) -> Vec<[u8; 16]> {
        let entries = self.directory.iter().flat_map(fs::read_dir).flatten().flatten();
        let name = |entry: fs::DirEntry| {
            let file = entry.file_name();
            let digits = file.to_str()?.strip_suffix(EXTENSION)?.strip_suffix('.')?;
            u128::from_str_radix(digits, 16).ok().map(u128::to_be_bytes)
        };
        entries.filter_map(name).collect()
    }
}

fn file(directory: &Path, identity: &[u8; 16]) -> PathBuf {
    directory.join(format!("{:032x}.{EXTENSION}", u128::from_be_bytes(*identity)))
}

/// Other processes see the old file or the new one, and other users neither.
fn replace(directory: &Path, identity: &[u8; 16], bytes: &[u8]) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    let mut draft = NamedTempFile::with_suffix_in(format!(".{EXTENSION}"), directory)?;
    draft.write_all(bytes)?;
    draft.persist(file(directory, identity))?;
    Ok(())
}

fn remove_unused(directory: &Path) {
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        let used = entry.metadata().and_then(|file| Ok(file.accessed()?.max(file.modified()?)));
        let unused = used.is_ok_and(|used| used.elapsed().is_ok_and(|age| age > KEPT_UNUSED));
        if unused && entry.path().extension().is_some_and(|name| name == EXTENSION) {
            // What cannot be removed is only a waste of space.
            let _ = fs::remove_file(entry.path());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{File, FileTimes};
    use std::time::SystemTime;

    use super::*;

    #[test]
    fn saving_removes_only_our_own_unused_files() {
        let directory = tempfile::tempdir().unwrap();
        let cache =
            DiskCache { directory: Some(directory.path().into()), failure: Cell::new(None) };
        cache.save(&[1; 16], b"unused");
        cache.save(&[2; 16], b"recent");
        let foreign = directory.path().join("notes.txt");
        let long_ago = SystemTime::now() - 2 * KEPT_UNUSED;
        for path in [&file(directory.path(), &[1; 16]), &foreign] {
            let times = FileTimes::new().set_accessed(long_ago).set_modified(long_ago);
            File::create(path).unwrap().set_times(times).unwrap();
        }

        cache.save(&[3; 16], b"new");
        assert_eq!(cache.load(&[1; 16]), None);
        assert_eq!(cache.load(&[2; 16]).unwrap(), b"recent");
        assert!(foreign.exists());
    }
}
