//! Runs a thread's work, once in the life of the process.

use std::io;

/// The runtime is left to end with the process. Shutting it down would wait for a name lookup that
/// hangs, and would make lapin's own thread panic if it still had a timer.
pub fn run_to_end<T>(work: impl Future<Output = T>) -> io::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let output = runtime.block_on(work);
    std::mem::forget(runtime);
    Ok(output)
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
