use crate::call::{int, int_or_default, Call};
use crate::error::check;
use crate::graph::keep_if_recording;
use crate::handle::{raw_access, Handle};
use crate::{sys, Context, Result, Tensor, TensorMut};

/// What a FibQuant record keeps as its scale.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[repr(i32)]
pub enum ScaleRule {
    /// The vector's length, as published.
    #[default]
    Norm = sys::KVS_SCALE_NORM,
    /// The scale at which dot products do not shrink. Pages use this.
    Unbiased = sys::KVS_SCALE_UNBIASED,
    /// The scale with the least error.
    LeastSquares = sys::KVS_SCALE_LEAST_SQUARES,
}

/// Options of [`Codec::new`]. Only FibQuant formats read them.
#[derive(Clone, Copy, Debug, Default)]
pub struct CodecOptions {
    /// Chooses the rotation.
    pub seed: u64,
    /// What a record keeps as its scale.
    pub scale_rule: ScaleRule,
    /// Try three gains and keep the best, as pages do for keys.
    pub search_gains: bool,
    /// Lloyd-Max restarts for "fib(k,N)".
    pub restarts: u16,
    /// Lloyd-Max iterations in each restart. `Some(0)` keeps the starting codebook.
    pub iterations: Option<u16>,
}

/// What [`Codec::info`] reports.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct CodecInfo {
    /// Values in a vector.
    pub dim: usize,
    /// Bytes in an encoded vector, its scale included.
    pub record_bytes: usize,
    /// k; 0 unless the format is FibQuant.
    pub block_size: usize,
    /// N; 0 unless the format is FibQuant.
    pub codewords: usize,
}

/// One format at one vector size.
#[derive(Debug)]
pub struct Codec(pub(crate) Handle<sys::kvs_codec>);
raw_access!(Codec, kvs_codec);

impl Codec {
    /// Makes a codec for a format such as "fib4", "fib(4,32)" or "fp8".
    pub fn new(context: &Context, format: &str, dim: usize, options: CodecOptions) -> Result<Self> {
        let call = Call::new();
        let format = call.text("format", format)?;
        let raw = sys::kvs_codec_options {
            seed: options.seed,
            scale_rule: options.scale_rule as i32,
            search_gains: options.search_gains.into(),
            restarts: options.restarts.into(),
            iterations: int_or_default(options.iterations.map(usize::from)) as i32,
            ..Default::default()
        };
        // SAFETY: the arguments outlive the call.
        unsafe {
            Handle::create(&context.0.host, sys::kvs_codec_destroy, |made| {
                sys::kvs_codec_create(context.as_ptr(), format, int(dim), &raw, made)
            })
        }
        .map(Self)
    }

    /// Describes the codec.
    pub fn info(&self) -> Result<CodecInfo> {
        // SAFETY: the function fills the struct.
        let raw = unsafe { self.0.ask(sys::kvs_codec_get_info) }?;
        Ok(CodecInfo {
            dim: raw.dim as usize,
            record_bytes: raw.record_bytes as usize,
            block_size: raw.block_size as usize,
            codewords: raw.codewords as usize,
        })
    }

    /// The `[codewords, block_size]` codebook of a FibQuant format.
    pub fn codebook(&self) -> Option<&[f32]> {
        let info = self.info().ok()?;
        // SAFETY: a codebook has this size, never changes, and lives as long as the codec.
        unsafe {
            let start = sys::kvs_codec_codebook(self.as_ptr());
            let length = info.codewords * info.block_size;
            (!start.is_null()).then(|| std::slice::from_raw_parts(start, length))
        }
    }

    /// Encodes `[count, dim]` floats as `[count, record_bytes]` bytes.
    pub fn encode(&self, vectors: Tensor<'_>, records: TensorMut<'_>) -> Result<()> {
        let call = Call::new();
        let (vectors, records) = (call.tensor(&vectors), call.tensor(&records));
        // SAFETY: the views are borrowed, and the one written is exclusive.
        unsafe { check(sys::kvs_codec_encode(self.lend(), vectors, records, call.stream()?)) }
    }

    /// Decodes `[count, record_bytes]` bytes to `[count, dim]` floats.
    pub fn decode(&self, records: Tensor<'_>, vectors: TensorMut<'_>) -> Result<()> {
        let call = Call::new();
        let (records, vectors) = (call.tensor(&records), call.tensor(&vectors));
        // SAFETY: the views are borrowed, and the one written is exclusive.
        unsafe { check(sys::kvs_codec_decode(self.lend(), records, vectors, call.stream()?)) }
    }

    /// Applies a FibQuant codec's rotation to `[count, dim]` floats.
    pub fn rotate(&self, vectors: Tensor<'_>, rotated: TensorMut<'_>) -> Result<()> {
        self.turn(vectors, false, rotated)
    }

    /// Undoes [`rotate`](Self::rotate).
    pub fn unrotate(&self, rotated: Tensor<'_>, vectors: TensorMut<'_>) -> Result<()> {
        self.turn(rotated, true, vectors)
    }

    /// For a call whose kernels read its tables.
    pub(crate) fn lend(&self) -> *const sys::kvs_codec {
        keep_if_recording(&self.0);
        self.as_ptr()
    }

    fn turn(&self, input: Tensor<'_>, inverse: bool, output: TensorMut<'_>) -> Result<()> {
        let call = Call::new();
        let (input, output) = (call.tensor(&input), call.tensor(&output));
        // SAFETY: the views are borrowed, and the one written is exclusive.
        unsafe {
            check(sys::kvs_codec_rotate(self.lend(), input, inverse.into(), output, call.stream()?))
        }
    }
}
