use std::ptr;

use crate::call::{int, Call};
use crate::error::check;
use crate::{sys, Cache, Result, Sequence};

/// What stands behind a run of placeholder tokens, such as an image.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Content {
    /// The run's first position.
    pub first: usize,
    /// Its length, at least 1.
    pub count: usize,
    /// Such as SHA-256. Pad a shorter one with zeros.
    pub hash: [u8; sys::KVS_CONTENT_HASH_BYTES as usize],
}

/// What some keys and values were computed from. Prompts share pages only if `model`, `adapter` and
/// `salt` are each equal, and only as far as their ids and contents are.
#[derive(Clone, Copy, Debug, Default)]
pub struct Prompt<'a> {
    /// The tokens.
    pub token_ids: &'a [i32],
    /// Names the weights.
    pub model: &'a str,
    /// Names any adapter's weights.
    pub adapter: &'a str,
    /// Keeps tenants apart.
    pub salt: &'a str,
    /// Runs of placeholders, in order and not overlapping.
    pub contents: &'a [Content],
}

impl Prompt<'_> {
    fn raw(&self, call: &Call) -> Result<*const sys::kvs_prompt> {
        Ok(call.put(sys::kvs_prompt {
            token_ids: self.token_ids.as_ptr(),
            token_count: int(self.token_ids.len()),
            model: call.text("model", self.model)?,
            adapter: call.text("adapter", self.adapter)?,
            salt: call.text("salt", self.salt)?,
            contents: call.list(self.contents, |content| sys::kvs_content {
                first: int(content.first),
                count: int(content.count),
                hash: content.hash,
            }),
            content_count: int(self.contents.len()),
            ..Default::default()
        }))
    }
}

/// What [`Cache::prefix_usage`] reports. The last four count from the cache's making.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct PrefixUsage {
    /// Stored prefixes.
    pub prefixes: usize,
    /// In the pages that they hold, each counted once.
    pub bytes_stored: usize,
    /// In those that no sequence holds, which are as good as free.
    pub bytes_evictable: usize,
    /// Calls of [`Cache::find_prefix`].
    pub lookups: usize,
    /// The lengths of their prompts.
    pub tokens_asked: usize,
    /// The lengths of their hits.
    pub tokens_found: usize,
    /// Freed for want of room, or by [`Cache::evict_prefixes`].
    pub bytes_evicted: usize,
}

impl Sequence {
    /// Stores the sequence's first tokens for later requests, without a copy. Returns the length of
    /// the hit that `prompt` now gives. See [`sys::kvs_prefix_publish`].
    pub fn publish(&self, prompt: &Prompt<'_>) -> Result<usize> {
        let (call, mut length) = (Call::new(), 0);
        // SAFETY: the prompt outlives the call, and publishing counts as reading the sequence.
        unsafe { check(sys::kvs_prefix_publish(self.as_ptr(), prompt.raw(&call)?, &mut length)) }?;
        Ok(length as usize)
    }
}

impl Cache {
    /// Makes a sequence of the longest stored prefix of a prompt, and returns it with its length.
    /// Without a hit it is empty. See [`sys::kvs_prefix_find`].
    pub fn find_prefix(&self, prompt: &Prompt<'_>) -> Result<(Sequence, usize)> {
        let (call, mut length) = (Call::new(), 0);
        let prompt = prompt.raw(&call)?;
        // SAFETY: the prompt outlives the call.
        let sequence = unsafe {
            Sequence::create(&self.0.host, |made| {
                sys::kvs_prefix_find(self.as_ptr(), prompt, &mut length, made)
            })
        }?;
        Ok((sequence, length as usize))
    }

    /// The length that [`find_prefix`](Self::find_prefix) would give. It does not count as a use.
    pub fn prefix_length(&self, prompt: &Prompt<'_>) -> Result<usize> {
        let (call, mut length) = (Call::new(), 0);
        let prompt = prompt.raw(&call)?;
        // SAFETY: the prompt outlives the call.
        unsafe {
            check(sys::kvs_prefix_find(self.as_ptr(), prompt, &mut length, ptr::null_mut()))
        }?;
        Ok(length as usize)
    }

    /// Frees `bytes` of the least recently used pages that no sequence holds, or as many as there
    /// are. Returns how much it freed.
    pub fn evict_prefixes(&self, bytes: usize) -> Result<usize> {
        let mut freed = 0;
        // SAFETY: the handle is live.
        unsafe { check(sys::kvs_prefix_evict(self.as_ptr(), int(bytes), &mut freed)) }?;
        Ok(freed as usize)
    }

    /// Forgets every prefix, as after a change of weights. Sequences keep their pages.
    pub fn clear_prefixes(&self) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { check(sys::kvs_prefix_clear(self.as_ptr())) }
    }

    /// Reports what the prefix store holds and how it has served.
    pub fn prefix_usage(&self) -> Result<PrefixUsage> {
        // SAFETY: the function fills the struct.
        let raw = unsafe { self.0.ask(sys::kvs_prefix_get_usage) }?;
        Ok(PrefixUsage {
            prefixes: raw.prefixes as usize,
            bytes_stored: raw.bytes_stored as usize,
            bytes_evictable: raw.bytes_evictable as usize,
            lookups: raw.lookups as usize,
            tokens_asked: raw.tokens_asked as usize,
            tokens_found: raw.tokens_found as usize,
            bytes_evicted: raw.bytes_evicted as usize,
        })
    }
}
