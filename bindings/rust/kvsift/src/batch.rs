use std::marker::PhantomData;
use std::ptr;

use crate::call::{flag, int, Call};
use crate::error::check;
use crate::{sys, Code, Error, Result, Sequence, Tensor};

type RawSequence = *mut sys::kvs_sequence;

#[derive(Debug)]
enum Members {
    One([RawSequence; 1]),
    Many(Vec<RawSequence>),
}

/// Sequences of one cache that take a step together. Make one for a step, and use it for every
/// layer. A call changes all of its sequences or none.
#[derive(Debug)]
pub struct Batch<'a> {
    members: Members,
    offsets: Option<&'a [usize]>,
    is_exclusive: bool,
    borrowed: PhantomData<&'a mut Sequence>,
}

// SAFETY: it stands for references to sequences, which are `Send` and `Sync`.
unsafe impl Send for Batch<'_> {}
// SAFETY: likewise, and whatever may change a sequence takes `&mut self`.
unsafe impl Sync for Batch<'_> {}

/// The arguments with which every `kvs_batch_` call begins.
pub(crate) struct RawBatch {
    pub sequences: *const RawSequence,
    pub count: i64,
    pub offsets: *const i64,
}

impl Sequence {
    /// A batch of this sequence alone. It allocates nothing.
    #[inline]
    pub fn batch(&mut self) -> Batch<'_> {
        Batch::of(Members::One([self.as_ptr()]), true)
    }

    /// Likewise, for calls that append nothing.
    #[inline]
    pub fn shared_batch(&self) -> Batch<'_> {
        Batch::of(Members::One([self.as_ptr()]), false)
    }
}

impl<'a> Batch<'a> {
    #[inline]
    fn of(members: Members, is_exclusive: bool) -> Self {
        Self { members, offsets: None, is_exclusive, borrowed: PhantomData }
    }

    /// A batch that may change its sequences.
    pub fn new(sequences: impl IntoIterator<Item = &'a mut Sequence>) -> Self {
        Self::of(Members::Many(sequences.into_iter().map(|each| each.as_ptr()).collect()), true)
    }

    /// A batch that only reads, so a sequence may be in it twice, or in several at once. A call
    /// that would change one fails with [`Code::FailedPrecondition`].
    pub fn shared(sequences: impl IntoIterator<Item = &'a Sequence>) -> Self {
        Self::of(Members::Many(sequences.into_iter().map(Sequence::as_ptr).collect()), false)
    }

    /// Gives rows `offsets[i]..offsets[i + 1]` of each tensor to sequence i. A batch of more than
    /// one sequence needs this for any call with tensors.
    #[must_use]
    pub fn with_offsets(self, offsets: &'a [usize]) -> Self {
        Self { offsets: Some(offsets), ..self }
    }

    /// Splits off one sequence, such as the one that an [`Error::sequence`] names, so that the
    /// others can go on without it. They need new offsets.
    ///
    /// # Panics
    ///
    /// If `index` is not below [`len`](Self::len).
    pub fn remove(&mut self, index: usize) -> Self {
        let mut others = self.members().to_vec();
        let removed = others.remove(index);
        (self.members, self.offsets) = (Members::Many(others), None);
        Self::of(Members::One([removed]), self.is_exclusive)
    }

    #[inline]
    fn members(&self) -> &[RawSequence] {
        match &self.members {
            Members::One(one) => one,
            Members::Many(many) => many,
        }
    }

    /// The number of sequences.
    #[inline]
    pub fn len(&self) -> usize {
        self.members().len()
    }

    /// Whether it has no sequence.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub(crate) fn for_reading(&self, call: &Call) -> Result<RawBatch> {
        let offsets = call.counts("offsets", self.offsets, self.len() + 1)?;
        Ok(RawBatch { sequences: self.members().as_ptr(), count: int(self.len()), offsets })
    }

    #[inline]
    pub(crate) fn for_changing_if(&mut self, changes: bool, call: &Call) -> Result<RawBatch> {
        if changes && !self.is_exclusive {
            let message = "the batch is shared, but the call would change its sequences";
            return Err(Error::new(Code::FailedPrecondition, message));
        }
        self.for_reading(call)
    }

    /// How many bytes [`reserve`](Self::reserve) would take, which may be more than are free.
    pub fn reserve_cost(&self, tokens: &[usize]) -> Result<usize> {
        let call = Call::new();
        let batch = self.for_reading(&call)?;
        let tokens = call.counts("tokens", Some(tokens), self.len())?;
        let mut bytes = 0;
        // SAFETY: there is a count for each sequence, and they are only read.
        unsafe {
            check(sys::kvs_batch_reserve_cost(batch.sequences, batch.count, tokens, &mut bytes))
        }?;
        Ok(bytes as usize)
    }

    /// Sets aside pages in every layer for `tokens[i]` more tokens of sequence i, so that appending
    /// them cannot exceed the cache's capacity.
    pub fn reserve(&mut self, tokens: &[usize]) -> Result<()> {
        let call = Call::new();
        let batch = self.for_changing_if(true, &call)?;
        let tokens = call.counts("tokens", Some(tokens), self.len())?;
        // SAFETY: there is a count for each sequence, and they are exclusive.
        unsafe { check(sys::kvs_batch_reserve(batch.sequences, batch.count, tokens)) }
    }

    /// How many bytes [`begin`](Self::begin) would take, which may be more than are free.
    pub fn begin_cost(&self, tokens: &[usize]) -> Result<usize> {
        let call = Call::new();
        let batch = self.for_reading(&call)?;
        let tokens = call.counts("tokens", Some(tokens), self.len())?;
        let (flags, mut bytes) = (flag(true, sys::KVS_BATCH_COST_ONLY), 0);
        // SAFETY: there is a count for each sequence, and they are only read.
        unsafe {
            check(sys::kvs_batch_begin(batch.sequences, batch.count, tokens, flags, &mut bytes))
        }?;
        Ok(bytes as usize)
    }

    /// [`reserve`](Self::reserve), but undoable until [`finish`](Self::finish) or
    /// [`undo`](Self::undo). See [`sys::kvs_batch_begin`].
    pub fn begin(&mut self, tokens: &[usize]) -> Result<()> {
        let call = Call::new();
        let batch = self.for_changing_if(true, &call)?;
        let tokens = call.counts("tokens", Some(tokens), self.len())?;
        // SAFETY: there is a count for each sequence, and they are exclusive.
        unsafe {
            check(sys::kvs_batch_begin(batch.sequences, batch.count, tokens, 0, ptr::null_mut()))
        }
    }

    /// Keeps what the sequences were given since [`begin`](Self::begin).
    pub fn finish(&mut self) -> Result<()> {
        let call = Call::new();
        let batch = self.for_changing_if(true, &call)?;
        // SAFETY: the sequences are exclusive.
        unsafe { check(sys::kvs_batch_finish(batch.sequences, batch.count)) }
    }

    /// Returns the sequences to exactly where [`begin`](Self::begin) found them.
    pub fn undo(&mut self) -> Result<()> {
        let call = Call::new();
        let batch = self.for_changing_if(true, &call)?;
        // SAFETY: the sequences are exclusive.
        unsafe { check(sys::kvs_batch_undo(batch.sequences, batch.count)) }
    }

    /// Appends `[rows, kv_heads, dim]` floats to a layer, and seals the pages that are due. A layer
    /// whose values are in its keys takes no `values`.
    pub fn append(
        &mut self,
        layer: usize,
        keys: Tensor<'_>,
        values: Option<Tensor<'_>>,
    ) -> Result<()> {
        let call = Call::new();
        let batch = self.for_changing_if(true, &call)?;
        // SAFETY: the views are borrowed, and the sequences are exclusive.
        unsafe {
            check(sys::kvs_batch_append(
                batch.sequences,
                batch.count,
                batch.offsets,
                int(layer),
                call.tensor(&keys),
                call.tensor(&values),
                call.stream()?,
            ))
        }
    }
}
