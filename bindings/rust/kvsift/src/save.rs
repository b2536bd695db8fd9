use std::ffi::{c_char, c_void};
use std::path::Path;
use std::ptr;

use crate::call::{int, Call};
use crate::error::check;
use crate::graph::route;
use crate::progress::with_progress;
use crate::{sys, Code, Error, Index, Progress, Result, Sequence, Stream};

/// Options of the calls that save.
#[derive(Default)]
pub struct SaveOptions<'a> {
    /// Names the weights that made the keys.
    pub model: &'a str,
    /// Names any adapter.
    pub adapter: &'a str,
    /// The caller's own keys and values. Keys are unique, and do not begin with "kvsift.".
    pub metadata: &'a [(&'a str, &'a str)],
    /// Ids to keep with the pages.
    pub token_ids: &'a [i32],
    /// Leaves out a sequence's pages before this token, for a load onto that prefix.
    pub start: usize,
    /// Hears how far the call has come.
    pub progress: Option<Progress<'a>>,
    /// The stream to follow and wait for; by default, the device's default one.
    pub stream: Option<&'a Stream>,
}

type RawOptions = *const sys::kvs_save_options;
type Failure = *mut sys::kvs_error;
type ToPath<T> = unsafe extern "C" fn(*const T, *const c_char, RawOptions, *mut c_void) -> Failure;
type ToMemory<T> =
    unsafe extern "C" fn(*const T, *mut c_void, i64, RawOptions, *mut c_void, *mut i64) -> Failure;

impl SaveOptions<'_> {
    fn with_raw<R>(self, save: impl FnOnce(RawOptions, *mut c_void) -> Result<R>) -> Result<R> {
        let call = Call::new();
        let mut metadata = Vec::new();
        for &(key, value) in self.metadata {
            let (key, value) = (call.text("a key", key)?, call.text("a value", value)?);
            metadata.push(sys::kvs_metadata { key, value });
        }
        let raw = sys::kvs_save_options {
            model: call.text("model", self.model)?,
            adapter: call.text("adapter", self.adapter)?,
            metadata: metadata.as_ptr(),
            metadata_count: int(metadata.len()),
            token_ids: self.token_ids.as_ptr(),
            token_count: int(self.token_ids.len()),
            start: int(self.start),
            ..Default::default()
        };
        let stream = self.stream.map_or(ptr::null_mut(), route);
        with_progress(self.progress, |progress, progress_data| {
            save(&sys::kvs_save_options { progress, progress_data, ..raw }, stream)
        })
    }

    /// `object` must be live, and not changing.
    unsafe fn save<T>(self, object: *const T, save: ToPath<T>, path: &Path) -> Result<()> {
        let call = Call::new();
        let path = call.path(path)?;
        self.with_raw(|options, stream| check(save(object, path, options, stream)))
    }

    /// `object` must be live, and not changing.
    unsafe fn serialise<T>(self, object: *const T, save: ToMemory<T>) -> Result<Vec<u8>> {
        self.with_raw(|options, stream| {
            let mut size = 0;
            check(save(object, ptr::null_mut(), 0, options, stream, &mut size))?;
            let mut bytes = Vec::<u8>::new();
            bytes.try_reserve_exact(size as usize).map_err(|_| {
                Error::new(Code::ResourceExhausted, format!("cannot allocate {size} bytes"))
            })?;
            check(save(object, bytes.as_mut_ptr().cast(), size, options, stream, &mut size))?;
            bytes.set_len(size as usize);
            Ok(bytes)
        })
    }
}

impl Sequence {
    /// Saves the sequence, atomically and durably. See [`sys::kvs_sequence_save`].
    pub fn save(&self, path: impl AsRef<Path>, options: SaveOptions<'_>) -> Result<()> {
        // SAFETY: the sequence is borrowed.
        unsafe { options.save(self.as_ptr(), sys::kvs_sequence_save, path.as_ref()) }
    }

    /// The bytes that [`save`](Self::save) would write.
    pub fn to_bytes(&self, options: SaveOptions<'_>) -> Result<Vec<u8>> {
        // SAFETY: the sequence is borrowed.
        unsafe { options.serialise(self.as_ptr(), sys::kvs_sequence_save_to_memory) }
    }
}

impl Index<'_> {
    /// Saves an index that is not a view of a sequence's, atomically and durably.
    pub fn save(&self, path: impl AsRef<Path>, options: SaveOptions<'_>) -> Result<()> {
        // SAFETY: the index is borrowed.
        unsafe { options.save(self.as_ptr(), sys::kvs_index_save, path.as_ref()) }
    }

    /// The bytes that [`save`](Self::save) would write.
    pub fn to_bytes(&self, options: SaveOptions<'_>) -> Result<Vec<u8>> {
        // SAFETY: the index is borrowed.
        unsafe { options.serialise(self.as_ptr(), sys::kvs_index_save_to_memory) }
    }
}
