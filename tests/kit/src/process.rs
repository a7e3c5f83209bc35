//! A child process with its output in a file. It is killed with its group when dropped, or when
//! this process ends.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use nix::errno::Errno;
pub use nix::sys::signal::Signal;
use nix::sys::signal::killpg;
use nix::unistd::Pid;

use crate::guardian::Watch;

pub struct Process {
    child: Child,
    log: PathBuf,
    kill_signal: Signal,
    /// Until it is reaped.
    watch: Option<Watch>,
}

impl Process {
    pub fn spawn(command: &mut Command, log: &Path, kill_signal: Signal) -> Self {
        let file = File::create(log).unwrap();
        Self::spawn_as_wired(
            command.stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file),
            log,
            kill_signal,
        )
    }

    /// Leaves the command's input and output where the caller put it.
    pub fn spawn_as_wired(command: &mut Command, log: &Path, kill_signal: Signal) -> Self {
        let child = command.process_group(0).spawn().unwrap();
        let watch = Some(Watch::group(child.id(), kill_signal));
        Self { child, log: log.to_owned(), kill_signal, watch }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// A size in `/proc/ID/status`, such as `VmRSS`.
    pub fn megabytes(&self, name: &str) -> f64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let kibibytes = status.split(name).nth(1).unwrap().split_whitespace().nth(1).unwrap();
        kibibytes.parse::<f64>().unwrap() * 1024.0 / 1e6
    }

    pub fn open_files(&self) -> usize {
        std::fs::read_dir(format!("/proc/{}/fd", self.id())).unwrap().count()
    }

    pub fn threads(&self) -> usize {
        std::fs::read_dir(format!("/proc/{}/task", self.id())).unwrap().count()
    }

    /// Of its living threads.
    pub fn processor_time(&self) -> std::time::Duration {
        let threads = std::fs::read_dir(format!("/proc/{}/task", self.id())).unwrap();
        let schedules = threads
            .filter_map(|it| std::fs::read_to_string(it.ok()?.path().join("schedstat")).ok());
        let nanoseconds = |text: String| text.split(' ').next().unwrap().parse::<u64>().unwrap();
        std::time::Duration::from_nanos(schedules.map(nanoseconds).sum())
    }

    pub fn log_path(&self) -> &Path {
        &self.log
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    pub fn is_running(&mut self) -> bool {
        let is_running = self.child.try_wait().unwrap().is_none();
        if !is_running {
            self.end_group();
        }
        is_running
    }

    fn group(&self) -> Pid {
        Pid::from_raw(self.id() as i32)
    }

    /// Ends what the reaped process left behind, such as RabbitMQ's port mapper.
    fn end_group(&mut self) {
        if let Some(_watch) = self.watch.take() {
            let result = killpg(self.group(), Signal::SIGKILL);
            assert!(matches!(result, Ok(()) | Err(Errno::ESRCH)), "{result:?}");
        }
    }

    pub fn signal(&mut self, signal: Signal) {
        // Once reaped, its id may be another process's.
        if self.is_running() {
            killpg(self.group(), signal).unwrap();
        }
    }

    pub fn kill(&mut self) {
        self.signal(self.kill_signal);
        self.child.wait().unwrap();
        self.end_group();
    }

    pub async fn exit_status(&mut self) -> ExitStatus {
        crate::await_that("the process to exit", async || !self.is_running()).await;
        self.child.wait().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<&str> = log.lines().collect();
            eprintln!(
                "--- end of {}\n{}",
                self.log.display(),
                lines[lines.len().saturating_sub(12)..].join("\n")
            );
        }
    }
}
