use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use crate::error::check;
use crate::handle::Handle;
use crate::{sys, Context, Device, Error, Result};

/// A device's queue of work. Clones are the same stream. On a CPU, calls finish before they return.
///
/// A call goes to the stream of its tensors: that of their [`Buffer`](crate::Buffer), or the one
/// that [`Tensor::on`](crate::Tensor::on) names. If none has one, it goes to the default stream.
#[derive(Clone, Debug)]
pub struct Stream(Arc<Queue>);

#[derive(Debug)]
struct Queue {
    context: Handle<sys::kvs_context>,
    device: Device,
    raw: *mut c_void,
    is_owned: bool,
}

// SAFETY: any thread may use a stream. Only a private one is ever captured.
unsafe impl Send for Queue {}
// SAFETY: likewise.
unsafe impl Sync for Queue {}

impl Drop for Queue {
    fn drop(&mut self) {
        if self.is_owned {
            // SAFETY: nothing else has the stream, and its queued work still runs.
            unsafe { sys::kvs_stream_destroy(self.context.raw(), self.raw) }
        }
    }
}

impl Stream {
    fn of(context: &Context, device: Device, raw: *mut c_void, is_owned: bool) -> Self {
        Self(Arc::new(Queue { context: context.0.share(), device, raw, is_owned }))
    }

    /// Makes a stream that runs apart from the default one.
    pub fn new(context: &Context) -> Result<Self> {
        let (device, mut raw) = (context.device()?, ptr::null_mut());
        // SAFETY: the handle is live.
        unsafe { check(sys::kvs_stream_create(context.as_ptr(), &mut raw)) }?;
        Ok(Self::of(context, device, raw, true))
    }

    /// The device's default stream.
    pub fn default_of(context: &Context) -> Result<Self> {
        Ok(Self::of(context, context.device()?, ptr::null_mut(), false))
    }

    /// Borrows a `cudaStream_t` or a `hipStream_t`.
    ///
    /// # Safety
    ///
    /// It must be of the context's device, and outlive the result, its clones and its buffers. If
    /// you capture it yourself, whatever the recorded calls took must outlive the launches, and a
    /// step's calls may be launched only within [`Step::run`](crate::Step::run).
    pub unsafe fn from_raw(context: &Context, stream: *mut c_void) -> Result<Self> {
        Ok(Self::of(context, context.device()?, stream, false))
    }

    /// The vendor's handle, for kernels of your own. It is still owned by `self`.
    pub fn as_ptr(&self) -> *mut c_void {
        self.0.raw
    }

    /// The device that it feeds.
    pub fn device(&self) -> Device {
        self.0.device
    }

    pub(crate) fn context(&self) -> &Handle<sys::kvs_context> {
        &self.0.context
    }

    /// Waits for its work.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the context and the stream are live.
        unsafe { check(sys::kvs_stream_synchronize(self.context().raw(), self.as_ptr())) }
    }

    /// Waits for its work, and fails if a kernel of its context has skipped bad contents since the
    /// last check. See [`sys::kvs_context_check`].
    pub fn check(&self) -> Result<()> {
        // SAFETY: the context and the stream are live.
        unsafe { check(sys::kvs_context_check(self.context().raw(), self.as_ptr())) }
    }

    /// Makes its later work follow what `earlier` has been given so far. The host does not wait.
    pub fn wait(&self, earlier: &Self) -> Result<()> {
        self.require_device("the earlier stream", earlier.device())?;
        let context = self.context().raw();
        // SAFETY: the context and the streams are live, and of one device.
        unsafe { check(sys::kvs_stream_wait(context, earlier.as_ptr(), self.as_ptr())) }
    }

    pub(crate) fn require_device(&self, what: &str, device: Device) -> Result<()> {
        if device == self.device() || !(device.kind.is_gpu() || self.device().kind.is_gpu()) {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "{what} is on {device}, but the stream is on {}",
            self.device()
        )))
    }
}
