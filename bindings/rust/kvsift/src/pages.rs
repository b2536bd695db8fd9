use crate::call::{int, Call};
use crate::error::check;
use crate::graph::keep_if_recording;
use crate::handle::{raw_access, Handle};
use crate::{sys, Context, Error, Layer, LayerInfo, Result, Tensor, TensorMut};

/// In a page table, `SEALED_PAGE + i` stands for page i of the sealed pool.
pub const SEALED_PAGE: i32 = sys::KVS_SEALED_PAGE as i32;

/// Options of [`PageFormat::new`].
#[derive(Clone, Copy, Debug, Default)]
pub struct PageFormatOptions<'a> {
    /// The type of page means: "f16", the default, or "bf16".
    pub recent_format: Option<&'a str>,
    /// Chooses the rotation.
    pub seed: u64,
}

/// What [`PageFormat::seal_with`] writes. Each side alone, in either order, gives the bytes of both.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum SealSides {
    /// The whole page.
    #[default]
    Both,
    /// The keys, with their mean and index.
    Keys,
    /// The values.
    Values,
}

/// Options of [`PageFormat::seal_with`].
#[derive(Clone, Copy, Debug, Default)]
pub struct SealOptions<'a> {
    /// A side that is left out keeps its bytes, and its tensor is `None`.
    pub sides: SealSides,
    /// A mask for each page, with bit s set if slot s holds a token. Other slots may hold anything,
    /// and are stored as zeros. Attention must hide them.
    pub live_slots: Option<&'a [u64]>,
    /// The most CPU threads for this call.
    pub threads: usize,
}

/// How one layer's pages are sealed and indexed, for an engine that owns its pages.
#[derive(Debug)]
pub struct PageFormat(Handle<sys::kvs_page_format>);
raw_access!(PageFormat, kvs_page_format);

impl PageFormat {
    /// For a call whose kernels read its tables.
    pub(crate) fn lend(&self) -> *const sys::kvs_page_format {
        keep_if_recording(&self.0);
        self.as_ptr()
    }

    /// Makes the format of a layer that is compressed or has an index, and has no window. It has no
    /// divisors, so it refuses to seal keys with outlier channels.
    pub fn new(
        context: &Context,
        layer: Layer<'_>,
        options: PageFormatOptions<'_>,
    ) -> Result<Self> {
        Self::with_divisors(context, layer, options, &[])
    }

    /// The same with the result of [`fit_divisors`](Self::fit_divisors), which levels such keys.
    /// Pages must be read with the divisors that sealed them.
    pub fn with_divisors(
        context: &Context,
        layer: Layer<'_>,
        options: PageFormatOptions<'_>,
        divisors: &[f32],
    ) -> Result<Self> {
        let call = Call::new();
        let layer = layer.raw(&call)?;
        let raw = sys::kvs_page_format_options {
            recent_format: call.text("recent_format", options.recent_format)?,
            seed: options.seed,
            divisors: if divisors.is_empty() { std::ptr::null() } else { divisors.as_ptr() },
            divisor_count: int(divisors.len()),
            ..Default::default()
        };
        // SAFETY: the arguments outlive the call.
        unsafe {
            Handle::create(&context.0.host, sys::kvs_page_format_destroy, |made| {
                sys::kvs_page_format_create(context.as_ptr(), layer, &raw, made)
            })
        }
        .map(Self)
    }

    /// Describes the format. `sealed_page_bytes` is the size of a page.
    pub fn info(&self) -> Result<LayerInfo> {
        // SAFETY: the function fills the struct, and the handle is live.
        unsafe { Ok(LayerInfo::from_raw(self.0.ask(sys::kvs_page_format_get_info)?)) }
    }

    /// Fits `[kv_heads, key_dim]` divisors to `[tokens, kv_heads, key_dim]` floats: 64 tokens or
    /// more from the start of a typical sequence.
    pub fn fit_divisors(&self, keys: Tensor<'_>) -> Result<Vec<f32>> {
        let info = self.info()?;
        let mut divisors = vec![0.0; info.kv_heads * info.key_dim];
        let call = Call::new();
        // SAFETY: the vector has the length given.
        unsafe {
            check(sys::kvs_pages_fit_divisors(
                self.lend(),
                call.tensor(&keys),
                divisors.as_mut_ptr(),
                int(divisors.len()),
                call.stream()?,
            ))
        }?;
        Ok(divisors)
    }

    /// Seals page `sources[i]` of `[pages, 64, kv_heads, dim]` floats as page `targets[i]` of
    /// `sealed`, which is `[sealed_pages, sealed_page_bytes]` bytes aligned to 16. Tokens that were
    /// read from a target and are unchanged keep their codes.
    pub fn seal(
        &self,
        keys: Tensor<'_>,
        values: Option<Tensor<'_>>,
        sources: &[usize],
        targets: &[usize],
        sealed: TensorMut<'_>,
    ) -> Result<()> {
        self.seal_with(Some(keys), values, sources, targets, SealOptions::default(), sealed)
    }

    /// The same for one side of each page, for some of its slots, or on fewer threads.
    pub fn seal_with(
        &self,
        keys: Option<Tensor<'_>>,
        values: Option<Tensor<'_>>,
        sources: &[usize],
        targets: &[usize],
        options: SealOptions<'_>,
        sealed: TensorMut<'_>,
    ) -> Result<()> {
        if let Some(masks) = options.live_slots.filter(|masks| masks.len() != sources.len()) {
            let (found, count) = (masks.len(), sources.len());
            return Err(Error::invalid(format!(
                "live_slots has {found} elements; it must have {count}"
            )));
        }
        let raw = sys::kvs_seal_options {
            flags: match options.sides {
                SealSides::Both => 0,
                SealSides::Keys => sys::KVS_SEAL_KEYS_ONLY,
                SealSides::Values => sys::KVS_SEAL_VALUES_ONLY,
            },
            live_slots: options.live_slots.map_or(std::ptr::null(), <[u64]>::as_ptr),
            threads: int(options.threads),
            ..Default::default()
        };
        let call = Call::new();
        // SAFETY: the lists have the length given, and the view written is exclusive.
        unsafe {
            check(sys::kvs_pages_seal_with(
                self.lend(),
                call.tensor(&keys),
                call.tensor(&values),
                call.list(sources, |&page| int(page)),
                call.counts("targets", Some(targets), sources.len())?,
                int(sources.len()),
                &raw,
                call.tensor(&sealed),
                call.stream()?,
            ))
        }
    }

    /// Decodes pages of `sealed` to `[sources.len() * 64, kv_heads, dim]` floats.
    pub fn read(
        &self,
        sealed: Tensor<'_>,
        sources: &[usize],
        keys: Option<TensorMut<'_>>,
        values: Option<TensorMut<'_>>,
    ) -> Result<()> {
        let call = Call::new();
        // SAFETY: the list has the length given, and the views written are exclusive.
        unsafe {
            check(sys::kvs_pages_read(
                self.lend(),
                call.tensor(&sealed),
                call.list(sources, |&page| int(page)),
                int(sources.len()),
                call.tensor(&keys),
                call.tensor(&values),
                call.stream()?,
            ))
        }
    }
}
