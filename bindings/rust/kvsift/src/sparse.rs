use crate::call::{flag, int, Call};
use crate::{sys, TensorMut};

/// The draw starts afresh in each run of this many positions, and may take one token more in each.
pub const WALK_TOKENS: usize = sys::KVS_WALK_TOKENS as usize;

/// A sequence with more queries than this in one call is attended densely.
pub const MAX_SPARSE_QUERIES: usize = sys::KVS_MAX_SPARSE_QUERIES as usize;

/// A read budget given as a share is never less than this many tokens.
pub const LEAST_SHARE_TOKENS: usize = sys::KVS_LEAST_SHARE_TOKENS as usize;

/// How many sealed tokens each KV head reads.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Budget {
    /// A count.
    Tokens(usize),
    /// A share of each sequence's tokens: above 0 and at most 1.
    Share(f64),
}

impl Budget {
    /// A count and a share, one of which is 0.
    pub(crate) fn raw(self) -> (i64, f64) {
        match self {
            Self::Tokens(tokens) => (int(tokens), 0.0),
            Self::Share(share) => (0, share),
        }
    }
}

/// How sparse attention chooses tokens.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[repr(i32)]
pub enum SparseRule {
    /// Draw each token with a probability that follows its estimated weight, and correct for that.
    #[default]
    Sample = sys::KVS_RULE_SAMPLE,
    /// Keep the largest estimated weights, and drop the rest of the attention.
    TopK = sys::KVS_RULE_TOP_K,
}

/// The read budget of a sparse call, and what it is to report; see [`sys::kvs_sparse_options`].
#[derive(Debug)]
pub struct SparseOptions<'a> {
    /// How many sealed tokens each KV head reads for a query.
    pub budget: Budget,
    /// With the layer, the KV head and the sequence's length, this decides the draw.
    pub seed: u64,
    /// How tokens are chosen.
    pub rule: SparseRule,
    /// Do not go dense merely because that would be faster.
    pub always: bool,
    /// Receives `[count]` bools, true for each sequence that was attended densely.
    pub dense: Option<TensorMut<'a>>,
    /// Receives `[rows, q_heads]` i32, the tokens that each head read.
    pub tokens_read: Option<TensorMut<'a>>,
    /// Receives `[rows, q_heads]` f32, the share of each head's attention that rests on chance.
    pub sampled_share: Option<TensorMut<'a>>,
    /// Receives `[count, kv_heads, capacity]` i32, the drawn positions, padded with -1.
    pub positions: Option<TensorMut<'a>>,
    /// Receives f32 in the shape of `positions`, each drawn token's probability.
    pub probabilities: Option<TensorMut<'a>>,
}

impl SparseOptions<'_> {
    /// Samples within a budget, and reports nothing.
    pub fn new(budget: Budget) -> Self {
        Self {
            budget,
            seed: 0,
            rule: SparseRule::Sample,
            always: false,
            dense: None,
            tokens_read: None,
            sampled_share: None,
            positions: None,
            probabilities: None,
        }
    }

    pub(crate) fn raw(&self, call: &Call) -> *const sys::kvs_sparse_options {
        let (budget_tokens, budget_share) = self.budget.raw();
        call.put(sys::kvs_sparse_options {
            budget_tokens,
            budget_share,
            seed: self.seed,
            rule: self.rule as i64,
            flags: flag(self.always, sys::KVS_SPARSE_ALWAYS),
            dense: call.tensor(&self.dense),
            tokens_read: call.tensor(&self.tokens_read),
            sampled_share: call.tensor(&self.sampled_share),
            positions: call.tensor(&self.positions),
            probabilities: call.tensor(&self.probabilities),
            ..Default::default()
        })
    }
}
