//! Helper threads. Waking one takes as long as a small pass, and starting one as long as a small call. So they stay awake for
//! a moment after any work, and the next call may have them. Then they end, and a forked child never uses its parent's.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{mem, process, thread};

use rayon_core::{ThreadPool, ThreadPoolBuilder, Yield};

/// Longer than the Python between two blocks or two calls of a loop, and short beside anything else that wants the cores.
const LINGER: Duration = Duration::from_micros(300);

/// Callers only try this lock, since a `fork` can leave it locked for good.
static SPARE: Mutex<Option<Pool>> = Mutex::new(None);

pub struct Pool {
    pub threads: ThreadPool,
    process: u32,
    /// How many of the threads are lingering. It also tells this pool from others.
    awake: Arc<AtomicUsize>,
}

impl Pool {
    /// `None` if the system refuses the threads.
    pub fn of(helpers: usize) -> Option<Self> {
        let suits = |spare: &mut Self| spare.threads.current_num_threads() == helpers;
        let spare = SPARE.try_lock().ok().and_then(|mut spare| own(&mut spare).take_if(suits));
        spare.or_else(|| {
            let threads = ThreadPoolBuilder::new().num_threads(helpers).build().ok()?;
            Some(Self { threads, process: process::id(), awake: Arc::default() })
        })
    }

    pub fn keep_awake(&self) {
        let all = self.threads.current_num_threads();
        if self.awake.compare_exchange(0, all, Ordering::SeqCst, Ordering::SeqCst).is_ok() {
            let awake = self.awake.clone();
            self.threads.spawn_broadcast(move |_| linger(&awake));
        }
    }

    /// Offers the threads to the next call.
    pub fn release(self) {
        if let Ok(mut spare) = SPARE.try_lock() {
            own(&mut spare).insert(self).keep_awake();
        }
    }
}

/// Takes the pool's work until none has come for a while. The last thread to stop ends the pool, unless a call has it.
fn linger(awake: &Arc<AtomicUsize>) {
    let mut idle_since = Instant::now();
    while idle_since.elapsed() < LINGER {
        match rayon_core::yield_now() {
            Some(Yield::Executed) => idle_since = Instant::now(),
            _ => thread::yield_now(),
        }
    }
    if awake.fetch_sub(1, Ordering::SeqCst) == 1
        && let Ok(mut spare) = SPARE.lock()
    {
        spare.take_if(|spare| Arc::ptr_eq(&spare.awake, awake));
    }
}

/// A parent's threads do not exist in its child, so they cannot even be told to end.
fn own(spare: &mut Option<Pool>) -> &mut Option<Pool> {
    mem::forget(spare.take_if(|spare| spare.process != process::id()));
    spare
}
