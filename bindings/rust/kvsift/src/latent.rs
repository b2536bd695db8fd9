use std::ptr;

use crate::call::{int, Call};
use crate::error::check;
use crate::{sys, Batch, Context, EntryPages, Layers, Result, Tensor, TensorMut};

/// Options of DeepSeek's latent sparse attention.
#[derive(Debug, Default)]
pub struct LatentOptions<'a> {
    /// `[rows, k]` integers: each row's entries, with -1 as padding. By default, all that it sees.
    pub indices: Option<Tensor<'a>>,
    /// `[heads]` f32 logits, each of which joins its head's denominator once.
    pub sinks: Option<Tensor<'a>>,
    /// Undoes the output's RoPE at the row's position; as in [`Transform`](crate::Transform).
    pub frequencies: Option<Tensor<'a>>,
    /// Receives `[rows, heads]` f32, the natural log of each denominator.
    pub lse: Option<TensorMut<'a>>,
    /// Multiplies each score; `1 / sqrt(dim)` by default.
    pub scale: f64,
}

impl LatentOptions<'_> {
    fn raw(&self, call: &Call) -> *const sys::kvs_latent_options {
        call.put(sys::kvs_latent_options {
            indices: call.tensor(&self.indices),
            sinks: call.tensor(&self.sinks),
            frequencies: call.tensor(&self.frequencies),
            lse: call.tensor(&self.lse),
            scale: self.scale,
            ..Default::default()
        })
    }
}

/// The layers of a cache that latent attention reads.
#[derive(Clone, Copy, Debug, Default)]
pub struct LatentLayers {
    /// An entry layer of ratio 1, with a latent for each token.
    pub window: Option<usize>,
    /// An entry layer without a window.
    pub entries: Option<usize>,
}

/// The caller's keys for [`Context::attention_latent`].
#[derive(Clone, Copy, Debug, Default)]
pub struct LatentKeys<'a> {
    /// One for each token, the rows' own included.
    pub latents: Option<EntryPages<'a>>,
    /// How many of them a row sees; by default all so far.
    pub window: usize,
    /// `[rows]` integers: each row's token. Latents and frequencies need it.
    pub positions: Option<Tensor<'a>>,
    /// The compressed entries.
    pub entries: Option<EntryPages<'a>>,
    /// `[rows]` integers: a row sees the entries below this. Not with indices.
    pub cutoff: Option<Tensor<'a>>,
}

impl Batch<'_> {
    /// Attends `[rows, heads, dim]` queries to a window of latents and to entries, and writes
    /// `[rows, heads, value_dim]` floats. Any `[rows, dim]` `latents` are appended to the window
    /// layer first. See [`sys::kvs_batch_attend_latent`].
    pub fn attend_latent(
        &mut self,
        layers: LatentLayers,
        queries: Tensor<'_>,
        latents: Option<Tensor<'_>>,
        options: LatentOptions<'_>,
        output: TensorMut<'_>,
    ) -> Result<()> {
        let call = Call::new();
        let batch = self.for_changing_if(latents.is_some(), &call)?;
        // SAFETY: the views are borrowed, and whatever is written is exclusive.
        unsafe {
            check(sys::kvs_batch_attend_latent(
                batch.sequences,
                batch.count,
                batch.offsets,
                layers.window.map_or(sys::KVS_NONE, int),
                layers.entries.map_or(sys::KVS_NONE, int),
                call.tensor(&queries),
                call.tensor(&latents),
                options.raw(&call),
                call.tensor(&output),
                call.stream()?,
            ))
        }
    }
}

impl Context {
    /// [`Batch::attend_latent`] over the caller's pages. Several requests need `offsets`:
    /// `[requests + 1]` integers.
    pub fn attention_latent(
        &self,
        queries: Tensor<'_>,
        offsets: Option<Tensor<'_>>,
        keys: &LatentKeys<'_>,
        options: LatentOptions<'_>,
        output: TensorMut<'_>,
    ) -> Result<()> {
        let call = Call::new();
        let keys = sys::kvs_latent_keys {
            latents: keys.latents.map_or(ptr::null(), |pages| pages.raw(&call)),
            window: int(keys.window),
            positions: call.tensor(&keys.positions),
            entries: keys.entries.map_or(ptr::null(), |pages| pages.raw(&call)),
            cutoff: call.tensor(&keys.cutoff),
            ..Default::default()
        };
        // SAFETY: the views are borrowed, and those written are exclusive.
        unsafe {
            check(sys::kvs_attention_latent(
                self.as_ptr(),
                call.tensor(&queries),
                call.tensor(&offsets),
                &keys,
                options.raw(&call),
                call.tensor(&output),
                call.stream()?,
            ))
        }
    }
}

impl Layers<'_> {
    /// [`Batch::attend_latent`] in a step, once both layers have the batch's tokens.
    pub fn attend_latent(
        &mut self,
        layers: LatentLayers,
        queries: Tensor<'_>,
        options: LatentOptions<'_>,
        output: TensorMut<'_>,
    ) -> Result<()> {
        let call = self.call()?;
        let keys = sys::kvs_latent_keys {
            latents: layers.window.map_or(ptr::null(), |layer| self.entries(layer, &call)),
            entries: layers.entries.map_or(ptr::null(), |layer| self.entries(layer, &call)),
            ..Default::default()
        };
        // SAFETY: the views are borrowed, and the step and the views written are exclusive.
        unsafe {
            check(sys::kvs_attention_latent(
                ptr::null_mut(),
                call.tensor(&queries),
                ptr::null(),
                &keys,
                options.raw(&call),
                call.tensor(&output),
                call.stream()?,
            ))
        }
    }
}
