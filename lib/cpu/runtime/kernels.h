// The vectorised functions of one instruction set. Each kernels/ folder is compiled for every set.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "cpu/attention/buffers.h"
#include "cpu/attention/prefill_buffers.h"
#include "cpu/deepseek/entry_buffers.h"

namespace kvs::cpu {

// Kernels may overwrite the padding up to a width of a multiple of 4 and a count of a multiple
// of 16.
struct FloatRows {
  float* data;
  int64_t stride;
  int count;

  float* Row(int64_t row) const { return data + row * stride; }
};

// Where encoded rows and their bf16 scales go. Strides are in bytes.
struct CodeRows {
  uint8_t* codes;
  int64_t code_stride;
  uint8_t* scales;
  int64_t scale_stride;
};

// Floats of scratch that `rotate` needs; `encode` needs twice as many.
constexpr int64_t RotateScratchFloats(int64_t dim) { return 2 * RoundUp(dim, 4) * kMaxLanes; }

// The score of row r and position p goes to rows[r][p - origin].
struct ScoreOutput {
  float* const* rows;
  int64_t origin;
  float* mean_scores = nullptr;  // If set, gets [pages from origin, rows] products with the means.
};

// One head's blocks in consecutive sealed pages, whose index IsScannedByNibbles.
struct IndexBlocks {
  static constexpr int64_t kAhead = 4;

  const uint8_t* const* blocks;  // [pages + kAhead]; those beyond the pages are only prefetched.
  int64_t pages;
  const Codec& codec;
  SideLayout layout;
  Type mean_type;
};

inline bool IsScannedByNibbles(const Codec& index) {
  return IsScannedByTables(index) && index.format.code_bits() == 4;
}

// A row's estimated weights over a span of tokens, relative to 2^max.
struct SpanWeight {
  float max;
  float sum;
};

// What a scan of nibbles writes, for up to four rows.
struct NibbleOutput {
  uint8_t* scratch;      // ScoreBuffers::staged.
  float* const* scores;  // [rows][tokens]
  float* mean_scores;    // [pages, mean_stride]: the products with the means.
  int64_t mean_stride;
  uint32_t* packed = nullptr;  // If set, it writes what `weigh_span` would, in place of scores.
  SpanWeight* weights = nullptr;
};

// Tokens whose weight makes them certain to be drawn, and the summed weight of the others.
struct Tally {
  int64_t certain;
  double uncertain_weight;
};

// No token's weight is 0, however far below the others it is estimated.
inline constexpr float kLeastWeight = 0x1p-80F;

// A probability of 1, in the fixed point that a draw adds up.
inline constexpr uint32_t kCertain = 1U << 24;

// Some rows and columns of a matrix of floats.
struct MatrixPanel {
  Type type;
  const uint8_t* data;
  int64_t stride;  // In bytes, between rows; or if it is transposed, between columns.
  int64_t rows;
  int64_t columns;
  bool transposed;
};

// How many times as fast as AVX2 an instruction set is, on a core that is otherwise alike.
struct RelativeSpeeds {
  double lanes = 1;         // At floats, and at scanning and drawing.
  double integer_dots = 1;  // At attention over FibQuant.
};

using AttendKernel = void (*)(TileSource& source, const LogitRule& logits,
                              const AttendBuffers& buffers);

struct Kernels {
  RelativeSpeeds speeds{};

  // `type` is a float type or fp8. Narrowing rounds as StoreFloat does.
  void (*widen)(Type type, const uint8_t* from, int64_t count, float* to);
  void (*narrow)(Type type, const float* from, int64_t count, uint8_t* to);
  // Whether no magnitude is above `limit`, or NaN.
  bool (*within)(Type type, const uint8_t* values, int64_t count, float limit);

  void (*rotate)(const Rotation& rotation, bool inverse, FloatRows rows, float* scratch);
  // FibQuant.
  void (*encode)(const CpuCodec& codec, EncodeRule rule, FloatRows rows, CodeRows out,
                 float* scratch);

  // Writes a row of queries.plain.
  void (*load_query)(Type type, const uint8_t* query, float scale, const QuerySet& queries,
                     int64_t row);
  // Fills queries.coded with the rotated rows; then turns those into what `codec` is scored with.
  void (*rotate_queries)(const CpuCodec& codec, const QuerySet& queries, float* temporary);
  void (*code_queries)(const CpuCodec& codec, bool tables, const QuerySet& queries,
                       float* temporary);

  // The queries in `buffers` have been scaled already.
  AttendKernel attend;
  AttendKernel attend_fused;  // For what SelectKernel allows, and tiles without a bias.
  // The same for many rows of one request, with every tile packed in bytes. It never resumes, and
  // leaves the queries unturned.
  void (*attend_in_bytes)(TileSource& source, const LogitRule& logits, const AttendBuffers& buffers,
                          const PrefillBuffers& prefill);
  // Applies all of the rule but its scale, over whole vectors.
  void (*adjust_logits)(const LogitRule& rule, float* scores, int64_t count);
  // `queries` are coded.
  void (*score)(TileSource& source, const QuerySet& queries, const ScoreBuffers& buffers,
                const ScoreOutput& output);
  // The same scores, or their weights, over whole pages. Weighing is in 16 bits, so it gives up and
  // returns false where scores may lie thousands apart.
  bool (*scan_nibbles)(const IndexBlocks& index, const QuerySet& queries,
                       const NibbleOutput& output);

  // The steps of a draw; see sampling.cc. Counts of tokens are multiples of 64. `weigh_span` packs
  // up to four rows into one word a token. `sum_weights` reads such arrays `stride` apart, with
  // four factors for each, and may write over the first.
  void (*weigh_span)(std::span<float* const> rows, int64_t count, uint32_t* packed,
                     SpanWeight* weights);
  void (*sum_weights)(const uint32_t* packed, int64_t stride, std::span<const float> factors,
                      int64_t count, float* weights);
  Tally (*tally)(const float* weights, int64_t count, float certain_from);
  // `weights` is [factors, stride]. Its first row gets each token's largest factor * weight.
  void (*join_queries)(float* weights, int64_t stride, std::span<const float> factors,
                       int64_t count);
  // Takes each token with the chance min(1, factor * weight), as backend/pivotal.h describes.
  // `count` is at most kWalkTokens. Returns how many; each bias is -log2 of the chance. Both lists
  // need kMaxLanes spare.
  int64_t (*walk)(const float* weights, int64_t count, float factor, uint64_t seed, int32_t* taken,
                  float* biases);

  // maxima[i] = max(maxima[i], scores[i]), passing over NaN.
  void (*fold_maxima)(const float* scores, int64_t count, float* maxima);
  // Lists where scores reach the threshold, and returns how many do.
  int64_t (*find_at_least)(const float* scores, int64_t count, float threshold, int32_t* found);

  // Adds scale * panel x to y for each of their rows. y's are padded to a multiple of kMaxLanes.
  void (*add_products)(const MatrixPanel& panel, FloatRows x, float scale, FloatRows y);

  // Decodes an entry of any format. FibQuant stays rotated, and needs CpuCodec::kExpandSlack.
  void (*expand_entry)(const CpuCodec& codec, EntryRef entry, float* values);
  // Each channel's mean over the rows, weighted by the softmax of its logits. Up to whole vectors.
  void (*pool_rows)(FloatRows values, FloatRows logits, int64_t dim, float* pooled);
  // Adds a head to an indexer's query. `values` are rotated as the entries are, and zero-padded.
  void (*code_head)(const IndexerShape& shape, const float* values, float weight, int64_t head,
                    IndexerQuery& query, const IndexerBuffers& buffers);
  void (*score_entries)(const IndexerShape& shape, std::span<const EntryRef> entries,
                        std::span<const IndexerRow> rows, const IndexerBuffers& buffers);
  // For keys that are not FibQuant. It fills `state`, less its sampled sums. It stops at a tile
  // that words would round too coarsely, and leaves that and the later ones in `keys`.
  void (*attend_in_words)(const LatentQueries& queries, LatentKeys& keys,
                          const LatentWordBuffers& buffers, const PartialState& state);
};

struct InstructionSet {
  const char* name;
  const Kernels* kernels;
  int64_t needs;  // The processor's features, as bits.
};

// Those that this processor can run, fastest first.
std::span<const InstructionSet> InstructionSets();
// Whether any build has a set of that name.
bool IsInstructionSet(std::string_view name);

}  // namespace kvs::cpu
