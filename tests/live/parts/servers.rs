//! Servers of one test's own, beside the test cluster and under its user.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// Its socket and its log are in its data directory.
pub struct Server(PathBuf);

impl Server {
    pub fn primary(name: &str) -> Self {
        let server = Self(root().join(name));
        let options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-sync"];
        run(as_server("initdb").args(options).arg("--locale=C.UTF-8").arg(&server.0));
        server.start(None);
        server
    }

    pub fn standby(&self, name: &str) -> Self {
        let server = Self(root().join(name));
        let options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--host"];
        run(as_server("pg_basebackup").args(options).arg(&self.0).arg("-D").arg(&server.0));
        _ = fs::remove_file(server.0.join(".s.PGSQL.5432.lock"));
        server.start(None);
        server
    }

    pub fn host(&self) -> String {
        self.0.display().to_string()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.0.join("log")).unwrap()
    }

    pub fn crash_and_restart(&self) {
        run(&mut self.stop());
        self.start(None);
    }

    pub fn restart_eight_hours_later(&self) {
        let (source, library) = ("/../tests/live/late_clock.c", self.0.with_extension("so"));
        let source = env!("CARGO_MANIFEST_DIR").to_owned() + source;
        run(Command::new("cc").args(["-shared", "-fPIC", &source, "-o"]).arg(&library));
        run(&mut self.stop());
        self.start(Some(&library));
    }

    /// Commits are asynchronous, and the WAL writer is slow, so a crash loses all that it may.
    fn start(&self, preloaded: Option<&Path>) {
        let options = format!(
            "-k {} -c listen_addresses= -c fsync=off -c shared_buffers=32MB -c wal_keep_size=1GB \
             -c synchronous_commit=off -c wal_writer_delay=10s",
            self.host()
        );
        let mut command = self.control("start");
        run(command.args(["-o", &options]).envs(preloaded.map(|path| ("LD_PRELOAD", path))));
    }

    fn stop(&self) -> Command {
        let mut command = self.control("stop");
        command.arg("--mode=immediate");
        command
    }

    fn control(&self, action: &str) -> Command {
        let mut command = as_server("pg_ctl");
        command.args([action, "--silent", "-D"]).arg(&self.0).arg("-l").arg(self.0.join("log"));
        command
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.stop().output();
        _ = fs::remove_dir_all(&self.0);
    }
}

fn root() -> PathBuf {
    let control = env::var_os("PSI_CTL").expect("run this through make test-live");
    Path::new(&control).parent().unwrap().into()
}

/// PostgreSQL does not run as root.
fn as_server(program: &str) -> Command {
    let (owner, mut command) = (fs::metadata(root().join("data")).unwrap(), Command::new(program));
    command.uid(owner.uid()).gid(owner.gid()).current_dir(root());
    command
}

fn run(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}
