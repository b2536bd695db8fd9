use std::ffi::c_void;
use std::fmt;
use std::panic::{catch_unwind, AssertUnwindSafe};
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::Arc;

use crate::sys;

type Spread = dyn Fn(usize, &(dyn Fn() + Sync)) + Send + Sync;

/// Lends the host's threads to kvsift, which then starts none of its own.
#[derive(Clone)]
pub struct ParallelFor(Arc<Spread>);

impl ParallelFor {
    /// `spread(count, work)` should call `work` on `count` threads, and wait for them. Each call of
    /// `work` takes tasks until none is left. If `spread` leaves some undone, or panics, the
    /// calling thread does them, and the panic goes no further than its hook.
    pub fn new(spread: impl Fn(usize, &(dyn Fn() + Sync)) + Send + Sync + 'static) -> Self {
        Self(Arc::new(spread))
    }
}

impl fmt::Debug for ParallelFor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("ParallelFor")
    }
}

struct Tasks {
    run: sys::kvs_task_fn,
    data: *mut c_void,
    count: i64,
    next: AtomicI64,
}

// SAFETY: kvsift's tasks may run on any threads.
unsafe impl Sync for Tasks {}

impl Tasks {
    fn work(&self) {
        let Some(run) = self.run else { return };
        loop {
            let index = self.next.fetch_add(1, Ordering::Relaxed);
            if index >= self.count {
                return;
            }
            // SAFETY: the counter gives out each index once.
            unsafe { run(self.data, index) };
        }
    }
}

/// A `kvs_parallel_for_fn`, whose `host` points to a [`ParallelFor`].
pub(crate) unsafe extern "C" fn spread_tasks(
    host: *mut c_void,
    count: i64,
    run: sys::kvs_task_fn,
    data: *mut c_void,
) {
    let spread = &(*host.cast::<ParallelFor>()).0;
    let tasks = Tasks { run, data, count, next: AtomicI64::new(0) };
    // A panic must not unwind through C.
    let _ = catch_unwind(AssertUnwindSafe(|| spread(count as usize, &|| tasks.work())));
    tasks.work();
}
