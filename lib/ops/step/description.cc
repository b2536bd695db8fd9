#include "ops/step/description.h"

#include "absl/container/inlined_vector.h"

namespace kvs {

Status StepDescription::Allocate(Backend& backend, Stream stream) {
  host_ = std::make_unique_for_overwrite<uint8_t[]>(bytes_);
  if (backend.reads_host_memory()) return OkStatus();
  runtime_ = &backend.runtime();
  KVS_TRY(runtime_->PrepareCopies(bytes_));  // A batch is sent after it has begun.
  KVS_ASSIGN(device_, runtime_->AllocateForCaller(2 * bytes_));
  const RowCopy zeros{nullptr, device(), 1, bytes_, bytes_};
  return runtime_->Scatter({&zeros, 1}, stream);
}

Status StepDescription::Fill(const uint8_t* packed, Stream stream) const {
  absl::InlinedVector<RowCopy, 8> copies;
  for (const Shape& shape : shapes_) {
    if (shape.used == 0) continue;
    copies.push_back({packed != nullptr ? packed + shape.packed : nullptr, device() + shape.first,
                      shape.rows, shape.used * shape.slot_bytes, shape.width * shape.slot_bytes});
  }
  return runtime_->Scatter(copies, stream);
}

Status StepDescription::Send(Stream stream) const {
  if (runtime_ == nullptr || packed_bytes_ == 0) return OkStatus();
  KVS_TRY(runtime_->CopyToDevice(host_.get(), packed_bytes_, device() + bytes_, stream));
  return Fill(device() + bytes_, stream);
}

Status StepDescription::Clear(Stream stream) const {
  return runtime_ != nullptr ? Fill(nullptr, stream) : OkStatus();
}

void StepDescription::Erase() noexcept {
  for (Shape& shape : shapes_) shape.used = shape.packed = 0;
  packed_bytes_ = 0;
}

}  // namespace kvs
