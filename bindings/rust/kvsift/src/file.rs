use std::collections::BTreeMap;
use std::ffi::c_void;
use std::marker::PhantomData;
use std::path::Path;
use std::ptr;

use crate::call::{int, read_text, Call};
use crate::error::check;
use crate::graph::route;
use crate::handle::{raw_access, Handle};
use crate::progress::with_progress;
use crate::{sys, Cache, CacheOptions, Context, Index, Progress, Result, Sequence, Stream};

/// What a file holds.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum FileKind {
    /// Every layer of a sequence.
    Sequence,
    /// An index over a set of keys, with any values.
    Index,
    /// A kind of a later release.
    Other(i32),
}

/// What [`File::info`] reports. The text may hold control characters.
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct FileInfo {
    /// What it holds.
    pub kind: FileKind,
    /// Of the format.
    pub version: u32,
    /// The whole file's.
    pub bytes: usize,
    /// How much of a cache's capacity its pages take.
    pub page_bytes: usize,
    /// The longest layer's length.
    pub tokens: usize,
    /// As saved.
    pub model: String,
    /// As saved.
    pub adapter: String,
    /// As saved.
    pub metadata: BTreeMap<String, String>,
    /// How many token ids were saved.
    pub token_count: usize,
    /// A JSON array of each layer's shape, formats and length.
    pub layers: String,
    /// The type of a sequence's unsealed pages; empty for an index.
    pub recent_format: String,
    /// Chose the rotation.
    pub seed: u64,
    /// A partial file's [`start`](crate::SaveOptions::start); 0 if it is whole.
    pub start: usize,
}

/// Options of the calls that load.
#[derive(Default)]
pub struct LoadOptions<'a> {
    /// Must equal the file's.
    pub model: &'a str,
    /// Must equal the file's.
    pub adapter: &'a str,
    /// The prefix that a partial file was saved after, whose pages the new sequence shares.
    pub onto: Option<&'a Sequence>,
    /// Hears how far the call has come.
    pub progress: Option<Progress<'a>>,
    /// The stream to follow and wait for; by default, the device's default one.
    pub stream: Option<&'a Stream>,
}

impl LoadOptions<'_> {
    fn with_raw<T>(
        self,
        load: impl FnOnce(&sys::kvs_load_options, *mut c_void) -> Result<T>,
    ) -> Result<T> {
        let call = Call::new();
        let model = call.text("model", self.model)?;
        let adapter = call.text("adapter", self.adapter)?;
        let stream = self.stream.map_or(ptr::null_mut(), route);
        let onto = self.onto.map_or(ptr::null_mut(), Sequence::as_ptr);
        with_progress(self.progress, |progress, progress_data| {
            let raw = sys::kvs_load_options { model, adapter, onto, ..Default::default() };
            load(&sys::kvs_load_options { progress, progress_data, ..raw }, stream)
        })
    }
}

/// A saved sequence or index, open for reading. One in memory borrows its bytes.
#[derive(Debug)]
pub struct File<'a>(Handle<sys::kvs_file>, PhantomData<&'a [u8]>);
raw_access!(File<'_>, kvs_file);

impl File<'static> {
    /// Opens a file, and checks its header and its size. It reads no page.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let call = Call::new();
        let path = call.path(path.as_ref())?;
        // SAFETY: the path outlives the call.
        unsafe {
            Handle::create(&None, sys::kvs_file_destroy, |made| sys::kvs_file_open(path, made))
        }
        .map(|handle| Self(handle, PhantomData))
    }
}

impl<'a> File<'a> {
    /// Opens a file that is in memory, without a copy. The bytes cannot change while it is in use:
    ///
    /// ```compile_fail,E0502
    /// fn misuse(bytes: &mut Vec<u8>) -> kvsift::Result<()> {
    ///     let file = kvsift::File::from_bytes(bytes)?;
    ///     bytes.clear();
    ///     file.verify(None)
    /// }
    /// ```
    pub fn from_bytes(bytes: &'a [u8]) -> Result<Self> {
        // SAFETY: the file borrows the bytes, and destroying it does not read them.
        unsafe {
            Handle::create(&None, sys::kvs_file_destroy, |made| {
                sys::kvs_file_open_memory(bytes.as_ptr().cast(), int(bytes.len()), made)
            })
        }
        .map(|handle| Self(handle, PhantomData))
    }

    /// Describes the file.
    pub fn info(&self) -> Result<FileInfo> {
        // SAFETY: the function fills the struct, whose pointers live as long as the file.
        unsafe {
            let raw = self.0.ask(sys::kvs_file_get_info)?;
            let metadata = (0..raw.metadata_count as usize).map(|item| *raw.metadata.add(item));
            Ok(FileInfo {
                kind: match raw.kind {
                    sys::KVS_FILE_SEQUENCE => FileKind::Sequence,
                    sys::KVS_FILE_INDEX => FileKind::Index,
                    other => FileKind::Other(other),
                },
                version: raw.version as u32,
                bytes: raw.bytes as usize,
                page_bytes: raw.page_bytes as usize,
                tokens: raw.tokens as usize,
                model: read_text(raw.model),
                adapter: read_text(raw.adapter),
                metadata: metadata
                    .map(|item| (read_text(item.key), read_text(item.value)))
                    .collect(),
                token_count: raw.token_count as usize,
                layers: read_text(raw.layers),
                recent_format: read_text(raw.recent_format),
                seed: raw.seed,
                start: raw.start as usize,
            })
        }
    }

    /// Reads the token ids that were saved.
    pub fn token_ids(&self) -> Result<Vec<i32>> {
        let mut ids = vec![0; self.info()?.token_count];
        // SAFETY: the vector has the capacity given.
        unsafe {
            check(sys::kvs_file_read_token_ids(self.as_ptr(), ids.as_mut_ptr(), int(ids.len())))
        }?;
        Ok(ids)
    }

    /// Checks every checksum and every page's contents, as loading does, in little memory.
    pub fn verify(&self, progress: Option<Progress<'_>>) -> Result<()> {
        // SAFETY: the function and its data outlive the call.
        with_progress(progress, |progress, data| unsafe {
            check(sys::kvs_file_verify(self.as_ptr(), progress, data))
        })
    }
}

/// Options of [`Sequence::move_to`].
#[derive(Clone, Copy, Debug, Default)]
pub struct MoveOptions<'a> {
    /// A sequence of the new cache, whose pages it shares where they equal its own.
    pub onto: Option<&'a Sequence>,
    /// The stream to follow and wait for on the sequence's device; by default, the default one.
    pub stream: Option<&'a Stream>,
    /// The same on the new cache's device.
    pub cache_stream: Option<&'a Stream>,
}

impl Sequence {
    /// Moves it to a cache that could load it, such as from a GPU's to the CPU's.
    pub fn move_to(&mut self, cache: &Cache, options: MoveOptions<'_>) -> Result<()> {
        let onto = options.onto.map_or(ptr::null_mut(), Sequence::as_ptr);
        let [from, to] =
            [options.stream, options.cache_stream].map(|each| each.map_or(ptr::null_mut(), route));
        // SAFETY: the sequence is exclusive, and `onto` is only read.
        unsafe { check(sys::kvs_sequence_move(self.as_ptr(), cache.as_ptr(), onto, from, to)) }?;
        self.0.host = cache.0.host.clone();
        Ok(())
    }
}

impl Cache {
    /// Makes an empty cache with the layers of the one that saved a sequence. Options that are left
    /// out take the file's values, and `max_tokens` its length.
    pub fn from_file(
        context: &Context,
        file: &File<'_>,
        options: CacheOptions<'_>,
    ) -> Result<Self> {
        let call = Call::new();
        let raw = options.raw(&call)?;
        // SAFETY: the arguments outlive the call, and the result does not need the file.
        unsafe {
            Handle::create(&context.0.host, sys::kvs_cache_destroy, |made| {
                sys::kvs_cache_create_for_file(context.as_ptr(), file.as_ptr(), &raw, made)
            })
        }
        .map(Self)
    }

    /// Makes a sequence from a file that was saved from a cache with the same layers and seed.
    pub fn load(&self, file: &File<'_>, options: LoadOptions<'_>) -> Result<Sequence> {
        // SAFETY: the arguments outlive the call, and the result does not need the file.
        options.with_raw(|options, stream| unsafe {
            Sequence::create(&self.0.host, |made| {
                sys::kvs_sequence_load(self.as_ptr(), file.as_ptr(), options, stream, made)
            })
        })
    }
}

impl Index<'static> {
    /// Makes an index with a file's codes, codebook and rotation.
    pub fn load(context: &Context, file: &File<'_>, options: LoadOptions<'_>) -> Result<Self> {
        // SAFETY: the arguments outlive the call, and the result does not need the file.
        options.with_raw(|options, stream| unsafe {
            Self::create(&context.0.host, |made| {
                sys::kvs_index_load(context.as_ptr(), file.as_ptr(), options, stream, made)
            })
        })
    }
}
