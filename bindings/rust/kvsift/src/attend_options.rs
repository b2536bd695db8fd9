use std::ptr;

use crate::call::{flag, int, Call};
use crate::{sys, Error, Result, SparseOptions, Tensor, TensorMut};

/// What a prompt's keys and values are multiplied in.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[repr(i32)]
pub enum Precision {
    /// Floats, or integers that lose little beside a sealed format's own error.
    #[default]
    Default = sys::KVS_PRECISION_DEFAULT,
    /// 8-bit integers on a CPU; see [`sys::KVS_PRECISION_INT8`]. A GPU ignores it.
    Int8 = sys::KVS_PRECISION_INT8,
}

/// Options of an attention call; see [`sys::kvs_attend_options`]. By default it is causal, with
/// the queries aligned to the last keys. `count` is the number of sequences.
#[derive(Debug, Default)]
pub struct AttendOptions<'a> {
    /// Multiplies each score; `1 / sqrt(key_dim)` by default.
    pub scale: f32,
    /// If not 0, a score s becomes `softcap * tanh(s / softcap)`.
    pub softcap: f32,
    /// If not 0, the query at q sees only keys after `q - window`.
    pub window: usize,
    /// If not 0, the query at q sees only keys k with `k / chunk == q / chunk`.
    pub chunk: usize,
    /// Splits each head's keys into this many parts. By default, enough to keep every thread busy.
    pub splits: usize,
    /// If not 0, the most of the context's threads that this call may use.
    pub threads: usize,
    /// With [`Precision::Int8`], a long prompt is about twice as fast.
    pub precision: Precision,
    /// `[q_heads]` f32 logits, each of which joins its head's denominator once.
    pub sinks: Option<Tensor<'a>>,
    /// `[q_heads]` f32. `slope * |q - k|` is subtracted from each score.
    pub alibi_slopes: Option<Tensor<'a>>,
    /// `[count, 2]` integers. A sequence's keys outside `first..end` are padding.
    pub key_ranges: Option<Tensor<'a>>,
    /// Bools, in which true is visible, or floats that are added to the scores. It broadcasts to
    /// `[q_heads, rows, keys]` or `[count, q_heads, queries, keys]`.
    pub mask: Option<Tensor<'a>>,
    /// On a cache, each sequence's rows of the new keys, if they differ from the queries'.
    pub kv_offsets: Option<&'a [usize]>,
    /// On a cache or in a step, `[rows, lists, width]` integers: the only cached positions that
    /// each query attends to, or -1.
    pub positions: Option<Tensor<'a>>,
    /// The same shape in f32, added to the scores of `positions`.
    pub bias: Option<Tensor<'a>>,
    /// Makes the call sample within a read budget, as a [`Plan`](crate::Plan)'s run needs.
    pub sparse: Option<SparseOptions<'a>>,
    /// Receives the natural log of each denominator: f32 in the queries' shape less its last axis.
    pub lse: Option<TensorMut<'a>>,
    /// On a cache, attend to the new keys, but do not keep them.
    pub no_append: bool,
    /// A query sees later keys too.
    pub not_causal: bool,
    /// A sequence gets the same bits whatever the thread count and the rest of the batch.
    pub deterministic: bool,
    /// Use the slow reference kernel.
    pub naive: bool,
    /// On an NVIDIA Hopper GPU, use FlashAttention-3 where it applies.
    pub hopper: bool,
    /// The queries are a tree of drafts, which `mask` describes. Nothing is appended.
    pub tree: bool,
    /// A query sees its whole chunk as well as what the causal mask and `window` allow.
    pub chunk_reveals: bool,
    /// A query sees what a bool `mask` marks as well as what the other masks allow.
    pub mask_reveals: bool,
}

impl AttendOptions<'_> {
    /// `count` is the size of the batch, for a call on a cache.
    #[inline]
    pub(crate) fn raw(
        &self,
        call: &Call,
        count: Option<usize>,
    ) -> Result<*const sys::kvs_attend_options> {
        if self.kv_offsets.is_some() && count.is_none() {
            return Err(Error::invalid("kv_offsets is for a cache; give Keys::offsets".into()));
        }
        Ok(call.put(sys::kvs_attend_options {
            flags: flag(self.no_append, sys::KVS_ATTEND_NO_APPEND)
                | flag(self.not_causal, sys::KVS_ATTEND_NOT_CAUSAL)
                | flag(self.deterministic, sys::KVS_ATTEND_DETERMINISTIC)
                | flag(self.naive, sys::KVS_ATTEND_NAIVE)
                | flag(self.hopper, sys::KVS_ATTEND_HOPPER)
                | flag(self.tree, sys::KVS_ATTEND_TREE)
                | flag(self.chunk_reveals, sys::KVS_ATTEND_CHUNK_REVEALS)
                | flag(self.mask_reveals, sys::KVS_ATTEND_MASK_REVEALS),
            scale: self.scale,
            softcap: self.softcap,
            sinks: call.tensor(&self.sinks),
            lse: call.tensor(&self.lse),
            kv_offsets: call.counts("kv_offsets", self.kv_offsets, count.unwrap_or(0) + 1)?,
            splits: int(self.splits),
            window: int(self.window),
            chunk: int(self.chunk),
            key_ranges: call.tensor(&self.key_ranges),
            mask: call.tensor(&self.mask),
            alibi_slopes: call.tensor(&self.alibi_slopes),
            threads: int(self.threads),
            precision: self.precision as i64,
            positions: call.tensor(&self.positions),
            bias: call.tensor(&self.bias),
            sparse: self.sparse.as_ref().map_or(ptr::null(), |sparse| sparse.raw(call)),
            ..Default::default()
        }))
    }
}
