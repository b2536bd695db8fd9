use std::ptr;

use crate::call::{flag, int, Call};
use crate::error::check;
use crate::{sys, AttendOptions, Context, PageFormat, Result, SparseOptions, Tensor, TensorMut};

/// How a layer's rotary position embedding turns its keys; see [`sys::kvs_rope`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Rope<'a> {
    /// For each pair of channels, in radians a position.
    pub frequencies: &'a [f64],
    /// The first channel that turns.
    pub start: usize,
    /// Pairs are adjacent channels, and not `frequencies.len()` apart.
    pub interleaved: bool,
}

impl Rope<'_> {
    pub(crate) fn raw(&self, call: &Call) -> *const sys::kvs_rope {
        call.put(sys::kvs_rope {
            frequencies: self.frequencies.as_ptr(),
            frequency_count: int(self.frequencies.len()),
            start: int(self.start),
            flags: flag(self.interleaved, sys::KVS_ROPE_INTERLEAVED),
            ..Default::default()
        })
    }
}

/// The keys and values of `count` sequences in the caller's memory; see [`sys::kvs_keys`].
///
/// | Layout | `keys` | Needs |
/// |---|---|---|
/// | dense | `[count, tokens, kv_heads, key_dim]` | |
/// | packed | `[rows, kv_heads, key_dim]` | `offsets`, unless `count` is 1 |
/// | paged | `[pages, slots, kv_heads, key_dim]` | `page_table`, `lengths` |
#[derive(Clone, Copy, Debug)]
pub struct Keys<'a> {
    /// Floats or fp8.
    pub keys: Tensor<'a>,
    /// Likewise; or none, if the values are the first channels of the keys.
    pub values: Option<Tensor<'a>>,
    /// f32 factors of the keys, broadcast to their shape less its last axis.
    pub key_scales: Option<Tensor<'a>>,
    /// Likewise for `values`.
    pub value_scales: Option<Tensor<'a>>,
    /// `[count + 1]` integers: sequence i has rows `offsets[i]..offsets[i + 1]`.
    pub offsets: Option<Tensor<'a>>,
    /// `[count]` integers: each sequence's tokens.
    pub lengths: Option<Tensor<'a>>,
    /// `[count, width]` integers: each sequence's pages, in order.
    pub page_table: Option<Tensor<'a>>,
    /// With this, pages have 64 slots, and the table may name pages of `sealed`.
    pub format: Option<&'a PageFormat>,
    /// `[sealed_pages, sealed_page_bytes]` bytes, from [`PageFormat::seal`].
    pub sealed: Option<Tensor<'a>>,
    /// Joins the seed of a sparse call, as the number of a cache's layer does.
    pub layer: usize,
    /// `[count, width]` i64: a slot of that entry of the table may be seen only if its bit is set.
    pub slot_masks: Option<Tensor<'a>>,
    /// `[count, width]` i32: that entry's keys count as turned by so many more positions.
    pub position_offsets: Option<Tensor<'a>>,
    /// Needed with `position_offsets`.
    pub rope: Option<Rope<'a>>,
    /// `[rows, lists, width]` integers: the only positions that each query attends to, or -1.
    pub positions: Option<Tensor<'a>>,
    /// The same shape in f32, added to the scores of `positions`.
    pub bias: Option<Tensor<'a>>,
}

impl<'a> Keys<'a> {
    /// Dense keys and values, or those of one sequence.
    pub fn new(keys: Tensor<'a>, values: Tensor<'a>) -> Self {
        Self {
            keys,
            values: Some(values),
            key_scales: None,
            value_scales: None,
            offsets: None,
            lengths: None,
            page_table: None,
            format: None,
            sealed: None,
            layer: 0,
            slot_masks: None,
            position_offsets: None,
            rope: None,
            positions: None,
            bias: None,
        }
    }

    pub(crate) fn raw(&self, call: &Call) -> *const sys::kvs_keys {
        call.put(sys::kvs_keys {
            keys: call.tensor(&self.keys),
            values: call.tensor(&self.values),
            key_scales: call.tensor(&self.key_scales),
            value_scales: call.tensor(&self.value_scales),
            offsets: call.tensor(&self.offsets),
            lengths: call.tensor(&self.lengths),
            page_table: call.tensor(&self.page_table),
            format: self.format.map_or(ptr::null(), PageFormat::lend),
            sealed: call.tensor(&self.sealed),
            layer: int(self.layer),
            slot_masks: call.tensor(&self.slot_masks),
            position_offsets: call.tensor(&self.position_offsets),
            rope: self.rope.map_or(ptr::null(), |rope| rope.raw(call)),
            positions: call.tensor(&self.positions),
            bias: call.tensor(&self.bias),
            ..Default::default()
        })
    }
}

/// The queries of a call on the caller's keys. A [`Tensor`] converts to one without offsets.
#[derive(Clone, Copy, Debug)]
pub struct QueryRows<'a> {
    /// `[count, queries, q_heads, key_dim]` finite floats, or packed as `[rows, q_heads, key_dim]`.
    pub queries: Tensor<'a>,
    /// For the packed queries of several sequences, `[count + 1]` integers from 0 to `rows`.
    pub offsets: Option<Tensor<'a>>,
}

impl<'a> From<Tensor<'a>> for QueryRows<'a> {
    fn from(queries: Tensor<'a>) -> Self {
        Self { queries, offsets: None }
    }
}

impl Context {
    /// Attends to the caller's keys, and writes floats in the queries' shape with `value_dim`
    /// channels. See [`sys::kvs_attention`].
    pub fn attention<'a>(
        &self,
        queries: impl Into<QueryRows<'a>>,
        keys: &Keys<'_>,
        options: AttendOptions<'_>,
        output: TensorMut<'_>,
    ) -> Result<()> {
        let (call, rows) = (Call::new(), queries.into());
        // SAFETY: the views are borrowed, and those written are exclusive.
        unsafe {
            check(sys::kvs_attention(
                self.as_ptr(),
                call.tensor(&rows.queries),
                call.tensor(&rows.offsets),
                keys.raw(&call),
                options.raw(&call, None)?,
                call.tensor(&output),
                call.stream()?,
            ))
        }
    }

    /// Attends to a sample of the caller's sealed pages, whose format must have an index. See
    /// [`sys::kvs_attention_sparse`].
    pub fn attention_sparse<'a>(
        &self,
        queries: impl Into<QueryRows<'a>>,
        keys: &Keys<'_>,
        options: AttendOptions<'_>,
        sparse: SparseOptions<'_>,
        output: TensorMut<'_>,
    ) -> Result<()> {
        let (call, rows) = (Call::new(), queries.into());
        // SAFETY: the views are borrowed, and those written are exclusive.
        unsafe {
            check(sys::kvs_attention_sparse(
                self.as_ptr(),
                call.tensor(&rows.queries),
                call.tensor(&rows.offsets),
                keys.raw(&call),
                options.raw(&call, None)?,
                sparse.raw(&call),
                call.tensor(&output),
                call.stream()?,
            ))
        }
    }
}
