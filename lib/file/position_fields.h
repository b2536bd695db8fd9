// The fields of a layer's record that give its RoPE, and what shifts have done to its pages.
#pragma once

#include <span>

#include "cache/page_chain.h"
#include "file/records.h"

namespace kvs {

// `earlier` are the layers before this one. A RoPE that one of them has is not written again.
void WriteRope(const LayerSpec& spec, std::span<const LayerSpec> earlier, Record& record);
Status ReadRope(RecordReader& fields, std::span<const LayerSpec> earlier, LayerSpec& spec);

// Writes nothing for a chain that was never shifted.
void WriteShifts(const Layer& layer, const ChainExtent& extent, Record& record);

struct RecordedShifts {
  RecordedShifts() = default;
  explicit RecordedShifts(RecordReader& fields);

  // Checks them against the extent's length and freed pages, and gives it its runs, its history and
  // its first sealed page.
  Status Complete(const Layer& layer, ChainExtent& extent) const;

  std::optional<int64_t> in_place;
  std::string offsets;
  int64_t cut_window = 0;
  int64_t opens_sealed = 0;
};

}  // namespace kvs
