// The fields of one head's block of a page, for clearing and validating a host copy of it.
#pragma once

#include <cstdint>
#include <vector>

#include "backend/arguments.h"

namespace kvs {

class BlockForm {
 public:
  BlockForm(const LayerStorage& layer, bool sealed);

  int64_t bytes() const { return bytes_; }

  // Zeroes the slots from `used` on, which may hold what another sequence left there.
  void ClearUnused(uint8_t* block, int64_t used) const;

  // Describes any contents that no encoder could have written, or returns null.
  const char* FindFault(const uint8_t* block) const;

 private:
  enum class Content : uint8_t { kFloats, kCodes, kExponents, kAnything };

  // A field of `bytes` bytes in each slot; slots are `stride` bytes apart.
  struct Field {
    int64_t offset;
    int64_t bytes;
    int64_t stride;
    Content content;
    Type type = Type::kF32;        // Of floats.
    const Codec* codec = nullptr;  // Of codes.
    bool transposed = false;       // Byte j of every slot lies together.
    int64_t slots = kPageTokens;   // A mean has one.
  };

  void Add(const Field& field);
  void AddRows(const Codec& codec, int64_t offset, int64_t stride, bool transposed);
  void AddSide(const DeviceCodec& codec, const SideLayout& side, bool transposed);
  void AddEntries(const Codec& codec);

  static bool CodesAreValid(const Field& field, const uint8_t* block);

  std::vector<Field> fields_;
  int64_t bytes_ = 0;
};

// `type` is a float type or fp8.
bool AllFinite(Type type, const uint8_t* values, int64_t bytes);

}  // namespace kvs
