//! The threads that do the work, each with a runtime of its own.
//!
//! No runtime is ever shut down. That would wait for a name lookup that hangs, would make lapin's own thread
//! panic if it still had a timer, and would break the connections that another thread has borrowed. A thread
//! whose outbox a reload has removed waits for the next one instead.

use std::io;
use std::sync::Arc;

use tokio::runtime::{Builder, LocalOptions};
use tokio::sync::mpsc;

/// More threads than cores let the kernel even out busy outboxes. Far more would only cost memory and files.
const THREADS_PER_CORE: usize = 4;

/// As much as a main thread has. A debug build copies large futures through many frames, and outgrows the usual 2 MiB.
const STACK_BYTES: usize = 8 << 20;

/// Spawns its task on the thread that calls it.
type Job = Box<dyn FnOnce() + Send>;

/// For the main thread.
pub fn run_to_end<T>(work: impl Future<Output = T>) -> io::Result<T> {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let output = runtime.block_on(work);
    std::mem::forget(runtime);
    Ok(output)
}

/// One core outruns a database, and handing work between threads would cost more than it gains. So each
/// outbox or inbox stays on one thread, which it has to itself while there are enough.
#[derive(Default)]
pub struct Threads(Vec<Thread>);

struct Thread {
    jobs: mpsc::UnboundedSender<Job>,
    /// Each piece of work holds a reference while it runs.
    users: Arc<()>,
}

impl Threads {
    pub fn run(&mut self, work: impl AsyncFnOnce() + Send + 'static) -> io::Result<()> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        if self.0.len() < THREADS_PER_CORE * cores && self.0.iter().all(|it| it.load() > 0) {
            match Thread::start() {
                Ok(thread) => self.0.push(thread),
                Err(error) if self.0.is_empty() => return Err(error),
                Err(error) => tracing::warn!(%error, "making do with {} threads", self.0.len()),
            }
        }
        let thread = self.0.iter().min_by_key(|it| it.load()).expect("one has been started");
        let user = thread.users.clone();
        let job = move || {
            tokio::task::spawn_local(async move {
                let _user = user;
                work().await;
            });
        };
        thread.jobs.send(Box::new(job)).map_err(|_| io::Error::other("a thread has ended"))
    }
}

impl Thread {
    fn start() -> io::Result<Self> {
        let (jobs, mut queue) = mpsc::unbounded_channel::<Job>();
        let (report, started) = std::sync::mpsc::channel();
        std::thread::Builder::new().name("relay".into()).stack_size(STACK_BYTES).spawn(
            move || match Builder::new_current_thread()
                .enable_all()
                .build_local(LocalOptions::default())
            {
                Err(error) => drop(report.send(error)),
                Ok(runtime) => {
                    drop(report);
                    runtime.block_on(async {
                        while let Some(job) = queue.recv().await {
                            job();
                        }
                        std::future::pending().await
                    })
                }
            },
        )?;
        match started.recv() {
            Ok(error) => Err(error),
            Err(_) => Ok(Self { jobs, users: Arc::default() }),
        }
    }

    fn load(&self) -> usize {
        Arc::strong_count(&self.users) - 1
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures_util::FutureExt;

    #[test]
    fn a_timer_may_outlive_the_work() {
        let handle = super::run_to_end(async { tokio::runtime::Handle::current() }).unwrap();
        let _entered = handle.enter();
        assert_eq!(tokio::time::sleep(Duration::from_secs(60)).now_or_never(), None);
    }
}
