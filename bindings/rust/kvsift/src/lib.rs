//! Attention over paged, compressed KV caches.
//!
//! Make a [`Context`], then a [`Cache`], then a [`Sequence`] for each request, and call
//! [`Sequence::attend`] or [`Batch::attend`] for each layer of each step. Engines that own their
//! pages call [`Context::attention`] or run a [`Plan`].
//!
//! - A [`Tensor`] borrows a slice, and is checked against it. Calls write to a [`TensorMut`].
//! - On a GPU, tensors are views of a [`Buffer`], and a call goes to their [`Stream`].
//! - "Floats" means `f32`, [`F16`] or [`Bf16`], and "integers" means `i32` or `i64`.
//! - In options, zero and `None` mean the default.
//! - Every handle is `Send` and `Sync`, and keeps working when its parents are dropped. Changing a
//!   sequence takes `&mut`.
//! - A call that fails changes no cache.
//! - A call whose tensors are on different streams is refused; see [`Buffer::move_to`].
//! - Strides cannot be negative. For those, give a handle's `as_ptr()` to [`sys`].
//!
//! | For | Use |
//! |---|---|
//! | Sparse attention | [`Batch::attend_sparse`] |
//! | Your own tensors or pages | [`Context::attention`], [`Keys`], [`PageFormat`] |
//! | No allocation, or your own threads | [`Plan::run`], [`Plan::begin`], [`ParallelFor`] |
//! | A GPU's graphs | [`Step`], [`Graph`] |
//! | Saving and loading | [`Sequence::save`], [`Cache::load`], [`Profile`] |
//! | Shared prefixes | [`Sequence::publish`], [`Cache::find_prefix`] |
//! | Search and encoding | [`Index`], [`Codec`] |
//! | DeepSeek's layers | [`Batch::compress`], [`Batch::indexer_top_k`], [`Batch::attend_latent`] |
//! | Small operations | [`Context::merge_states`], [`Context::top_k`], [`Context::lora`] |
//!
//! The C function that a method names has the full rules, in the documentation of [`sys`].
#![warn(missing_docs, clippy::undocumented_unsafe_blocks)]

mod attend_options;
mod attention;
mod batch;
mod buffer;
mod cache;
mod call;
mod codec;
mod context;
mod device;
mod element;
mod entries;
mod error;
mod file;
mod graph;
mod handle;
mod index;
mod indexer;
mod keys;
mod latent;
mod layer;
mod linear;
mod merge;
mod pages;
mod parallel_for;
mod plan;
mod prefix;
mod profile;
mod progress;
mod save;
mod sequence;
mod sparse;
mod step;
mod stream;
mod tensor;
mod top_k;

pub use kvsift_sys as sys;

pub use attend_options::{AttendOptions, Precision};
pub use attention::AttendRows;
pub use batch::Batch;
pub use buffer::Buffer;
pub use cache::{Cache, CacheOptions, CacheUsage, PAGE_TOKENS};
pub use codec::{Codec, CodecInfo, CodecOptions, ScaleRule};
pub use context::{instruction_sets, version, Context, ContextOptions};
pub use device::{host_memory, Device, DeviceInfo, DeviceType, Kernels, Memory, Support};
pub use element::{Bf16, DType, Element, Fp8, F16};
pub use entries::{CompressorRows, EntryPages, OpenWindows, Transform};
pub use error::{Code, Error, Result};
pub use file::{File, FileInfo, FileKind, LoadOptions, MoveOptions};
pub use graph::Graph;
pub use index::{Index, IndexInfo, IndexOptions, Query, Scoring};
pub use indexer::IndexerRows;
pub use keys::{Keys, QueryRows, Rope};
pub use latent::{LatentKeys, LatentLayers, LatentOptions};
pub use layer::{Layer, LayerInfo};
pub use linear::{Adapter, MAX_RANK, NO_ADAPTER};
pub use pages::{PageFormat, PageFormatOptions, SealOptions, SealSides, SEALED_PAGE};
pub use parallel_for::ParallelFor;
pub use plan::{Plan, PlanInfo, PlanShape, Run};
pub use prefix::{Content, PrefixUsage, Prompt};
pub use profile::{Profile, ProfileLayer};
pub use progress::Progress;
pub use save::SaveOptions;
pub use sequence::Sequence;
pub use sparse::{
    Budget, SparseOptions, SparseRule, LEAST_SHARE_TOKENS, MAX_SPARSE_QUERIES, WALK_TOKENS,
};
pub use step::{Layers, Step, StepOptions};
pub use stream::Stream;
pub use tensor::{Tensor, TensorMut};
