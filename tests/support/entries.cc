#include "support/entries.h"

#include <algorithm>

#include "support/errors.h"

namespace kvsift::test {
namespace {

Type PageType(const std::string& format) {
  if (format == "f32") return Type::kF32;
  if (format == "f16") return Type::kF16;
  return format == "bf16" ? Type::kBf16 : Type::kBytes;
}

int64_t ScaleBytes(const std::string& format, int64_t dim) {
  if (format == "fp4") return dim / 32;
  if (format == "fp8_latent") return (dim / 64 + 6) / 8 * 8;
  return format == "fp8_scaled" ? 4 : 2;
}

}  // namespace

const kvs_tensor* Borrowed::Floats(const Array& array, Type type) {
  return array.shape.empty() ? nullptr : tensors_.emplace_back(array, type).get();
}

const kvs_tensor* Borrowed::Integers(const std::vector<int64_t>& values, Type type) {
  Array array({std::ssize(values)});
  std::ranges::copy(values, array.data.begin());
  return values.empty() ? nullptr : Floats(array, type);
}

const kvs_transform* Borrowed::Transform(const TransformSteps& steps) {
  transform_.flags =
      (steps.norm ? KVS_TRANSFORM_NORM : 0) | (steps.hadamard ? KVS_TRANSFORM_HADAMARD : 0);
  transform_.norm_weights = Floats(steps.norm_weights);
  transform_.frequencies = Floats(steps.frequencies);
  transform_.snap = steps.snap;
  return &transform_;
}

PagedEntries::PagedEntries(kvs_context* context, const Paging& paging,
                           const std::vector<Array>& entries)
    : codec_(context, paging.format, entries.front().dim()), slots_(paging.slots) {
  for (const Array& each : entries) {
    counts_.push_back(each.rows());
    width_ = std::max(width_, (each.rows() + slots_ - 1) / slots_ + 1);
  }
  const int64_t dim = codec_.info().dim;
  const int64_t pages = std::ssize(entries) * width_;
  const Type type = PageType(paging.format);
  if (paging.scales_apart) scale_bytes_ = ScaleBytes(paging.format, dim);
  const int64_t row = type == Type::kBytes ? codec_.info().record_bytes - scale_bytes_ : dim;
  described_.pages = tensors_.emplace_back(Shape{pages, slots_, row}, type).get();
  described_.page_table =
      tensors_.emplace_back(Shape{std::ssize(entries), width_}, Type::kInt32).get();
  if (type == Type::kBytes) described_.codec = codec_.get();
  if (paging.scales_apart) {
    described_.scales =
        paging.format == "fp8_scaled"
            ? tensors_.emplace_back(Shape{pages, slots_}).get()
            : tensors_.emplace_back(Shape{pages, slots_, scale_bytes_}, Type::kBytes).get();
  }
  for (int64_t request = 0; request < std::ssize(entries); ++request) {
    for (int64_t page = 0; page * slots_ < counts_[request]; ++page)
      PageId(request, page) = static_cast<int32_t>(pages - 1 - request * width_ - page);
    const Records records = codec_.Encode(entries[request]);
    const uint8_t* next = records.data();
    for (int64_t part = 0; part < 2 * counts_[request]; ++part) {
      for (uint8_t& byte : Part(request, part / 2, part % 2 == 1)) byte = *next++;
    }
  }
}

kvs_entry_pages* PagedEntries::get() {
  for (Tensor& tensor : tensors_) tensor.get();
  return &described_;
}

int32_t& PagedEntries::PageId(int64_t request, int64_t page) {
  return reinterpret_cast<int32_t*>(tensors_[1].bytes().data())[request * width_ + page];
}

std::span<uint8_t> PagedEntries::Part(int64_t request, int64_t entry, bool scales) {
  const int64_t size = scales ? scale_bytes_ : codec_.info().record_bytes - scale_bytes_;
  const int64_t slot = PageId(request, entry / slots_) * slots_ + entry % slots_;
  return std::span(scales ? tensors_.back().bytes() : bytes()).subspan(slot * size, size);
}

Array PagedEntries::Stored(int64_t request) {
  Records records;
  for (int64_t part = 0; part < 2 * counts_[request]; ++part) {
    for (const uint8_t byte : Part(request, part / 2, part % 2 == 1)) records.push_back(byte);
  }
  return codec_.Decode(records);
}

Array ReadEntries(const Sequence& sequence, int64_t layer) {
  Array entries = sequence.Read(layer).keys;
  entries.shape = {entries.rows(), entries.dim()};
  return entries;
}

void AppendEntries(const Sequence& sequence, Array entries, int64_t layer) {
  entries.shape = {entries.rows(), 1, entries.dim()};
  sequence.Append({entries, entries}, layer);
}

kvs_error* TryCompress(const Sequence& sequence, const RawRows& rows, int64_t layer,
                       const TransformSteps& steps) {
  kvs_sequence* self = sequence.get();
  Borrowed in;
  return kvs_batch_compress(&self, 1, nullptr, layer, in.Floats(rows.values), in.Floats(rows.gates),
                            in.Floats(rows.bias), in.Transform(steps), nullptr);
}

}  // namespace kvsift::test
