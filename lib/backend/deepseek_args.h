// The arguments of the kernels over entries. Shapes have been checked. The kernels themselves
// refuse bad offsets, page ids, positions and cutoffs, before they write. Optional row offsets are
// not given only for one request.
#pragma once

#include <optional>
#include <span>

#include "backend/arguments.h"

namespace kvs {

// The entries of each request, in the caller's pages or in a cache's.
struct EntryPages {
  bool given() const { return codec != nullptr; }
  int dim() const { return codec->codec().dim; }
  int64_t slots() const { return codes.shape[1]; }
  int64_t requests() const { return table.given() ? table.shape[0] : std::ssize(chains); }

  const DeviceCodec* codec = nullptr;
  Tensor codes;   // [pages, slots, a row]
  Tensor scales;  // The same two axes first; not given if scales follow each row.
  Tensor table;   // [requests, width] integers; or not given, and then there are chains.
  std::span<const EntryChain> chains;
  const PageKind* cached = nullptr;  // With chains: the CPU finds their pages through this.
  // For a step, whose chains are in device memory: the most entries that one can have.
  std::optional<int64_t> most_in_step;
};

// A step's rows, in place of row offsets. The kernels neither read nor write a row of no request,
// except that a GPU's top-k fills it with -1.
struct StepRows {
  std::span<const RowRange> ranges;  // In device memory; a GPU's unused ones are empty.
  const int32_t* owners;             // [rows] on the device: 1 + each row's request, or 0.
  int64_t max_queries;               // In one request.
  std::span<uint8_t> scratch;        // Device memory to use before allocating any.
};

struct IndexerArgs {
  bool selects() const { return indices.given(); }

  EntryPages entries;
  std::optional<StepRows> step;
  Tensor row_offsets;  // [requests + 1] integers
  Tensor queries;      // [rows, heads, dim]
  Tensor weights;      // [rows, heads]
  Tensor cutoff;       // [rows] integers
  Tensor base;         // [requests] integers, unless it selects.
  Tensor indices;      // [rows, k] integers, or not given.
  Tensor scores;       // [rows, columns] floats; if it selects, [rows, k] f32 or not given.
  bool f32_products = false;
};

struct Transform {
  bool norm = false;
  double epsilon = 0;
  Tensor norm_weights;  // [dim] floats, or not given.
  Tensor frequencies;   // [n] f32, or not given.
  bool hadamard = false;
  const DeviceCodec* snap = nullptr;
};

struct TransformArgs {
  Transform transform;
  Tensor vectors;    // [rows, heads, dim]
  Tensor positions;  // [rows] integers, if there are frequencies.
  Tensor output;
};

struct CompressArgs {
  int64_t ratio = 0;
  int64_t dim = 0;
  Transform transform;
  std::optional<StepRows> step;
  Tensor row_offsets;
  Tensor lengths;  // [requests] integers: the tokens before these rows.
  Tensor values;   // [rows, width]
  Tensor gates;    // [rows, width]
  Tensor bias;     // [ratio, width], or not given.

  // For a caller, earlier rows come from rings that the kernel updates, and entries go to pages.
  Tensor rings;     // [states, ring, 2 * width] f32
  Tensor ring_ids;  // [requests] integers, or not given.
  EntryPages entries;

  // For a cache, they come from its state layer, and go to `closed`, request after request.
  const LayerStorage* state = nullptr;
  std::span<const EntryChain> state_chains;
  Tensor closed;  // [entries, dim] f32
};

struct LatentArgs {
  int64_t requests() const { return (latents.given() ? latents : entries).requests(); }

  std::optional<StepRows> step;
  Tensor row_offsets;
  Tensor queries;    // [rows, heads, dim]
  Tensor positions;  // [rows] integers, if there are latents or frequencies.

  EntryPages latents;  // May be left out.
  int64_t window = 0;  // 0 for none.
  Tensor new_records;  // [rows, record_bytes]: the latents that follow the chains'; or not given.

  EntryPages entries;  // May be left out. If not, just one of the next two is given.
  Tensor indices;      // [rows, k] integers; -1 is padding.
  Tensor cutoff;       // [rows] integers

  float scale = 1;
  Tensor sinks;        // [heads] f32, or not given.
  Tensor frequencies;  // [n] f32, or not given.
  Tensor output;       // [rows, heads, value_dim]
  Tensor lse;          // [rows, heads] f32, or not given.
};

}  // namespace kvs
