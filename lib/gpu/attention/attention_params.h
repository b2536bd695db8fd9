// The arguments of dense attention. A block attends some rows, which are the pairs of a query and a
// head, to one split of one pass's keys. It writes a state, or the result if no other block shares
// its rows.
#pragma once

#include "backend/attention_options.h"
#include "backend/rope.h"
#include "backend/sparse_rule.h"
#include "gpu/attention/tile_memory.h"
#include "gpu/pages/views.h"
#include "gpu/runtime/faults.h"

namespace kvs::gpu {

// A call's options, and where kernels report bad contents in the tensors among them.
struct DeviceOptions : AttentionOptions {
  FaultWord faults;
};

struct RowBlock {
  int request;  // -1 for none.
  int block;
};

// The rows of a launch's blocks. x picks a request and some of its rows, and y picks `span` heads.
struct RowBlocks {
  constexpr bool Takes(int64_t queries) const {
    return queries >= least_queries && queries <= most_queries;
  }
  constexpr int64_t BlocksFor(int64_t queries) const {
    return by_query ? queries * CeilDiv(span, rows) : CeilDiv(queries * span, rows);
  }

  const AttentionRequest* requests = nullptr;
  const RowBlock* listed = nullptr;  // If null, each request has `per_request` blocks.
  int per_request = 0;
  int span = 0;
  int group = 0;
  int rows = 0;           // In a block.
  bool by_query = false;  // No block has two queries.
  int64_t least_queries = 1;
  int64_t most_queries = 0;
};

enum Side : int { kKeySide, kValueSide };
enum SourceKind : int { kSealedPages, kUnsealedPages, kNewRows, kSourceKinds };

// Stored vectors as [pages or batch, slots, heads]. Strides are in bytes.
struct SourceSide {
  CodecView codec;
  const uint8_t* rows = nullptr;
  int64_t strides[3] = {};
  int64_t channel_stride = 0;       // Not for FibQuant.
  const uint8_t* scales = nullptr;  // bf16 in sealed pages, else f32.
  int64_t scale_strides[3] = {};
  int64_t entries = 0;  // The sizes of the first two axes. A cache's pages are not counted.
  int64_t slots = kPageTokens;
};

// Keys that one loop can take together. Compressed pages have a pass of their own.
struct KeyPass {
  constexpr bool Has(int source) const { return (sources >> source & 1) != 0; }

  int sources = 0;       // A bit for each SourceKind.
  int first_source = 0;  // The others' rotation and scales are as this one's.
  bool listed = false;
  bool centred = false;
  bool shares = false;       // It leaves out each request's SharedTokens.
  bool keeps_first = false;  // Its last split has the first tokens that a window keeps.
  int first_part = 0;
  int splits = 1;
  TileMemory memory;
};

// Tokens that take the place of the paged ones.
struct TokenLists {
  Tensor positions;                 // [rows or requests, 1 or lists, width] integers
  Tensor bias;                      // Likewise in f32, or not given.
  const int32_t* counts = nullptr;  // [requests, lists]; null if each is the width.
  bool by_request = false;
};

// In base 2: the log-sum-exp is max + log2(sum). The sum is 0 if no key was seen.
struct alignas(16) RowTotal {
  float max;
  float sum;
  float sampled;  // The part of `sum` from listed tokens with a positive bias.
};

// [rows, q_heads, parts] states. Each is a RowTotal, then, unless its sum is 0, the weighted sum of
// the values. Until a tiled kernel writes that, it may keep the row's turned query there.
struct States {
  static constexpr int64_t FloatsFor(int64_t value_dim) { return 4 + RoundUp(value_dim, 4); }

  float* data = nullptr;  // Null if blocks write results.
  int parts = 0;
  int rotated_parts = 0;  // The first ones, whose sums the reduction must turn back.
  int floats = 0;
  int64_t request_rows = 0;  // If not 0, each request has that many; else they are the queries'.
  int64_t batch_rows = 0;    // Between entries of the queries' batch axis.
};

struct Results {
  Tensor output;
  Tensor lse;
  Tensor sinks;
  States states;
  FaultWord faults;
};

// Where a request's states from the pieces of one shared span lie. See shared_spans_params.h.
struct SpanStates {
  int32_t first_row;
  int32_t row_stride;  // From one piece to the next.
  int32_t pieces;
};

// A request's first tokens, which were attended together with other requests'.
struct SharedTokens {
  int32_t count;
  int32_t levels;
  SpanStates spans[kMostPrefixLevels];
};

// The query that a row of a piece stands for.
struct MemberQuery {
  int32_t request;
  int32_t query;  // Within it.
  int32_t batch;  // Where it is in the queries.
  int32_t row;
};

// Unless the caller asks for a number of splits.
inline constexpr int kLeastSplitTokens = 256;
inline constexpr int64_t kMostChosenSplits = 64;

struct AttentionCall {
  RowBlocks blocks;
  Tensor queries;
  // Given if the requests are pieces of shared spans: the call's own requests, and for each of the
  // pieces' rows a query of those.
  const AttentionRequest* members = nullptr;
  const MemberQuery* member_queries = nullptr;
  DeviceOptions options;

  int key_dim = 0;
  int value_dim = 0;
  SourceSide sources[kSourceKinds][2];
  int64_t page_tokens = kPageTokens;
  int page_shift = -1;      // Its logarithm, if that is whole.
  int64_t mean_offset = 0;  // From the first key of a sealed page.
  Type mean_type = Type::kF16;
  bool values_centred = false;  // They are a slice of centred keys.
  TokenLists lists;
  const SparseRequest* left_out = nullptr;  // [requests], or null. Only their sealed pages.
  const SharedTokens* shared = nullptr;     // [requests], or null.
  // Given if a request may have offsets, with its frequencies on the device.
  RopeRule rope;
  // Whether tokens may be hidden by marks, or meet their offsets in any order. If so, only the
  // general kernel serves it. Otherwise a job takes its runs one by one.
  bool marked = false;
  bool any_offsets = false;  // They are a caller's, which may rise and fall along a table.

  KeyPass passes[kSourceKinds];  // z counts through their splits.
  Results results;
};

// The general kernel. Each row block is cut into `pieces` of `rows`.
struct NaiveParams {
  static constexpr char kName[] = "naive";
  static constexpr int kThreads = 128;
  static constexpr int kMostRows = 4;
  static constexpr int kFixedBytes = 6144;

  static constexpr uint32_t kMarked = 1;  // The variant that applies the requests' marks.

  // Besides those, it has five arrays of [rows, width] floats, or six if queries turn.
  static constexpr int64_t ArrayBytes(int rows, int width, bool turns) {
    return int64_t{turns ? 24 : 20} * rows * width;
  }

  AttentionCall call;
  int rows;
  int pieces;
  int width;
};

// Their variants are TileShape::variant().
struct DecodeParams {
  static constexpr char kName[] = "decode";

  AttentionCall call;
};

struct PrefillParams {
  static constexpr char kName[] = "prefill";

  AttentionCall call;
};

// Joins each row's states, and its sink, into the result.
struct ReduceParams {
  static constexpr char kName[] = "reduce";
  static constexpr int kRows = 4;  // In a piece of a row block.
  static constexpr int kMostParts = 260;

  RowBlocks blocks;
  int pieces;
  int value_dim;
  Tensor queries;
  CodecView values;
  Results results;
  Tensor others;  // A further state: an f32 output, or not given.
  Tensor others_lse;
  const SharedTokens* shared;  // If given, it says which of `span_states` a request has.
  States span_states;
  Tensor sampled_share;
};

struct ListBlocksParams {
  static constexpr char kName[] = "list_blocks";

  RowBlocks blocks;
  int requests;
  int capacity;
  RowBlock* list;
  FaultWord faults;
};

}  // namespace kvs::gpu
