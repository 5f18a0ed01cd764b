//! Shares a call's work among threads, and keeps its results independent of their number.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock, mpsc};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use rayon_core::ThreadPoolBuilder;

use super::pool::Pool;
use crate::base::error::{Error, Result};

/// Work is counted in values read from memory. Below this much, waking a thread costs more than it saves.
const WORK_PER_THREAD: f64 = 100_000.0;
/// Starting the threads costs more, so it waits until a call has had work for this many, at once or bit by bit.
const WORTH_STARTING: usize = 5;
const MOST_THREADS: usize = 256;
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// The caller's hook, polled on the caller's thread. An error from it ends the call.
pub type Interrupt<'a> = &'a (dyn Fn() -> Result<()> + Sync);

/// The calling thread and the helpers that it gets on first need.
pub struct Team<'a> {
    /// `None` is [`default_threads`].
    threads: Option<usize>,
    helpers: OnceLock<Option<Pool>>,
    demand: AtomicUsize,
    caller: ThreadId,
    interrupt: Interrupt<'a>,
    last_poll: Mutex<Option<Instant>>,
    failed: AtomicBool,
}

/// How many cores this process may use, by its affinity and its quota.
pub fn cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

/// `OMP_NUM_THREADS`, which joblib and Dask set in their workers to prevent oversubscription, or else every core.
pub fn default_threads() -> usize {
    // Counting the cores reads several files. A lock around the count could be held at a `fork`.
    static CORES: AtomicUsize = AtomicUsize::new(0);
    if CORES.load(Ordering::Relaxed) == 0 {
        CORES.store(cores(), Ordering::Relaxed);
    }
    let limit = std::env::var("OMP_NUM_THREADS").ok().and_then(|text| text.split(',').next()?.trim().parse().ok());
    limit.filter(|&limit| limit > 0).unwrap_or(CORES.load(Ordering::Relaxed))
}

/// Runs library code that would start rayon's global pool, which hangs after `fork`, on a thread of its own.
pub fn without_global_pool<T: Send>(job: impl FnOnce() -> T + Send) -> T {
    match ThreadPoolBuilder::new().num_threads(1).build() {
        Ok(pool) => pool.install(job),
        Err(_) => job(),
    }
}

impl<'a> Team<'a> {
    pub fn new(threads: Option<usize>, interrupt: Interrupt<'a>) -> Self {
        let (helpers, demand, last_poll, failed) = Default::default();
        Self { threads, helpers, demand, caller: thread::current().id(), interrupt, last_poll, failed }
    }

    /// For work that is brief, or is one thread's share already.
    pub fn alone() -> Self {
        Self::new(Some(1), &|| Ok(()))
    }

    /// Long loops call this every millisecond or so, on any thread, to learn that they should stop.
    pub fn checkpoint(&self) -> Result<()> {
        if self.failed.load(Ordering::Relaxed) {
            return Err(Error::Abandoned);
        }
        if thread::current().id() == self.caller {
            let mut last_poll = self.last_poll.lock().expect("only the caller locks this");
            if last_poll.get_or_insert_with(Instant::now).elapsed() > POLL_INTERVAL {
                *last_poll = None;
                (self.interrupt)()?;
            }
        }
        Ok(())
    }

    /// Counts `work` towards starting the helpers, and returns how many threads it should have.
    pub fn claim_threads(&self, work: f64) -> usize {
        let threads = (work / WORK_PER_THREAD).min(MOST_THREADS as f64) as usize;
        if threads > 1 && self.demand.fetch_add(threads, Ordering::Relaxed) + threads >= WORTH_STARTING {
            threads
        } else {
            1
        }
    }

    /// Runs each task on one of up to `most_threads` threads, and gives `add` the results in task order. A slow thread
    /// holds the others up only once `most_threads` results are under way.
    pub fn fold<T: Send>(
        &self,
        tasks: usize,
        most_threads: usize,
        run: impl Fn(usize) -> Result<T> + Sync,
        add: impl FnMut(T) + Send,
    ) -> Result<()> {
        if tasks == 1 {
            return run(0).map(add);
        }
        let (added, waiting) = (AtomicUsize::new(0), Mutex::new((BTreeMap::new(), add)));
        self.share_out(tasks, most_threads, &added, |(), task| {
            self.wait_until(|| task < added.load(Ordering::Acquire) + most_threads.max(1))?;
            let result = run(task)?;
            let (results, add) = &mut *waiting.lock().map_err(|_| Error::Abandoned)?;
            results.insert(task, result);
            while let Some(next) = results.remove(&added.load(Ordering::Relaxed)) {
                add(next);
                added.fetch_add(1, Ordering::Release);
            }
            Ok(())
        })
    }

    /// Runs `run` on each piece, in any order. Together they cost `work`.
    pub fn each<T: Send>(&self, pieces: impl IntoIterator<Item = T>, work: f64, run: impl Fn(T) + Sync) -> Result<()> {
        let threads = self.claim_threads(work);
        if threads < 2 {
            pieces.into_iter().for_each(run);
            return Ok(());
        }
        let (pieces, finished) =
            (pieces.into_iter().map(|piece| Mutex::new(Some(piece))).collect::<Vec<_>>(), AtomicUsize::new(0));
        self.share_out(pieces.len(), threads, &finished, |(), task| {
            run(pieces[task].lock().expect("one user").take().expect("each task comes once"));
            finished.fetch_add(1, Ordering::Release);
            Ok(())
        })
    }

    /// Runs `prepare` for each task on up to `most_threads` threads, and `consume` for each in task order, one at a time.
    /// A thread consumes what it prepared, so the data is still in its cache.
    pub fn pipeline<S: Default>(
        &self,
        tasks: usize,
        most_threads: usize,
        prepare: impl Fn(&mut S, usize) -> Result<()> + Sync,
        consume: impl FnMut(&mut S) + Send,
    ) -> Result<()> {
        let (turn, consume) = (AtomicUsize::new(0), Mutex::new(consume));
        self.share_out(tasks, most_threads, &turn, |scratch, task| {
            prepare(scratch, task)?;
            self.wait_until(|| turn.load(Ordering::Acquire) == task)?;
            consume.lock().map_err(|_| Error::Abandoned)?(scratch);
            turn.store(task + 1, Ordering::Release);
            Ok(())
        })
    }

    /// Hands out the tasks in order, each thread keeping one `S`, until `finished` has counted them all.
    fn share_out<S: Default>(
        &self,
        tasks: usize,
        most_threads: usize,
        finished: &AtomicUsize,
        work: impl Fn(&mut S, usize) -> Result<()> + Sync,
    ) -> Result<()> {
        let (next, first_error) = (AtomicUsize::new(0), Mutex::new(None));
        let take_tasks = || {
            let (_guard, mut scratch) = (FailOnPanic(&self.failed), S::default());
            loop {
                let task = next.fetch_add(1, Ordering::Relaxed);
                if task >= tasks {
                    return Ok(());
                }
                work(&mut scratch, task)?;
                self.checkpoint()?;
            }
        };
        let record = |outcome: Result<()>| {
            if let Err(error) = outcome {
                first_error.lock().expect("nothing panics under this lock").get_or_insert(error);
                self.failed.store(true, Ordering::Relaxed);
            }
        };
        let wanted = most_threads.min(tasks);
        match (wanted > 1).then(|| self.helpers()).flatten() {
            None => record(take_tasks()),
            Some(pool) => pool.threads.in_place_scope(|scope| {
                pool.keep_awake();
                for _ in 0..pool.threads.current_num_threads().min(wanted - 1) {
                    scope.spawn(|_| record(take_tasks()));
                }
                // The caller keeps listening for Ctrl-C while the helpers finish.
                record(take_tasks().and_then(|()| self.wait_until(|| finished.load(Ordering::Acquire) == tasks)));
            }),
        }
        self.failed.store(false, Ordering::Relaxed);
        first_error.into_inner().expect("nothing panics under this lock").map_or(Ok(()), Err)
    }

    /// Runs a library call that has no checkpoints. A long one gets its own thread, which Ctrl-C leaves to finish alone.
    pub fn uninterruptible<T: Send + 'static>(&self, work: f64, job: impl FnOnce() -> T + Send + 'static) -> Result<T> {
        const A_TENTH_OF_A_SECOND: f64 = 3e8;
        if work < A_TENTH_OF_A_SECOND {
            return Ok(job());
        }
        let (done, finished) = mpsc::channel::<()>();
        let worker = thread::Builder::new().spawn(move || (job(), drop(done)).0);
        let worker = worker.map_err(|error| Error::TooLarge(format!("cannot start a thread: {error}")))?;
        while finished.recv_timeout(POLL_INTERVAL) == Err(mpsc::RecvTimeoutError::Timeout) {
            self.checkpoint()?;
        }
        Ok(worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    }

    /// `None` when there is one thread, or the system refuses more.
    fn helpers(&self) -> Option<&Pool> {
        let start = || {
            let helpers = self.threads.unwrap_or_else(default_threads).clamp(1, MOST_THREADS) - 1;
            (helpers > 0).then(|| Pool::of(helpers)).flatten()
        };
        self.helpers.get_or_init(start).as_ref()
    }

    /// Turns come microseconds apart, so spin first. Then give way, in case the thread we wait for has no core.
    fn wait_until(&self, ready: impl Fn() -> bool) -> Result<()> {
        for attempt in 0u64.. {
            if ready() {
                break;
            }
            match attempt {
                0..200 => std::hint::spin_loop(),
                200..4000 => thread::yield_now(),
                _ => thread::sleep(Duration::from_micros(50)),
            }
            if attempt >= 200 {
                self.checkpoint()?;
            }
        }
        Ok(())
    }
}

impl Drop for Team<'_> {
    fn drop(&mut self) {
        self.helpers.take().flatten().into_iter().for_each(Pool::release);
    }
}

/// Releases the threads that wait for a turn which a panicking thread will never pass on.
struct FailOnPanic<'a>(&'a AtomicBool);

impl Drop for FailOnPanic<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            self.0.store(true, Ordering::Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The order in which 100 tasks end, which must be the same both ways.
    fn committed(threads: usize, run: impl Fn(usize) -> Result<()> + Sync) -> Result<Vec<usize>> {
        let (team, mut added, mut consumed) = (Team::new(Some(threads), &|| Ok(())), vec![], vec![]);
        let folded = team.fold(100, threads, |task| run(task).map(|()| task), |task| added.push(task));
        let piped = team.pipeline(
            100,
            threads,
            |slot, task| run(task).map(|()| *slot = task),
            |slot: &mut usize| consumed.push(*slot),
        );
        assert_eq!(format!("{folded:?}"), format!("{piped:?}"));
        piped?;
        assert_eq!(added, consumed);
        Ok(added)
    }

    #[test]
    fn results_come_in_task_order() {
        let uneven = |task: usize| {
            thread::sleep(Duration::from_micros(task as u64 % 3 * 100));
            Ok(())
        };
        for threads in [1, 2, 7] {
            assert_eq!(committed(threads, uneven).unwrap(), (0..100).collect::<Vec<_>>());
        }
    }

    #[test]
    fn the_cause_of_a_failure_is_reported() {
        let outcome = committed(4, |task| if task == 40 { Err(Error::Invalid("cause".into())) } else { Ok(()) });
        assert_eq!(outcome.unwrap_err().to_string(), "cause");
    }

    #[test]
    #[should_panic(expected = "a bug")]
    fn a_panic_does_not_hang_the_others() {
        let _ = committed(4, |task| if task == 40 { panic!("a bug") } else { Ok(()) });
    }
}
