use std::ptr;

use crate::call::{flag, int, read_text, Call};
use crate::{sys, Result, Rope};

/// Describes one layer; see [`sys::kvs_layer`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Layer<'a> {
    /// 1 to 1,024.
    pub kv_heads: usize,
    /// A multiple of 8, up to 1,024.
    pub key_dim: usize,
    /// Likewise; `key_dim` by default.
    pub value_dim: usize,
    /// The keys' format; "fib4" by default.
    pub keys: Option<&'a str>,
    /// The values' format; "fib4" by default.
    pub values: Option<&'a str>,
    /// If not 0, a query sees this many tokens, its own included, and older pages are freed.
    pub window: usize,
    /// Values are the first `value_dim` channels of the keys, as in MLA, and are not stored.
    pub values_in_keys: bool,
    /// An earlier layer to read, storing nothing. The shape, formats and window are then its.
    pub source_layer: Option<usize>,
    /// The FibQuant format of an index over the sealed keys, which sparse attention needs.
    pub index: Option<&'a str>,
    /// If not 0, an entry layer with one entry for this many tokens: 1, 4 or 128.
    pub ratio: usize,
    /// How the model has turned the keys, for [`Sequence::shift`](crate::Sequence::shift).
    pub rope: Option<Rope<'a>>,
    /// With a window, every query also sees this many first tokens, which are never freed.
    pub keep_first: usize,
}

impl Layer<'_> {
    /// A layer in the default formats.
    pub fn new(kv_heads: usize, key_dim: usize) -> Self {
        Self { kv_heads, key_dim, ..Self::default() }
    }

    pub(crate) fn raw(&self, call: &Call) -> Result<*const sys::kvs_layer> {
        Ok(call.put(sys::kvs_layer {
            kv_heads: int(self.kv_heads),
            key_dim: int(self.key_dim),
            value_dim: int(self.value_dim),
            keys: call.text("keys", self.keys)?,
            values: call.text("values", self.values)?,
            window: int(self.window),
            flags: flag(self.source_layer.is_some(), sys::KVS_LAYER_SHARED)
                | flag(self.values_in_keys, sys::KVS_LAYER_VALUES_IN_KEYS),
            source_layer: self.source_layer.map_or(0, int),
            index: call.text("index", self.index)?,
            ratio: int(self.ratio),
            rope: self.rope.map_or(ptr::null(), |rope| rope.raw(call)),
            keep_first: int(self.keep_first),
            ..Default::default()
        }))
    }
}

/// A layer with its defaults filled in. A shared layer reports its source.
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct LayerInfo {
    /// As described.
    pub kv_heads: usize,
    /// As described.
    pub key_dim: usize,
    /// As described, or its default.
    pub value_dim: usize,
    /// As described.
    pub window: usize,
    /// As described.
    pub ratio: usize,
    /// As described, or 0 without a window.
    pub keep_first: usize,
    /// One unsealed page, all heads.
    pub unsealed_page_bytes: usize,
    /// One sealed page, all heads; 0 if the layer never seals.
    pub sealed_page_bytes: usize,
    /// The kernels that attend to its keys and values.
    pub kernel: String,
    /// The index's format; empty if it has none.
    pub index: String,
}

impl LayerInfo {
    /// The object that filled `raw` must be alive.
    pub(crate) unsafe fn from_raw(raw: sys::kvs_layer_info) -> Self {
        Self {
            kv_heads: raw.kv_heads as usize,
            key_dim: raw.key_dim as usize,
            value_dim: raw.value_dim as usize,
            window: raw.window as usize,
            ratio: raw.ratio as usize,
            keep_first: raw.keep_first as usize,
            unsealed_page_bytes: raw.unsealed_page_bytes as usize,
            sealed_page_bytes: raw.sealed_page_bytes as usize,
            kernel: read_text(raw.kernel),
            index: read_text(raw.index),
        }
    }
}
