use std::ops::Range;

use crate::call::{int, Call};
use crate::error::check;
use crate::handle::{raw_access, Handle, Host};
use crate::{sys, Cache, Result, Tensor, TensorMut};

/// The keys and values of one request, in every layer. Dropping it frees the pages that no other
/// sequence shares.
///
/// The common calls are here. [`batch`](Self::batch) leads to the rest.
#[derive(Debug)]
pub struct Sequence(pub(crate) Handle<sys::kvs_sequence>);
raw_access!(Sequence, kvs_sequence);

impl Cache {
    /// Makes an empty sequence, which holds no page.
    pub fn sequence(&self) -> Result<Sequence> {
        // SAFETY: the handle is live.
        unsafe {
            Sequence::create(&self.0.host, |made| sys::kvs_sequence_create(self.as_ptr(), made))
        }
    }
}

impl Sequence {
    pub(crate) unsafe fn create(
        host: &Host,
        make: impl FnOnce(*mut *mut sys::kvs_sequence) -> *mut sys::kvs_error,
    ) -> Result<Self> {
        Handle::create(host, sys::kvs_sequence_destroy, make).map(Self)
    }

    /// Makes a sequence with the same tokens. No page is copied until one of the two writes to it.
    pub fn fork(&self) -> Result<Self> {
        // SAFETY: forking counts as reading the sequence.
        unsafe { Self::create(&self.0.host, |made| sys::kvs_sequence_fork(self.as_ptr(), made)) }
    }

    /// The positions that a layer holds. They start at 0 unless a window has freed pages.
    pub fn extent(&self, layer: usize) -> Result<Range<usize>> {
        let (mut first, mut end) = (0, 0);
        // SAFETY: the handle is live.
        unsafe {
            check(sys::kvs_sequence_extent(self.as_ptr(), int(layer), &mut first, &mut end))
        }?;
        Ok(first as usize..end as usize)
    }

    /// The number of tokens appended to a layer and not truncated.
    pub fn length(&self, layer: usize) -> Result<usize> {
        Ok(self.extent(layer)?.end)
    }

    /// What dropping it would free: the pages that no other sequence or stored prefix holds.
    pub fn private_bytes(&self) -> Result<usize> {
        let mut bytes = 0;
        // SAFETY: the handle is live.
        unsafe { check(sys::kvs_sequence_private_bytes(self.as_ptr(), &mut bytes)) }?;
        Ok(bytes as usize)
    }

    /// Cuts every layer to at most `length` tokens, and gives up any reservation.
    pub fn truncate(&mut self, length: usize) -> Result<()> {
        // SAFETY: the sequence is exclusive.
        unsafe { check(sys::kvs_sequence_truncate(self.as_ptr(), int(length))) }
    }

    /// Keeps the first `keep` tokens, drops the next `drop`, and moves the rest down. Both are
    /// rounded up to whole pages. Returns the tokens dropped; see [`sys::kvs_sequence_shift`].
    pub fn shift(&mut self, keep: usize, drop: usize) -> Result<usize> {
        let mut dropped = 0;
        // SAFETY: the sequence is exclusive.
        unsafe {
            check(sys::kvs_sequence_shift(self.as_ptr(), int(keep), int(drop), &mut dropped))
        }?;
        Ok(dropped as usize)
    }

    /// Decodes the tokens from `first` on to `[tokens, kv_heads, dim]` floats.
    pub fn read(
        &self,
        layer: usize,
        first: usize,
        keys: Option<TensorMut<'_>>,
        values: Option<TensorMut<'_>>,
    ) -> Result<()> {
        let call = Call::new();
        let (keys, values) = (call.tensor(&keys), call.tensor(&values));
        let (layer, first) = (int(layer), int(first));
        // SAFETY: the views are exclusive, and the sequence is only read.
        unsafe {
            check(sys::kvs_sequence_read(self.as_ptr(), layer, first, keys, values, call.stream()?))
        }
    }

    /// [`Batch::reserve`](crate::Batch::reserve) for one sequence.
    pub fn reserve(&mut self, tokens: usize) -> Result<()> {
        self.batch().reserve(&[tokens])
    }

    /// [`Batch::append`](crate::Batch::append) for one sequence.
    pub fn append(
        &mut self,
        layer: usize,
        keys: Tensor<'_>,
        values: Option<Tensor<'_>>,
    ) -> Result<()> {
        self.batch().append(layer, keys, values)
    }
}
