use std::ptr;

use crate::call::{flag, int, Call};
use crate::error::check;
use crate::{sys, Batch, Context, EntryPages, Layers, Result, Tensor, TensorMut};

/// The rows that DeepSeek's lightning indexer scores entries for; see [`sys::kvs_indexer_rows`].
#[derive(Clone, Copy, Debug)]
pub struct IndexerRows<'a> {
    /// `[rows, heads, dim]` finite floats.
    pub queries: Tensor<'a>,
    /// `[rows, heads]` finite floats, with any scale folded in.
    pub weights: Tensor<'a>,
    /// `[rows]` integers: a row sees the entries below this.
    pub cutoff: Option<Tensor<'a>>,
    /// `[requests]` integers: the entries closed before this chunk. Top-k does not read it.
    pub base: Option<Tensor<'a>>,
    /// Multiply in f32, whatever the entries' format.
    pub f32_products: bool,
}

impl<'a> IndexerRows<'a> {
    /// The rows of a cache's last tokens. The caller's own pages need `cutoff` and `base` too.
    pub fn new(queries: Tensor<'a>, weights: Tensor<'a>) -> Self {
        Self { queries, weights, cutoff: None, base: None, f32_products: false }
    }

    fn raw(&self, call: &Call) -> *const sys::kvs_indexer_rows {
        call.put(sys::kvs_indexer_rows {
            flags: flag(self.f32_products, sys::KVS_INDEXER_F32_PRODUCTS),
            queries: call.tensor(&self.queries),
            weights: call.tensor(&self.weights),
            cutoff: call.tensor(&self.cutoff),
            base: call.tensor(&self.base),
            ..Default::default()
        })
    }
}

impl Context {
    /// Scores the caller's entries, and writes `[rows, columns]` floats. See
    /// [`sys::kvs_indexer_scores`] for the columns.
    pub fn indexer_scores(
        &self,
        rows: &IndexerRows<'_>,
        offsets: Option<Tensor<'_>>,
        entries: &EntryPages<'_>,
        scores: TensorMut<'_>,
    ) -> Result<()> {
        let call = Call::new();
        // SAFETY: the views are borrowed, and the one written is exclusive.
        unsafe {
            check(sys::kvs_indexer_scores(
                self.as_ptr(),
                rows.raw(&call),
                call.tensor(&offsets),
                entries.raw(&call),
                call.tensor(&scores),
                call.stream()?,
            ))
        }
    }

    /// Finds each row's k best entries, best first: `[rows, k]` integers and f32 scores.
    pub fn indexer_top_k(
        &self,
        rows: &IndexerRows<'_>,
        offsets: Option<Tensor<'_>>,
        entries: &EntryPages<'_>,
        indices: TensorMut<'_>,
        scores: Option<TensorMut<'_>>,
    ) -> Result<()> {
        let call = Call::new();
        // SAFETY: the views are borrowed, and those written are exclusive.
        unsafe {
            check(sys::kvs_indexer_top_k(
                self.as_ptr(),
                rows.raw(&call),
                call.tensor(&offsets),
                entries.raw(&call),
                call.tensor(&indices),
                call.tensor(&scores),
                call.stream()?,
            ))
        }
    }
}

impl Batch<'_> {
    /// [`Context::indexer_scores`] over an entry layer.
    pub fn indexer_scores(
        &self,
        layer: usize,
        rows: &IndexerRows<'_>,
        scores: TensorMut<'_>,
    ) -> Result<()> {
        let call = Call::new();
        let batch = self.for_reading(&call)?;
        // SAFETY: the sequences are only read, and the view written is exclusive.
        unsafe {
            check(sys::kvs_batch_indexer_scores(
                batch.sequences,
                batch.count,
                batch.offsets,
                int(layer),
                rows.raw(&call),
                call.tensor(&scores),
                call.stream()?,
            ))
        }
    }

    /// [`Context::indexer_top_k`] over an entry layer.
    pub fn indexer_top_k(
        &self,
        layer: usize,
        rows: &IndexerRows<'_>,
        indices: TensorMut<'_>,
        scores: Option<TensorMut<'_>>,
    ) -> Result<()> {
        let call = Call::new();
        let batch = self.for_reading(&call)?;
        // SAFETY: the sequences are only read, and the views written are exclusive.
        unsafe {
            check(sys::kvs_batch_indexer_top_k(
                batch.sequences,
                batch.count,
                batch.offsets,
                int(layer),
                rows.raw(&call),
                call.tensor(&indices),
                call.tensor(&scores),
                call.stream()?,
            ))
        }
    }
}

impl Layers<'_> {
    /// [`Batch::indexer_scores`] in a step, once the layer has the batch's tokens.
    pub fn indexer_scores(
        &mut self,
        layer: usize,
        rows: &IndexerRows<'_>,
        scores: TensorMut<'_>,
    ) -> Result<()> {
        let call = self.call()?;
        // SAFETY: the views are borrowed, and the step and the view written are exclusive.
        unsafe {
            check(sys::kvs_indexer_scores(
                ptr::null_mut(),
                rows.raw(&call),
                ptr::null(),
                self.entries(layer, &call),
                call.tensor(&scores),
                call.stream()?,
            ))
        }
    }

    /// [`Batch::indexer_top_k`] likewise.
    pub fn indexer_top_k(
        &mut self,
        layer: usize,
        rows: &IndexerRows<'_>,
        indices: TensorMut<'_>,
        scores: Option<TensorMut<'_>>,
    ) -> Result<()> {
        let call = self.call()?;
        // SAFETY: the views are borrowed, and the step and the views written are exclusive.
        unsafe {
            check(sys::kvs_indexer_top_k(
                ptr::null_mut(),
                rows.raw(&call),
                ptr::null(),
                self.entries(layer, &call),
                call.tensor(&indices),
                call.tensor(&scores),
                call.stream()?,
            ))
        }
    }
}
