use std::marker::PhantomData;

use crate::call::{flag, int, read_text, Call};
use crate::error::check;
use crate::handle::{raw_access, Handle, Host};
use crate::tensor::Argument;
use crate::{sys, Codec, Context, Result, Sequence, Tensor, TensorMut};

/// Options of [`Index::new`].
#[derive(Clone, Copy, Debug, Default)]
pub struct IndexOptions<'a> {
    /// A FibQuant format; "fib1" by default.
    pub format: Option<&'a str>,
    /// How to keep the values; by default, as given.
    pub value_format: Option<&'a str>,
    /// Chooses the rotation.
    pub seed: u64,
    /// Store no means. Worse for real keys, which share an offset.
    pub no_centring: bool,
    /// A label that [`Index::info`] gives back.
    pub layer: usize,
}

/// What [`Index::info`] reports.
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct IndexInfo {
    /// The number of keys in each head.
    pub tokens: usize,
    /// The KV heads that it covers.
    pub heads: usize,
    /// The first of those: 0 unless one was selected.
    pub first_head: usize,
    /// The layer that it covers.
    pub layer: usize,
    /// Values in a key.
    pub dim: usize,
    /// Values in a value; 0 if it has none.
    pub value_dim: usize,
    /// The format's k.
    pub block_size: usize,
    /// The format's N.
    pub codewords: usize,
    /// The tokens that have codes: all of them, or a sequence's sealed pages.
    pub coded: std::ops::Range<usize>,
    /// Its codes, scales and means; not the values.
    pub bytes: usize,
    /// The scan's kernel.
    pub kernel: String,
}

/// How a query meets the codes.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[repr(i32)]
pub enum Scoring {
    /// The query as it is, which recalls more.
    #[default]
    Unquantised = sys::KVS_SCORING_UNQUANTISED,
    /// The query is encoded too, and scored with the Gram table.
    Gram = sys::KVS_SCORING_GRAM,
}

/// Estimates a query's dot product with every key. One that is built or loaded is
/// `Index<'static>`; a view of a sequence's borrows that sequence.
#[derive(Debug)]
pub struct Index<'a>(pub(crate) Handle<sys::kvs_index>, PhantomData<&'a Sequence>);
raw_access!(Index<'_>, kvs_index);

type QueryHeads = usize;

/// Queries made ready for scanning, by [`Index::prepare`].
#[derive(Debug)]
pub struct Query(Handle<sys::kvs_query>, QueryHeads);
raw_access!(Query, kvs_query);

impl Sequence {
    /// A view of the index in one layer. It copies nothing, so the sequence cannot change while it
    /// or a view of one of its heads is in use:
    ///
    /// ```compile_fail,E0502
    /// fn misuse(sequence: &mut kvsift::Sequence) -> kvsift::Result<kvsift::IndexInfo> {
    ///     let head = sequence.index(0)?.select_head(0)?;
    ///     sequence.truncate(0)?;
    ///     head.info()
    /// }
    /// ```
    pub fn index(&self, layer: usize) -> Result<Index<'_>> {
        // SAFETY: the view borrows the sequence, so it cannot be used while that changes.
        unsafe {
            Index::create(&self.0.host, |made| {
                sys::kvs_index_of_sequence(self.as_ptr(), int(layer), made)
            })
        }
    }
}

impl Index<'static> {
    /// Builds an index over a copy of `[tokens, heads, dim]` finite floats. Any `values` are kept
    /// for [`search`](Self::search) to return.
    pub fn new(
        context: &Context,
        keys: Tensor<'_>,
        values: Option<Tensor<'_>>,
        options: IndexOptions<'_>,
    ) -> Result<Self> {
        let call = Call::new();
        let (keys, values) = (call.tensor(&keys), call.tensor(&values));
        let stream = call.stream()?;
        let raw = sys::kvs_index_options {
            format: call.text("format", options.format)?,
            value_format: call.text("value_format", options.value_format)?,
            seed: options.seed,
            flags: flag(options.no_centring, sys::KVS_INDEX_NO_CENTRING),
            layer: int(options.layer),
            ..Default::default()
        };
        // SAFETY: the arguments outlive the call.
        unsafe {
            Self::create(&context.0.host, |made| {
                sys::kvs_index_create(context.as_ptr(), keys, values, &raw, stream, made)
            })
        }
    }
}

impl Index<'_> {
    pub(crate) unsafe fn create(
        host: &Host,
        make: impl FnOnce(*mut *mut sys::kvs_index) -> *mut sys::kvs_error,
    ) -> Result<Self> {
        Ok(Self(Handle::create(host, sys::kvs_index_destroy, make)?, PhantomData))
    }

    /// A view of one head. It copies nothing.
    pub fn select_head(&self, head: usize) -> Result<Self> {
        // SAFETY: the view borrows whatever this index does.
        unsafe {
            Self::create(&self.0.host, |made| {
                sys::kvs_index_select_head(self.as_ptr(), int(head), made)
            })
        }
    }

    /// Describes the index.
    pub fn info(&self) -> Result<IndexInfo> {
        // SAFETY: the function fills the struct.
        let raw = unsafe { self.0.ask(sys::kvs_index_get_info) }?;
        Ok(IndexInfo {
            tokens: raw.tokens as usize,
            heads: raw.heads as usize,
            first_head: raw.first_head as usize,
            layer: raw.layer as usize,
            dim: raw.dim as usize,
            value_dim: raw.value_dim as usize,
            block_size: raw.block_size as usize,
            codewords: raw.codewords as usize,
            coded: raw.first_coded as usize..raw.end_coded as usize,
            bytes: raw.bytes as usize,
            // SAFETY: the text lives as long as the index.
            kernel: unsafe { read_text(raw.kernel) },
        })
    }

    /// A codec with the index's codebook, rotation and scale rule.
    pub fn codec(&self) -> Result<Codec> {
        // SAFETY: the handle is live.
        unsafe {
            Handle::create(&self.0.host, sys::kvs_codec_destroy, |made| {
                sys::kvs_index_codec(self.as_ptr(), made)
            })
        }
        .map(Codec)
    }

    /// Writes the codewords' dot products: `[codewords, codewords]` f32.
    pub fn gram(&self, gram: TensorMut<'_>) -> Result<()> {
        let call = Call::new();
        // SAFETY: the view is exclusive.
        unsafe { check(sys::kvs_index_gram(self.as_ptr(), call.tensor(&gram), call.stream()?)) }
    }

    /// Unpacks the tokens from `first` on: `[count, heads, dim / block_size]` i32 codes, `[count,
    /// heads]` f32 scales, and `[count, heads, dim]` floats that each key was centred on.
    pub fn read(
        &self,
        first: usize,
        codes: Option<TensorMut<'_>>,
        scales: Option<TensorMut<'_>>,
        means: Option<TensorMut<'_>>,
    ) -> Result<()> {
        let call = Call::new();
        let [codes, scales, means] =
            [call.tensor(&codes), call.tensor(&scales), call.tensor(&means)];
        // SAFETY: the views are exclusive.
        unsafe {
            check(sys::kvs_index_read(
                self.as_ptr(),
                int(first),
                codes,
                scales,
                means,
                call.stream()?,
            ))
        }
    }

    /// The `[heads, dim]` divisors of the centred keys, which are 1 except for outlier channels.
    pub fn divisors(&self) -> Result<Vec<f32>> {
        let info = self.info()?;
        let mut divisors = vec![0.0; info.heads * info.dim];
        let (start, count) = (divisors.as_mut_ptr(), int(divisors.len()));
        // SAFETY: the vector has the length given.
        unsafe { check(sys::kvs_index_read_divisors(self.as_ptr(), start, count)) }?;
        Ok(divisors)
    }

    /// Copies `[rows, q_heads, dim]` finite floats, ready for any index of this format and seed.
    pub fn prepare(&self, queries: Tensor<'_>, scoring: Scoring) -> Result<Query> {
        let call = Call::new();
        let q_heads = queries.layout().map_or(0, |layout| layout.shape[1] as usize);
        let (queries, stream) = (call.tensor(&queries), call.stream()?);
        // SAFETY: the view is borrowed.
        unsafe {
            Handle::create(&self.0.host, sys::kvs_query_destroy, |made| {
                sys::kvs_query_create(self.as_ptr(), queries, scoring as i32, stream, made)
            })
        }
        .map(|handle| Query(handle, q_heads))
    }

    /// Scores every token, and writes `[rows, q_heads, tokens]` f32.
    pub fn scores(&self, query: &Query, scores: TensorMut<'_>) -> Result<()> {
        let call = Call::new();
        let scores = call.tensor(&scores);
        // SAFETY: the view is exclusive.
        unsafe {
            check(sys::kvs_index_scores(self.as_ptr(), query.as_ptr(), scores, call.stream()?))
        }
    }

    /// Finds each query head's k best tokens: `[rows, q_heads, k]` integers, their f32 scores, and
    /// their `[rows, q_heads, k, value_dim]` values. `head_k` has a lower k for each query head.
    pub fn search(
        &self,
        query: &Query,
        head_k: Option<&[usize]>,
        indices: TensorMut<'_>,
        scores: Option<TensorMut<'_>>,
        values: Option<TensorMut<'_>>,
    ) -> Result<()> {
        let call = Call::new();
        // SAFETY: there is a count for each query head, and the views are exclusive.
        unsafe {
            check(sys::kvs_index_search(
                self.as_ptr(),
                query.as_ptr(),
                call.counts("head_k", head_k, query.1)?,
                call.tensor(&indices),
                call.tensor(&scores),
                call.tensor(&values),
                call.stream()?,
            ))
        }
    }
}
