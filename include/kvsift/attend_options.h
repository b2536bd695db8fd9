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
   * instruction set. Shared pages are then read by each sequence, not once for the batch. */
  KVS_ATTEND_DETERMINISTIC = 4,
  /** Use the slow reference kernel: all scores, a softmax, then the product with the values. Not
   * for sparse or listed attention. */
  KVS_ATTEND_NAIVE = 8,
  /** Tree attention, for speculative decoding. A sequence's n queries and its last n keys belong to
   * draft tokens, and `mask` has columns for just those n keys. A parent comes before its children,
   * and a draft sees itself and its ancestors. For windows, chunks and ALiBi, a draft's position is
   * its parent's plus 1. Nothing is appended. */
  KVS_ATTEND_TREE = 16,
  /** Makes `chunk` add keys, not hide them: a query sees its whole chunk, and also what the causal
   * mask and `window` allow. */
  KVS_ATTEND_CHUNK_REVEALS = 32,
  /** Makes a bool `mask` add keys, not hide them: a query sees those that it marks, and also what
   * the causal mask, `window` and `chunk` allow. Not with #KVS_ATTEND_TREE. */
  KVS_ATTEND_MASK_REVEALS = 64,
  /** On an NVIDIA Hopper GPU, use FlashAttention-3 for the calls that it can serve; a plan's
   * `kernel` tells which. It has not been verified on hardware, so it runs only on request. The
   * first such call on a device runs its self-check, and waits for that. Other devices ignore it.
   */
  KVS_ATTEND_HOPPER = 128
};

/** What a prompt's keys and values are multiplied in. */
enum kvs_precision {
  /** Floats, or integers that lose little beside a sealed format's own error. */
  KVS_PRECISION_DEFAULT = 0,
  /**
   * On a CPU, round queries, keys, values and weights to 8-bit integers, which makes a long prompt
   * about twice as fast. On Gaussian inputs the relative error is about 2%. What a cache stores is
   * not rounded.
   *
   * A sequence's first 64 keys stay as they are, and so do keys within 32 positions of the query.
   * So does a sequence whose queries times `q_heads / kv_heads` number under 96, and a call that
   * is naive, or reads a sample or a list of positions. A GPU ignores it.
   */
  KVS_PRECISION_INT8 = 1
};

/** Options of an attention call. `count` is the number of sequences in its batch. */
typedef struct kvs_attend_options {
  uint64_t struct_size; /**< `sizeof(kvs_attend_options)`. */
  uint64_t flags;       /**< #kvs_attend_flag bits. */
  float scale;          /**< Multiplies each score; `1 / sqrt(key_dim)` by default. */
  float softcap;        /**< If not 0, a score s becomes `softcap * tanh(s / softcap)`. */
  /** `[q_heads]` f32 attention sinks, or null: `exp(sink)` is added to its head's softmax
   * denominator. */
  const kvs_tensor* sinks;
  /** Output: the log-sum-exp (natural log) of each query head, as f32 in the queries' shape without
   * its last axis; or null. */
  const kvs_tensor* lse;
  /** On a cache, `count + 1` offsets of each sequence's rows in the new keys and values; or null if
   * they are the same as the queries' offsets. */
  const int64_t* kv_offsets;
  /** Split-K: splits each head's keys into this many parts, at most 256. By default, enough to keep
   * every thread busy. */
  int64_t splits;
  /** If not 0, the query at q sees only keys after `q - window`. This only masks old tokens. A
   * cache layer's own window applies as well, and frees them, so no mask can show them again. */
  int64_t window;
  /** If not 0, the query at q sees only keys k with `k / chunk == q / chunk`. */
  int64_t chunk;
  /** Padding: `[count, 2]` int32 or int64. A sequence's keys outside `[first, end)` are always
   * hidden; the others keep their positions. Or null. */
  const kvs_tensor* key_ranges;
  /**
   * Bool, in which true is visible; or floats, finite or minus infinity, that are added to the
   * scores; or null. It may have any strides. An axis of size 1, or a missing first one, is
   * broadcast.
   *
   * If it has four axes, or the queries have a batch axis, it is `[count, q_heads, queries, keys]`,
   * sized for the longest sequence. Otherwise it is `[q_heads, rows, keys]`, with a row for each
   * packed query. Column j is then row j of packed keys, or position j in any other layout.
   */
  const kvs_tensor* mask;
  /** ALiBi: `[q_heads]` f32, or null. `slope * |q - k|` is subtracted from each score. */
  const kvs_tensor* alibi_slopes;
  /** The most threads that this call may use. 0, or more than the context has, is all of them. A
   * GPU has no use for it. */
  int64_t threads;
  int64_t precision; /**< A #kvs_precision. */
  /** On a cache or in a step, `[rows, lists, width]` or null: the only cached positions that each
   * query attends to, under the rules of kvs_batch_attend_positions(). Not for a sparse call. */
  const kvs_tensor* positions;
  /** The same shape in f32, added to the scores of `positions`; or null. */
  const kvs_tensor* bias;
  /** A budget, or null. With one, the call samples, as kvs_batch_attend_sparse() and
   * kvs_attention_sparse() do. This is how a plan's run does. */
  const struct kvs_sparse_options* sparse;
} kvs_attend_options;

/** @} */

#endif /* KVSIFT_ATTEND_OPTIONS_H_ */
