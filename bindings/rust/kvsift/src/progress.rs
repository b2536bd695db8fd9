use std::any::Any;
use std::ffi::c_void;
use std::ops::ControlFlow;
use std::panic::{catch_unwind, resume_unwind, AssertUnwindSafe};

use crate::sys;

/// Hears the bytes done and the bytes in all, on the caller's thread. `Break` ends the call with
/// [`Code::Cancelled`](crate::Code::Cancelled). A panic ends it too, and then goes on unwinding.
pub type Progress<'a> = &'a mut dyn FnMut(usize, usize) -> ControlFlow<()>;

struct Listener<'a> {
    progress: Progress<'a>,
    panic: Option<Box<dyn Any + Send>>,
}

unsafe extern "C" fn hear(listener: *mut c_void, done: i64, total: i64) -> i32 {
    let Listener { progress, panic } = &mut *listener.cast();
    match catch_unwind(AssertUnwindSafe(|| progress(done as usize, total as usize))) {
        Ok(flow) => flow.is_break().into(),
        Err(payload) => {
            *panic = Some(payload);
            1
        }
    }
}

/// Runs `call` with a C function and its data that stand for `progress` until it returns.
pub(crate) fn with_progress<T>(
    progress: Option<Progress<'_>>,
    call: impl FnOnce(sys::kvs_progress_fn, *mut c_void) -> T,
) -> T {
    let Some(progress) = progress else { return call(None, std::ptr::null_mut()) };
    let mut listener = Listener { progress, panic: None };
    let result = call(Some(hear), std::ptr::from_mut(&mut listener).cast());
    listener.panic.map_or(result, |payload| resume_unwind(payload))
}
