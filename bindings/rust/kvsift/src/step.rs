use std::mem;
use std::ptr;

use crate::call::{flag, int, int_or_default, Call};
use crate::error::check;
use crate::graph::note_step;
use crate::handle::{raw_access, Handle};
use crate::{sys, AttendOptions, Batch, Cache, Code, Error, Graph, Result};
use crate::{SparseOptions, Stream, Tensor, TensorMut};

/// Options of [`Step::new`]. Kernels are launched for these limits, so keep them tight.
#[derive(Clone, Copy, Debug, Default)]
pub struct StepOptions {
    /// The most sequences.
    pub max_batch: usize,
    /// The most new tokens in a sequence; 1 by default.
    pub max_queries: usize,
    /// The most tokens in a sequence, new ones included.
    pub max_keys: usize,
    /// The most new tokens in all; `max_batch * max_queries` by default.
    pub max_rows: usize,
    /// On a GPU, memory for partial results; 32 to 160 MiB by default.
    pub workspace_bytes: Option<usize>,
    /// Each batch is undoable until it ends, as after [`Batch::begin`].
    pub undoable: bool,
}

/// Splits a forward pass into the host's work and the device's, so that one [`Graph`] serves every
/// batch. See [`sys::kvs_step_begin`].
#[derive(Debug)]
pub struct Step(Handle<sys::kvs_step>);
raw_access!(Step, kvs_step);

/// Undoes a batch whose work has failed or panicked, while its sequences are still borrowed.
struct Unfinished(*mut sys::kvs_step);

impl Drop for Unfinished {
    fn drop(&mut self) {
        // SAFETY: the step and its sequences are exclusive.
        drop(unsafe { check(sys::kvs_step_undo(self.0, sys::KVS_NONE)) });
    }
}

impl Step {
    /// Makes a step.
    pub fn new(cache: &Cache, options: StepOptions) -> Result<Self> {
        let raw = sys::kvs_step_options {
            max_batch: int(options.max_batch),
            max_queries: int(options.max_queries),
            max_keys: int(options.max_keys),
            max_rows: int(options.max_rows),
            workspace_bytes: int_or_default(options.workspace_bytes),
            flags: flag(options.undoable, sys::KVS_STEP_UNDOABLE),
            ..Default::default()
        };
        // SAFETY: the arguments outlive the call.
        unsafe {
            Handle::create(&cache.0.host, sys::kvs_step_destroy, |made| {
                sys::kvs_step_create(cache.as_ptr(), &raw, made)
            })
        }
        .map(Self)
    }

    /// The calls to make within [`Graph::capture`], with tensors of `max_rows` rows.
    pub fn layers(&mut self) -> Layers<'_> {
        Layers { step: &self.0, stream: None }
    }

    /// Lengthens every layer of the batch's sequences, by one token each unless it has offsets.
    /// `work` then appends and attends to each layer, or launches a graph that does.
    ///
    /// If `work` fails or misses a layer, the batch is undone: exactly if it is undoable, and
    /// otherwise by truncating.
    pub fn run<R>(
        &mut self,
        batch: &mut Batch<'_>,
        stream: &Stream,
        work: impl FnOnce(Layers<'_>) -> Result<R>,
    ) -> Result<R> {
        let (call, step) = (Call::new(), self.as_ptr());
        let raw = batch.for_changing_if(true, &call)?;
        // SAFETY: the step, the sequences and the stream stay borrowed until the batch is finished.
        unsafe {
            check(sys::kvs_step_begin(step, raw.sequences, raw.count, raw.offsets, stream.as_ptr()))
        }?;
        let unfinished = Unfinished(step);
        let result = work(Layers { step: &self.0, stream: Some(stream) })?;
        // SAFETY: likewise.
        unsafe { check(sys::kvs_step_finish(step)) }?;
        mem::forget(unfinished);
        Ok(result)
    }
}

/// The device's part of a step. Rows past the batch's are neither read nor written.
#[derive(Debug)]
pub struct Layers<'a> {
    step: &'a Handle<sys::kvs_step>,
    stream: Option<&'a Stream>,
}

impl Layers<'_> {
    pub(crate) fn call(&self) -> Result<Call> {
        note_step(self.step)?;
        let call = Call::new();
        self.stream.inspect(|stream| call.note_stream(stream));
        Ok(call)
    }

    pub(crate) fn entries(&self, layer: usize, call: &Call) -> *const sys::kvs_entry_pages {
        let (step, layer) = (self.step.raw(), int(layer));
        call.put(sys::kvs_entry_pages { step, layer, ..Default::default() })
    }

    /// Goes on without one sequence of an undoable batch, such as the one that an
    /// [`Error::sequence`] names. It is undone when the batch ends. Its rows keep their places, so
    /// a call that it made fail can be made again.
    pub fn undo(&mut self, index: usize) -> Result<()> {
        // SAFETY: the step is exclusive, and so are the sequences of any batch.
        unsafe { check(sys::kvs_step_undo(self.step.raw(), int(index))) }
    }

    /// Writes one layer's `[rows, kv_heads, dim]` new tokens, once for each batch.
    pub fn append(
        &mut self,
        layer: usize,
        keys: Tensor<'_>,
        values: Option<Tensor<'_>>,
    ) -> Result<()> {
        let call = self.call()?;
        let (keys, values) = (call.tensor(&keys), call.tensor(&values));
        // SAFETY: the views are borrowed, and the step is exclusive.
        unsafe {
            check(sys::kvs_step_append(self.step.raw(), int(layer), keys, values, call.stream()?))
        }
    }

    /// Attends with the new tokens' queries, once the layer is appended; with `sparse`, to a
    /// sample. Where an option has an axis for sequences, its size is `max_batch`.
    pub fn attend(
        &mut self,
        layer: usize,
        queries: Tensor<'_>,
        options: AttendOptions<'_>,
        sparse: Option<SparseOptions<'_>>,
        output: TensorMut<'_>,
    ) -> Result<()> {
        let call = self.call()?;
        // SAFETY: the views are borrowed, and whatever is written is exclusive.
        unsafe {
            check(sys::kvs_step_attend(
                self.step.raw(),
                int(layer),
                call.tensor(&queries),
                options.raw(&call, None)?,
                sparse.as_ref().map_or(ptr::null(), |sparse| sparse.raw(&call)),
                call.tensor(&output),
                call.stream()?,
            ))
        }
    }

    /// Launches a graph on the batch's stream.
    pub fn launch(&mut self, graph: &mut Graph) -> Result<()> {
        let unready = || Error::new(Code::FailedPrecondition, "the step has no batch; use run");
        graph.launch_for(Some(self.step.raw()), self.stream.ok_or_else(unready)?)
    }
}
