// What a step's kernels are told about its batch. On a GPU it lies at fixed addresses, so that a
// graph can be replayed; a CPU reads the host's copy.
#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <vector>

#include "backend/backend.h"

namespace kvs {

// Tables with a row of slots for each layer. A batch uses the first slots of each row, and only
// those are uploaded. On the device the others are zeros, which kernels take as no work.
class StepDescription {
 public:
  template <class T>
  struct Table {
    size_t id = 0;
  };

  // Every table is added before Allocate. Rows are zeroed on the device, on `stream`.
  template <class T>
  Table<T> Add(int64_t rows, int64_t width) {
    static_assert(sizeof(T) % 4 == 0 && std::is_trivially_copyable_v<T>);
    shapes_.push_back({.rows = rows, .slot_bytes = sizeof(T), .width = width, .first = bytes_});
    bytes_ += RoundUp(rows * width * int64_t{sizeof(T)}, kAlignment);
    return {shapes_.size() - 1};
  }
  Status Allocate(Backend& backend, Stream stream);

  // Gives the batch `used` slots in each row, which the caller then fills. Until Erase, it can be
  // called again only to leave a table alone, with 0.
  template <class T>
  void Use(Table<T> table, int64_t used) noexcept {
    Shape& shape = shapes_[table.id];
    shape.used = shape.rows > 0 ? used : 0;
    shape.packed = packed_bytes_;
    packed_bytes_ += RoundUp(shape.rows * used * shape.slot_bytes, kAlignment);
  }
  template <class T>
  std::span<T> OnHost(Table<T> table, int64_t row) const {
    const Shape& shape = shapes_[table.id];
    return {reinterpret_cast<T*>(host_.get() + shape.packed) + row * shape.used,
            static_cast<size_t>(shape.used)};
  }
  // Fills a row's used slots with `items`, and then with defaults.
  template <class T>
  void Set(Table<T> table, int64_t row, std::span<const std::type_identity_t<T>> items) noexcept {
    const std::span<T> slots = OnHost(table, row);
    if (!slots.empty()) std::fill(std::ranges::copy(items, slots.begin()).out, slots.end(), T());
  }
  // What kernels read: on a GPU the whole row, and on a CPU its used slots.
  template <class T>
  std::span<T> Slots(Table<T> table, int64_t row) const {
    if (runtime_ == nullptr) return OnHost(table, row);
    const Shape& shape = shapes_[table.id];
    return {reinterpret_cast<T*>(device() + shape.first) + row * shape.width,
            static_cast<size_t>(shape.width)};
  }

  // Uploads the used slots in one copy, and spreads them over their rows.
  Status Send(Stream stream) const;
  // Zeroes them on the device. A graph that is launched outside a batch then does nothing, where it
  // would have used pages and tables that may have changed hands.
  Status Clear(Stream stream) const;
  void Erase() noexcept;

 private:
  static constexpr int64_t kAlignment = 16;

  struct Shape {
    int64_t rows;
    int64_t slot_bytes;
    int64_t width;
    int64_t first;  // Its offset on the device.
    int64_t used = 0;
    int64_t packed = 0;  // Its offset on the host, where the rows' used slots are adjacent.
  };

  uint8_t* device() const { return static_cast<uint8_t*>(device_.get()); }
  // Writes the used slots from a copy of the host's bytes, or zeros for null.
  Status Fill(const uint8_t* packed, Stream stream) const;

  Runtime* runtime_ = nullptr;  // Null if kernels read the host's copy.
  std::vector<Shape> shapes_;
  int64_t bytes_ = 0;
  int64_t packed_bytes_ = 0;
  std::unique_ptr<uint8_t[]> host_;
  std::shared_ptr<void> device_;  // The tables, then room for the host's bytes.
};

}  // namespace kvs
