#include "cpu/attention/query_rows.h"

#include <algorithm>

#include "core/tensor_axes.h"
#include "cpu/attention/merge.h"
#include "cpu/attention/sources/request_tiles.h"

namespace kvs::cpu {

std::optional<RowMasks> MasksOf(const Kernels& kernels, const AttentionArgs& args,
                                const RowMask* rows) {
  if (!args.masks_by_tensors()) return std::nullopt;
  return RowMasks(kernels, args.mask_tensor.values, args.mask.tensor_reveals, args.slopes.given(),
                  rows);
}

void AttendPrepared(const Kernels& kernels, const AttentionArgs& args, TileSource& source,
                    AttendBuffers buffers, AttendKernel Kernels::*kernel) {
  const std::optional<RowMasks> masks = MasksOf(kernels, args, buffers.row_masks);
  if (masks) buffers.masks = &*masks;
  buffers.rope = &args.rope;
  // A turned query is no longer exact in bf16.
  if (args.queries.type == Type::kBf16 && !args.rope.given())
    buffers.bf16_scale = args.logits.scale;
  (kernels.*kernel)(source, args.logits, buffers);
}

Visible QueryRows::Reach() const {
  return request_.Reach(*mask_, rows_.first / group_, (rows_.first + rows_.count - 1) / group_)
      .Within(Unpadded(args_, request_));
}

float QueryRows::Sink(int64_t row) const {
  if (!args_.sinks.given()) return -kInfinity;
  return SinkInBase2(LoadFloat(args_.sinks.type, args_.sinks.At(Locate(row).head)));
}

void QueryRows::Load(const QuerySet& queries, int64_t at) const {
  const Tensor& tensor = args_.queries;
  const bool adjacent = HasAdjacentElements(tensor);
  for (int64_t row = 0; row < rows_.count; ++row) {
    const auto [token, head] = Locate(row);
    const uint8_t* query = tensor.At(request_.index, token, head);
    for (int64_t i = 0; !adjacent && i < queries.dim; ++i)
      queries.coded[i] = LoadFloat(tensor.type, query + i * tensor.strides[3]);
    kernels_.load_query(adjacent ? tensor.type : Type::kF32,
                        adjacent ? query : reinterpret_cast<const uint8_t*>(queries.coded),
                        args_.logits.scale, queries, at + row);
    queries.divisors[at + row] = DivisorsOfHead(request_.divisors, kv_head_, queries.dim);
  }
}

RowMask QueryRows::MaskOf(const RowMasks& masks, Place place, Visible unpadded) const {
  const int64_t query = place.token - request_.queries.first;
  RowMask row{nullptr, unpadded, {}, request_.QueryPosition(query), kInt64Max, {}, 0};
  if (args_.slopes.given()) row.slope = LoadUnaligned<float>(args_.slopes.At(place.head)) * kLog2E;
  if (const MaskTensor& tensor = args_.mask_tensor; tensor.values.elements() > 0) {
    row.mask =
        tensor.values.At(request_.index, place.head, tensor.packed_rows ? place.token : query);
    if (tensor.packed_columns) row.mask += request_.new_rows.first * tensor.values.strides[3];
  }
  if (mask_->tree) {
    row.position = row.first_draft = request_.QueryPosition(0);
    for (int64_t draft = 0; draft < query; ++draft)
      row.position += masks.Shows(row.mask, draft) ? 1 : 0;
  }
  row.held = mask_->Held(row.position, request_.tokens());
  row.reach = {mask_->Begin(row.position), mask_->End(row.position, request_.tokens())};
  return row;
}

void QueryRows::Describe(Visible* visible, RowMask* masks) const {
  const Visible unpadded = Unpadded(args_, request_);
  const std::optional<RowMasks> reader = MasksOf(kernels_, args_, masks);
  for (int64_t row = 0; row < rows_.count; ++row) {
    const Place place = Locate(row);
    const int64_t position = request_.QueryPosition(place.token - request_.queries.first);
    Visible ruled{mask_->Begin(position), mask_->End(position, request_.tokens())};
    if (reader) masks[row] = MaskOf(*reader, place, unpadded);
    // A draft's position follows its parent's, not its row, so RowMasks tests drafts one by one.
    if (mask_->tree) {
      const bool later = !mask_->causal || mask_->chunk_reveals;
      ruled = {std::min(masks[row].reach.begin, masks[row].first_draft),
               later ? request_.tokens() : position + 1};
      if (masks[row].reach.end <= masks[row].first_draft) ruled.end = masks[row].reach.end;
    }
    visible[row] = ruled.Within(unpadded);
  }
}

void QueryRows::Prepare(const AttendBuffers& buffers, int64_t at) const {
  Load(buffers.queries, at);
  Describe(buffers.visible + at, buffers.row_masks + at);
}

void QueryRows::Attend(TileSource& source, const AttendBuffers& buffers) const {
  Prepare(buffers);
  AttendPrepared(kernels_, args_, source, buffers);
}

void QueryRows::AddKeptTokens(int64_t first, AttendBuffers buffers,
                              const GatherBuffers& gather) const {
  const Mask mask = mask_->OfKeptTokens();
  QueryRows rows = *this;
  rows.mask_ = &mask;
  const Visible range = rows.Reach().Within({first, kInt64Max});
  if (range.size() == 0) return;
  RequestTiles tiles(args_, request_, kv_head_, range, count(), gather);
  buffers.resumes = true;
  rows.Attend(tiles, buffers);
}

}  // namespace kvs::cpu
