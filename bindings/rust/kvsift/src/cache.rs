use crate::call::{int, int_or_default, Call};
use crate::error::check;
use crate::handle::{raw_access, Handle};
use crate::{sys, Context, Layer, LayerInfo, Result};

/// Tokens in a page.
pub const PAGE_TOKENS: usize = sys::KVS_PAGE_TOKENS as usize;

/// Options of [`Cache::new`]. Give `budget_bytes` or `max_tokens`.
#[derive(Clone, Copy, Debug, Default)]
pub struct CacheOptions<'a> {
    /// The most that pages may take. Memory is committed only as it is used.
    pub budget_bytes: usize,
    /// The capacity in tokens: this many in every layer, in all sequences together.
    pub max_tokens: usize,
    /// With `max_tokens`, how many sequences those tokens may be spread over; 16 by default.
    pub max_sequences: usize,
    /// The type of unsealed pages and page means: "f16", the default, or "bf16".
    pub recent_format: Option<&'a str>,
    /// A page is sealed once this many tokens follow it; 64 by default.
    pub recent_tokens: Option<usize>,
    /// Truncating by this many tokens loses nothing; 64 by default.
    pub max_rollback: Option<usize>,
    /// Chooses the rotation.
    pub seed: u64,
}

impl CacheOptions<'_> {
    pub(crate) fn raw(&self, call: &Call) -> Result<sys::kvs_cache_options> {
        Ok(sys::kvs_cache_options {
            budget_bytes: int(self.budget_bytes),
            max_tokens: int(self.max_tokens),
            max_sequences: int(self.max_sequences),
            recent_format: call.text("recent_format", self.recent_format)?,
            recent_tokens: int_or_default(self.recent_tokens),
            max_rollback: int_or_default(self.max_rollback),
            seed: self.seed,
            ..Default::default()
        })
    }
}

/// What [`Cache::usage`] reports. A page that sequences share counts once.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct CacheUsage {
    /// In pages that are held or reserved.
    pub bytes_used: usize,
    /// The capacity less `bytes_used`.
    pub bytes_free: usize,
    /// Held or reserved, over all layers.
    pub unsealed_pages: usize,
    /// Held or reserved, over all layers.
    pub sealed_pages: usize,
    /// Live sequences.
    pub sequences: usize,
}

/// A pool of pages. Different threads may use different sequences of one cache at once.
#[derive(Debug)]
pub struct Cache(pub(crate) Handle<sys::kvs_cache>);
raw_access!(Cache, kvs_cache);

impl Cache {
    /// Makes an empty cache of 1 to 4,096 layers.
    pub fn new(context: &Context, layers: &[Layer<'_>], options: CacheOptions<'_>) -> Result<Self> {
        let call = Call::new();
        let layers = layers.iter().map(|layer| layer.raw(&call)).collect::<Result<Vec<_>>>()?;
        let raw = options.raw(&call)?;
        // SAFETY: the arguments outlive the call.
        unsafe {
            Handle::create(&context.0.host, sys::kvs_cache_destroy, |made| {
                let count = int(layers.len());
                sys::kvs_cache_create(context.as_ptr(), layers.as_ptr(), count, &raw, made)
            })
        }
        .map(Self)
    }

    /// Reports how much of the capacity is in use.
    pub fn usage(&self) -> Result<CacheUsage> {
        // SAFETY: the function fills the struct.
        let raw = unsafe { self.0.ask(sys::kvs_cache_get_usage) }?;
        Ok(CacheUsage {
            bytes_used: raw.bytes_used as usize,
            bytes_free: raw.bytes_free as usize,
            unsealed_pages: raw.unsealed_pages as usize,
            sealed_pages: raw.sealed_pages as usize,
            sequences: raw.sequences as usize,
        })
    }

    /// Describes a layer.
    pub fn layer_info(&self, layer: usize) -> Result<LayerInfo> {
        let mut raw = sys::kvs_layer_info::default();
        // SAFETY: the handle is live.
        unsafe {
            check(sys::kvs_cache_get_layer_info(self.as_ptr(), int(layer), &mut raw))?;
            Ok(LayerInfo::from_raw(raw))
        }
    }
}
