/**
 * @file
 * @brief The rules and options that every attention call shares.
 *
 * Query head h reads KV head `h / (q_heads / kv_heads)`. A score is scaled, then capped, then
 * biased and masked. Keys have positions from 0, and queries align at the bottom right: of n
 * queries over t keys, query i has position `t - n + i`. A query sees a key only if every mask that
 * is set allows it. A row that sees no key gives output 0 and a log-sum-exp of minus infinity (or
 * its sink). Runs of 64 keys that a block of queries cannot see are skipped.
 */
#ifndef KVSIFT_ATTEND_OPTIONS_H_
#define KVSIFT_ATTEND_OPTIONS_H_

#include "kvsift/tensor.h"

/** @addtogroup attend_options
 * @{ */

/** Bits of kvs_attend_options::flags. */
enum kvs_attend_flag {
  KVS_ATTEND_NO_APPEND = 1,  /**< On a cache, attend to the new keys, but do not keep them. */
  KVS_ATTEND_NOT_CAUSAL = 2, /**< A query sees later keys too. */
  /** A sequence gets the same bits whatever the thread count and the rest of the batch, on one
   * instruction set. Pages that sequences share are then read once for each. */
  KVS_ATTEND_DETERMINISTIC = 4,
  /** Use the slow reference kernel: all scores, a softmax, then the product with the values. Not
   * for sparse or listed attention. */
  KVS_ATTEND_NAIVE = 8,
  /** A sequence's n queries are drafts, its last n keys are theirs, and `mask` has a column for
   * just those keys. A parent comes before its children, and a draft sees itself and its ancestors.
   * For windows, chunks and ALiBi, a draft's position follows its parent's. Nothing is appended. */
  KVS_ATTEND_TREE = 16,
  /** A query sees its whole chunk as well as what the causal mask and `window` allow. */
  KVS_ATTEND_CHUNK_REVEALS = 32,
  /** A query sees what a bool `mask` marks as well as what the causal mask, `window` and `chunk`
   * allow. Not with #KVS_ATTEND_TREE. */
  KVS_ATTEND_MASK_REVEALS = 64,
  /** On an NVIDIA Hopper GPU, use FlashAttention-3 for the calls that it can serve; a plan's
   * `kernel` tells which. It has not been verified on hardware, so it runs only on request. The
   * first such call on a device runs its self-check, and waits for that. Other devices ignore it.
   */
  KVS_ATTEND_HOPPER = 128
};

/** Options of an attention call. `count` is the number of sequences in its batch. */
typedef struct kvs_attend_options {
  uint64_t struct_size; /**< `sizeof(kvs_attend_options)`. */
  uint64_t flags;       /**< #kvs_attend_flag bits. */
  float scale;          /**< Multiplies each score; `1 / sqrt(key_dim)` by default. */
  float softcap;        /**< If not 0, a score s becomes `softcap * tanh(s / softcap)`. */
  /** `[q_heads]` f32 logits, each of which joins its head's denominator once; or null. */
  const kvs_tensor* sinks;
  /** Output: f32 in the queries' shape less its last axis, the natural log of each denominator; or
   * null. */
  const kvs_tensor* lse;
  /** On a cache, each sequence's rows of the new keys and values, if they differ from the
   * queries'. */
  const int64_t* kv_offsets;
  /** Splits each head's keys into this many parts, at most 256. By default, enough to keep every
   * thread busy. */
  int64_t splits;
  /** If not 0, the query at q sees only keys after `q - window`. A cache layer's own window applies
   * as well, and nothing reveals what that hides. */
  int64_t window;
  /** If not 0, the query at q sees only keys k with `k / chunk == q / chunk`. */
  int64_t chunk;
  /** Padding: `[count, 2]` int32 or int64. A sequence's keys outside `[first, end)` are always
   * hidden, and no position moves. Or null. */
  const kvs_tensor* key_ranges;
  /**
   * Bool, in which true is visible; or floats, finite or minus infinity, that are added to the
   * scores; or null. It may have any strides. An axis of size 1, or a missing first one, is
   * broadcast.
   *
   * With four axes, or with queries that have a batch axis, it is `[count, q_heads, queries, keys]`
   * for the most queries and keys in a sequence. Otherwise it is `[q_heads, rows, keys]`: it has
   * the rows of the packed queries, and its columns are positions or, for packed keys, their rows.
   */
  const kvs_tensor* mask;
  /** ALiBi: `[q_heads]` f32, or null. `slope * |q - k|` is subtracted from each score. */
  const kvs_tensor* alibi_slopes;
} kvs_attend_options;

/** @} */

#endif /* KVSIFT_ATTEND_OPTIONS_H_ */
