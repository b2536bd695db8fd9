use std::ptr;

use crate::call::{flag, int, Call};
use crate::error::check;
use crate::tensor::Argument;
use crate::{sys, Batch, Codec, Context, Layers, Result, Tensor, TensorMut};

/// DeepSeek's entries in the caller's pages; see [`sys::kvs_entry_pages`]. For
/// [`Context::compress`], `T` is [`TensorMut`].
#[derive(Clone, Copy, Debug)]
pub struct EntryPages<'a, T = Tensor<'a>> {
    /// `[pages, slots, dim]` floats. With a codec, its records, or only their codes.
    pub pages: T,
    /// `[requests, width]` integers: each request's pages, in order.
    pub page_table: Tensor<'a>,
    /// A packed or FibQuant codec of the same context.
    pub codec: Option<&'a Codec>,
    /// The rest of each record, if it is kept apart.
    pub scales: Option<T>,
}

impl<'a, T> EntryPages<'a, T> {
    /// Pages of floats.
    pub fn new(pages: T, page_table: Tensor<'a>) -> Self {
        Self { pages, page_table, codec: None, scales: None }
    }

    pub(crate) fn raw(&self, call: &Call) -> *const sys::kvs_entry_pages
    where
        T: Argument,
    {
        call.put(sys::kvs_entry_pages {
            pages: call.tensor(&self.pages),
            page_table: call.tensor(&self.page_table),
            codec: self.codec.map_or(ptr::null(), Codec::lend),
            scales: call.tensor(&self.scales),
            ..Default::default()
        })
    }
}

/// What is done to a vector, in this order: RMS norm, RoPE, Hadamard, snapping. By default nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Transform<'a> {
    /// Divide by the root mean square.
    pub norm: bool,
    /// `[dim]` floats that multiply the normed vector. They imply `norm`.
    pub norm_weights: Option<Tensor<'a>>,
    /// Added to the mean square; 1e-6 by default.
    pub epsilon: f64,
    /// `[n]` f32: the radians for each position by which the last n pairs of channels turn.
    pub frequencies: Option<Tensor<'a>>,
    /// Multiply by Sylvester's matrix over the root of its size.
    pub hadamard: bool,
    /// A packed format whose values the result is rounded to.
    pub snap: Option<&'a str>,
}

impl Transform<'_> {
    fn raw(&self, call: &Call) -> Result<*const sys::kvs_transform> {
        Ok(call.put(sys::kvs_transform {
            flags: flag(self.norm, sys::KVS_TRANSFORM_NORM)
                | flag(self.hadamard, sys::KVS_TRANSFORM_HADAMARD),
            norm_weights: call.tensor(&self.norm_weights),
            frequencies: call.tensor(&self.frequencies),
            snap: call.text("snap", self.snap)?,
            epsilon: self.epsilon,
            ..Default::default()
        }))
    }
}

/// The tokens that a compressor pools.
#[derive(Clone, Copy, Debug)]
pub struct CompressorRows<'a> {
    /// `[rows, width]` finite floats. `width` is the entries' size, or at ratio 4 twice that.
    pub values: Tensor<'a>,
    /// `[rows, width]` finite floats, whose softmax weighs the values.
    pub gates: Tensor<'a>,
    /// `[ratio, width]` finite floats that are added to the gates, by place in a window.
    pub bias: Option<Tensor<'a>>,
}

/// The caller's memory for the windows that [`Context::compress`] leaves open; see
/// [`sys::kvs_open_windows`].
#[derive(Debug)]
pub struct OpenWindows<'a> {
    /// 4 or 128.
    pub ratio: usize,
    /// `[states, ring, 2 * width]` f32. `ring` is at least 8 at ratio 4, and 128 at ratio 128.
    pub state: TensorMut<'a>,
    /// `[requests]` different integers that choose each one's state; by default 0, 1, 2 and on.
    pub state_ids: Option<Tensor<'a>>,
    /// `[requests]` integers: the tokens before these rows.
    pub lengths: Tensor<'a>,
}

impl Context {
    /// Transforms `[rows, heads, dim]` finite floats. RoPE needs `[rows]` integer `positions`.
    pub fn transform(
        &self,
        vectors: Tensor<'_>,
        positions: Option<Tensor<'_>>,
        transform: &Transform<'_>,
        output: TensorMut<'_>,
    ) -> Result<()> {
        let call = Call::new();
        // SAFETY: the views are borrowed, and the one written is exclusive.
        unsafe {
            check(sys::kvs_transform_vectors(
                self.as_ptr(),
                call.tensor(&vectors),
                call.tensor(&positions),
                transform.raw(&call)?,
                call.tensor(&output),
                call.stream()?,
            ))
        }
    }

    /// [`Batch::compress`] into the caller's pages. Several requests need `offsets`:
    /// `[requests + 1]` integers.
    pub fn compress(
        &self,
        rows: CompressorRows<'_>,
        offsets: Option<Tensor<'_>>,
        transform: &Transform<'_>,
        open: OpenWindows<'_>,
        entries: EntryPages<'_, TensorMut<'_>>,
    ) -> Result<()> {
        let call = Call::new();
        let open = sys::kvs_open_windows {
            ratio: int(open.ratio),
            state: call.tensor(&open.state),
            state_ids: call.tensor(&open.state_ids),
            lengths: call.tensor(&open.lengths),
            ..Default::default()
        };
        // SAFETY: the views are borrowed, and those written are exclusive.
        unsafe {
            check(sys::kvs_compress(
                self.as_ptr(),
                call.tensor(&rows.values),
                call.tensor(&rows.gates),
                call.tensor(&offsets),
                call.tensor(&rows.bias),
                transform.raw(&call)?,
                &open,
                entries.raw(&call),
                call.stream()?,
            ))
        }
    }
}

impl Batch<'_> {
    /// Gives tokens to a layer of ratio 4 or 128, and stores a transformed entry for each window
    /// that they close. See [`sys::kvs_batch_compress`].
    pub fn compress(
        &mut self,
        layer: usize,
        rows: CompressorRows<'_>,
        transform: &Transform<'_>,
    ) -> Result<()> {
        let call = Call::new();
        let batch = self.for_changing_if(true, &call)?;
        // SAFETY: the views are borrowed, and the sequences are exclusive.
        unsafe {
            check(sys::kvs_batch_compress(
                batch.sequences,
                batch.count,
                batch.offsets,
                int(layer),
                call.tensor(&rows.values),
                call.tensor(&rows.gates),
                call.tensor(&rows.bias),
                transform.raw(&call)?,
                call.stream()?,
            ))
        }
    }
}

impl Layers<'_> {
    /// [`Batch::compress`] in a step. A layer of ratio 4 or 128 needs it once for each batch.
    pub fn compress(
        &mut self,
        layer: usize,
        rows: CompressorRows<'_>,
        transform: &Transform<'_>,
    ) -> Result<()> {
        let call = self.call()?;
        // SAFETY: the views are borrowed, and the step is exclusive.
        unsafe {
            check(sys::kvs_compress(
                ptr::null_mut(),
                call.tensor(&rows.values),
                call.tensor(&rows.gates),
                ptr::null(),
                call.tensor(&rows.bias),
                transform.raw(&call)?,
                ptr::null(),
                self.entries(layer, &call),
                call.stream()?,
            ))
        }
    }
}
