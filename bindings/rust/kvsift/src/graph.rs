use std::cell::RefCell;
use std::ffi::c_void;

use crate::error::check;
use crate::handle::{raw_access, Handle, Kept};
use crate::{sys, Code, Context, Device, Error, Result, Stream};

/// What recorded kernels will use.
#[derive(Debug)]
pub(crate) struct Needs {
    device: Device,
    kept: Vec<Kept>,
    step: Option<Handle<sys::kvs_step>>,
}

thread_local! {
    static RECORDING: RefCell<Option<(Stream, Needs)>> = const { RefCell::new(None) };
}

/// The stream for a call: the one that this thread is recording on that device, if there is one.
pub(crate) fn route(stream: &Stream) -> *mut c_void {
    recorder(stream.device()).unwrap_or(stream.as_ptr())
}

pub(crate) fn recorder(device: Device) -> Option<*mut c_void> {
    RECORDING.with_borrow(|recording| {
        let (stream, needs) = recording.as_ref()?;
        (needs.device == device).then(|| stream.as_ptr())
    })
}

pub(crate) fn keep_if_recording<T: 'static>(handle: &Handle<T>) {
    RECORDING.with_borrow_mut(|recording| {
        if let Some((_, needs)) = recording {
            needs.kept.push(handle.keep());
        }
    });
}

pub(crate) fn note_step(step: &Handle<sys::kvs_step>) -> Result<()> {
    RECORDING.with_borrow_mut(|recording| {
        let Some((_, needs)) = recording else { return Ok(()) };
        if needs.step.get_or_insert_with(|| step.share()).raw() != step.raw() {
            return Err(unready("a graph can record only one step"));
        }
        Ok(())
    })
}

fn unready(message: &str) -> Error {
    Error::new(Code::FailedPrecondition, message)
}

/// Recorded work on a GPU. It keeps the buffers, codecs, page formats and step that it recorded
/// alive, and reads and writes those buffers at each launch.
#[derive(Debug)]
pub struct Graph(Handle<sys::kvs_graph>, Needs);
raw_access!(Graph, kvs_graph);

/// Ends a capture whose work has failed or panicked.
struct Abandon;

impl Drop for Abandon {
    fn drop(&mut self) {
        drop(Graph::end());
    }
}

impl Graph {
    /// Records the calls that `work` makes on this thread and this device, whatever their streams,
    /// in place of running them. Calls on tensors alone can be recorded, and so can those of
    /// [`Step::layers`](crate::Step::layers). `work` gets the stream, for kernels of your own.
    pub fn capture(
        context: &Context,
        work: impl FnOnce(*mut c_void) -> Result<()>,
    ) -> Result<Self> {
        if RECORDING.with_borrow(Option::is_some) {
            return Err(unready("this thread is recording a graph already"));
        }
        let stream = Stream::new(context)?;
        let raw = stream.as_ptr();
        // SAFETY: the stream is new, and no other thread will see it.
        unsafe { check(sys::kvs_graph_begin(context.as_ptr(), raw)) }?;
        let needs = Needs { device: stream.device(), kept: Vec::new(), step: None };
        RECORDING.set(Some((stream, needs)));
        let _abandon = Abandon;
        work(raw)?;
        Self::end()
    }

    fn end() -> Result<Self> {
        let (stream, needs) = RECORDING.take().ok_or_else(|| unready("nothing is recording"))?;
        let context = stream.context();
        // SAFETY: this thread began the capture.
        let graph = unsafe {
            Handle::create(&context.host, sys::kvs_graph_destroy, |made| {
                sys::kvs_graph_end(context.raw(), stream.as_ptr(), made)
            })
        }?;
        Ok(Self(graph, needs))
    }

    /// Queues the work. A graph that recorded a step is launched by
    /// [`Layers::launch`](crate::Layers::launch) instead, since it needs a batch.
    pub fn launch(&mut self, stream: &Stream) -> Result<()> {
        self.launch_for(None, stream)
    }

    pub(crate) fn launch_for(
        &mut self,
        step: Option<*mut sys::kvs_step>,
        stream: &Stream,
    ) -> Result<()> {
        stream.require_device("the graph", self.1.device)?;
        if self.1.step.as_ref().is_some_and(|recorded| Some(recorded.raw()) != step) {
            return Err(unready("the graph recorded a step, so launch it within that step's run"));
        }
        if recorder(stream.device()).is_some() {
            return Err(unready("a graph cannot be launched while another is being recorded"));
        }
        // SAFETY: the graph is exclusive, and all that it uses is kept.
        unsafe { check(sys::kvs_graph_launch(self.as_ptr(), stream.as_ptr())) }
    }
}
