/**
 * @file
 * @brief The rules and options that every attention call shares.
 *
 * Query head h reads KV head `h / (q_heads / kv_heads)`. A score is scaled, then capped, then
 * biased and masked. Keys have positions from 0, and queries align at the bottom right: of n
 * queries over t keys, query i has position `t - n + i`. A query sees a key only if every mask that
 * is set allows it. A row that sees no key gives output 0 and a log-sum-exp of minus infinity (or
 * its sink). Runs of 64 keys that a block of queries cannot see are skipped. A score beyond f32's
 * range gives NaN.
 *
 * Sums are f32 or exact integers, so they do not drift over long contexts. Against float64 over the
 * stored values, an output's relative error is at most 1e-5 for f32, 2e-3 for f16, and 1e-2 for
 * bf16 and fp8. For FibQuant on unit Gaussian inputs it is at most 1.5%, or a quarter of the
 * codec's own error if that is less. With heavy tails, offsets, outlier channels or sharp peaks it
 * is at most 2%, or half of the codec's own error if that is more. On a processor with a bf16 dot
 * product, prefill with bf16 queries and values rounds its weights to bf16.
 *
 * If several sequences' tables begin with the same 256 or more tokens, with the same slot masks and
 * position offsets, those pages are read once for all of them. Such prefixes may nest. This applies
 * to sequences with at most 16 query rows for each KV head, and not under a window, a chunk or
 * padding, nor with #KVS_ATTEND_DETERMINISTIC.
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
   * instruction set. They still depend on how a prompt is cut into chunks, and on a GPU on whether
   * rows are contiguous and aligned. Shared pages are then read by each sequence, not once for the
   * batch. */
  KVS_ATTEND_DETERMINISTIC = 4,
  /** Use the slow reference kernel: all scores, a softmax, then the product with the values. Not
   * for sparse or listed attention. */
  KVS_ATTEND_NAIVE = 8,
  /** Tree attention, for speculative decoding. A sequence's n queries and its last n keys belong to
   * draft tokens, and `mask` has columns for just those n keys. A parent comes before its children,
   * and a draft sees itself and its ancestors. For windows, chunks and ALiBi, a draft's position is
   * its parent's plus 1. Nothing is appended. */
  KVS_ATTEND_TREE = 16,
  /** Makes `chunk` add keys, not hide them, as in block-causal models: a query sees its whole
   * chunk, and also what the causal mask and `window` allow. Padding and hidden slots stay
   * hidden. */
  KVS_ATTEND_CHUNK_REVEALS = 32,
  /** Makes a bool `mask` add keys, not hide them: a query sees those that it marks, and also what
   * the causal mask, `window` and `chunk` allow. Padding and hidden slots stay hidden. Not with
   * #KVS_ATTEND_TREE. */
  KVS_ATTEND_MASK_REVEALS = 64,
  /** On an NVIDIA Hopper GPU, use FlashAttention-3 for the calls that it can serve; a plan's
   * `kernel` tells which. It runs only on request. The first such call on a device runs its
   * self-check, and waits for that. Other devices ignore it. */
  KVS_ATTEND_HOPPER = 128
};

/** What a prompt's keys and values are multiplied in. */
enum kvs_precision {
  /** Floats, or integers that lose little beside a sealed format's own error. */
  KVS_PRECISION_DEFAULT = 0,
  /**
   * On a CPU, round queries, keys, values and weights to 8-bit integers, which makes a long prompt
   * faster. Keys are first centred, and their outlier channels scaled down, as for sealing. On
   * Gaussian inputs the relative error is about 2%, and it grows with the spread of the scores.
   * What a cache stores is not rounded. A GPU ignores the option.
   *
   * These are not rounded:
   * - a sequence's first 64 keys, and each run of 64 within 32 positions of a block of up to 192
   *   queries, since they hold much of the weight;
   * - a sequence, or its last block, with under 96 query rows for each KV head (240 over fib6 and
   *   fib8 pages), since packing would cost more than it saves;
   * - sealed pages whose values are a slice of their keys, and heads whose `key_dim + value_dim`
   *   passes 1,706;
   * - a call that is naive, or reads a sample or a list of positions.
   *
   * Keys and values are packed once for all the queries, in up to 48 MiB of scratch. Any that do
   * not fit are packed again for each block of queries. Sealed pages with both sides in fib1 to
   * fib5 use the same kernel without this option, within FibQuant's bounds on the error.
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
   * broadcast. Among floats only minus infinity hides a key. The type's lowest number also gives a
   * weight of 0, but its key is read, and a row of nothing else does not count as empty.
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
  /** A read budget, or null. With one, the call samples as kvs_batch_attend_sparse() and
   * kvs_attention_sparse() do. A plan's run takes its read budget here. */
  const struct kvs_sparse_options* sparse;
} kvs_attend_options;

/** @} */

#endif /* KVSIFT_ATTEND_OPTIONS_H_ */
