use crate::batch::RawBatch;
use crate::call::{int, Call};
use crate::error::check;
use crate::{sys, AttendOptions, Batch, Result, Sequence, SparseOptions, Tensor, TensorMut};

/// What one layer of a model brings to a cache.
#[derive(Clone, Copy, Debug)]
pub struct AttendRows<'a> {
    /// `[rows, q_heads, key_dim]` finite floats.
    pub queries: Tensor<'a>,
    /// `[new_rows, kv_heads, key_dim]` floats, which are attended exactly and then appended.
    pub keys: Option<Tensor<'a>>,
    /// `[new_rows, kv_heads, value_dim]` floats, unless the layer's values are in its keys.
    pub values: Option<Tensor<'a>>,
}

impl<'a> AttendRows<'a> {
    /// New tokens, which follow the cached ones.
    #[inline]
    pub fn new(queries: Tensor<'a>, keys: Tensor<'a>, values: Tensor<'a>) -> Self {
        Self { queries, keys: Some(keys), values: Some(values) }
    }

    /// The queries of the last tokens in the cache.
    #[inline]
    pub fn queries(queries: Tensor<'a>) -> Self {
        Self { queries, keys: None, values: None }
    }
}

impl Batch<'_> {
    #[inline]
    fn for_attending(
        &mut self,
        call: &Call,
        rows: &AttendRows<'_>,
        options: &AttendOptions<'_>,
    ) -> Result<(RawBatch, *const sys::kvs_attend_options)> {
        let appends = rows.keys.is_some() && !options.no_append && !options.tree;
        Ok((self.for_changing_if(appends, call)?, options.raw(call, Some(self.len()))?))
    }

    /// Attends to one layer of each sequence, and writes `[rows, q_heads, value_dim]` floats. One
    /// row is a decode step and many are a chunk of prefill. See [`sys::kvs_batch_attend`].
    #[inline]
    pub fn attend(
        &mut self,
        layer: usize,
        rows: AttendRows<'_>,
        options: AttendOptions<'_>,
        output: TensorMut<'_>,
    ) -> Result<()> {
        let call = Call::new();
        let (batch, options) = self.for_attending(&call, &rows, &options)?;
        // SAFETY: the views are borrowed, and whatever is written is exclusive.
        unsafe {
            check(sys::kvs_batch_attend(
                batch.sequences,
                batch.count,
                batch.offsets,
                int(layer),
                call.tensor(&rows.queries),
                call.tensor(&rows.keys),
                call.tensor(&rows.values),
                options,
                call.tensor(&output),
                call.stream()?,
            ))
        }
    }

    /// [`attend`](Self::attend), reading only a weighted sample of the sealed tokens. The layer
    /// needs an index. See [`sys::kvs_batch_attend_sparse`].
    pub fn attend_sparse(
        &mut self,
        layer: usize,
        rows: AttendRows<'_>,
        options: AttendOptions<'_>,
        sparse: SparseOptions<'_>,
        output: TensorMut<'_>,
    ) -> Result<()> {
        let call = Call::new();
        let (batch, options) = self.for_attending(&call, &rows, &options)?;
        // SAFETY: the views are borrowed, and whatever is written is exclusive.
        unsafe {
            check(sys::kvs_batch_attend_sparse(
                batch.sequences,
                batch.count,
                batch.offsets,
                int(layer),
                call.tensor(&rows.queries),
                call.tensor(&rows.keys),
                call.tensor(&rows.values),
                options,
                sparse.raw(&call),
                call.tensor(&output),
                call.stream()?,
            ))
        }
    }

    /// [`attend`](Self::attend), reading only the cached tokens in `positions`: `[rows, lists,
    /// width]` integers, with -1 as padding. `bias` is f32 in that shape, and is added to their
    /// scores. See [`sys::kvs_batch_attend_positions`].
    pub fn attend_positions(
        &mut self,
        layer: usize,
        rows: AttendRows<'_>,
        options: AttendOptions<'_>,
        positions: Tensor<'_>,
        bias: Option<Tensor<'_>>,
        output: TensorMut<'_>,
    ) -> Result<()> {
        let call = Call::new();
        let (batch, options) = self.for_attending(&call, &rows, &options)?;
        // SAFETY: the views are borrowed, and whatever is written is exclusive.
        unsafe {
            check(sys::kvs_batch_attend_positions(
                batch.sequences,
                batch.count,
                batch.offsets,
                int(layer),
                call.tensor(&rows.queries),
                call.tensor(&rows.keys),
                call.tensor(&rows.values),
                options,
                call.tensor(&positions),
                call.tensor(&bias),
                call.tensor(&output),
                call.stream()?,
            ))
        }
    }
}

impl Sequence {
    /// [`Batch::attend`] for one sequence.
    #[inline]
    pub fn attend(
        &mut self,
        layer: usize,
        rows: AttendRows<'_>,
        options: AttendOptions<'_>,
        output: TensorMut<'_>,
    ) -> Result<()> {
        self.batch().attend(layer, rows, options, output)
    }

    /// [`Batch::attend_sparse`] for one sequence.
    pub fn attend_sparse(
        &mut self,
        layer: usize,
        rows: AttendRows<'_>,
        options: AttendOptions<'_>,
        sparse: SparseOptions<'_>,
        output: TensorMut<'_>,
    ) -> Result<()> {
        self.batch().attend_sparse(layer, rows, options, sparse, output)
    }
}
