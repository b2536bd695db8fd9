use std::path::Path;

use crate::call::{int, read_text, Call};
use crate::error::check;
use crate::handle::Handle;
use crate::{sys, Error, Result};

/// One layer of a [`Profile`].
#[derive(Clone, Debug, PartialEq)]
pub struct ProfileLayer {
    /// Heads of keys and values.
    pub kv_heads: usize,
    /// The size of a key.
    pub key_dim: usize,
    /// The size of a value.
    pub value_dim: usize,
    /// The keys' format.
    pub keys: String,
    /// The values' format.
    pub values: String,
    /// The fraction of the tokens that sparse attention reads; 0 for dense attention.
    pub budget_share: f64,
}

impl ProfileLayer {
    /// A dense layer in fib4, with keys and values of one size.
    pub fn new(kv_heads: usize, dim: usize) -> Self {
        let (keys, values) = ("fib4".into(), "fib4".into());
        Self { kv_heads, key_dim: dim, value_dim: dim, keys, values, budget_share: 0.0 }
    }

    fn raw(&self, call: &Call) -> Result<sys::kvs_profile_layer> {
        if self.kv_heads == 0 {
            return Err(Error::invalid("kv_heads is 0; a layer without a cache is None".into()));
        }
        Ok(sys::kvs_profile_layer {
            kv_heads: int(self.kv_heads),
            key_dim: int(self.key_dim),
            value_dim: int(self.value_dim),
            keys: call.text("keys", self.keys.as_str())?,
            values: call.text("values", self.values.as_str())?,
            budget_share: self.budget_share,
            ..Default::default()
        })
    }

    /// The profile that filled `raw` must be live.
    unsafe fn from_raw(raw: &sys::kvs_profile_layer) -> Option<Self> {
        (raw.kv_heads != 0).then(|| Self {
            kv_heads: raw.kv_heads as usize,
            key_dim: raw.key_dim as usize,
            value_dim: raw.value_dim as usize,
            keys: read_text(raw.keys),
            values: read_text(raw.values),
            budget_share: raw.budget_share,
        })
    }
}

/// Gives each layer of a model its formats. It is checked when it is saved or loaded.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Profile {
    /// Names the model, or is empty. It may hold control characters.
    pub model: String,
    /// One for each layer of the model; `None` for a layer that has no cache of its own.
    pub layers: Vec<Option<ProfileLayer>>,
}

impl Profile {
    /// Reads a profile's JSON file. An error names the file, the layer and the cause.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let call = Call::new();
        let path = call.path(path.as_ref())?;
        // SAFETY: the path outlives the call, and the text is copied while the handle is live.
        unsafe {
            let loaded = Handle::create(&None, sys::kvs_profile_destroy, |made| {
                sys::kvs_profile_load(path, made)
            })?;
            let layers = (0..sys::kvs_profile_layer_count(loaded.raw())).map(|index| {
                let mut raw = sys::kvs_profile_layer::default();
                check(sys::kvs_profile_get_layer(loaded.raw(), index, &mut raw))?;
                Ok(ProfileLayer::from_raw(&raw))
            });
            let layers = layers.collect::<Result<_>>()?;
            Ok(Self { model: read_text(sys::kvs_profile_model(loaded.raw())), layers })
        }
    }

    /// Writes the profile as JSON, and replaces any file at `path` atomically.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let call = Call::new();
        let layers = self.layers.iter().map(|layer| {
            let raw = layer.as_ref().map(|layer| layer.raw(&call)).transpose()?;
            Ok(call.put(raw.unwrap_or_default()))
        });
        let layers = layers.collect::<Result<Vec<_>>>()?;
        let (path, model) = (call.path(path.as_ref())?, call.text("model", self.model.as_str())?);
        // SAFETY: the arguments outlive the call.
        unsafe { check(sys::kvs_profile_save(path, layers.as_ptr(), int(layers.len()), model)) }
    }
}
