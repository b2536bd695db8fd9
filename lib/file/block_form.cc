#include "file/block_form.h"

#include <algorithm>
#include <cstring>

namespace kvs {
namespace {

// Whether no value has all the bits of `mask`. It has no early exit, so that it is vectorised.
template <class Bits>
bool NoneHas(Bits mask, const uint8_t* values, int64_t bytes) {
  Bits found = 0;
  for (int64_t at = 0; at < bytes; at += sizeof(Bits))
    found |= (LoadUnaligned<Bits>(values + at) & mask) == mask ? static_cast<Bits>(~0U) : Bits{0};
  return found == 0;
}

}  // namespace

bool AllFinite(Type type, const uint8_t* values, int64_t bytes) {
  if (type == Type::kF32) return NoneHas<uint32_t>(kF32ExponentBits, values, bytes);
  if (type == Type::kFp8) return NoneHas<uint8_t>(0x7F, values, bytes);
  return NoneHas<uint16_t>(type == Type::kF16 ? kF16ExponentBits : kBf16ExponentBits, values,
                           bytes);
}

BlockForm::BlockForm(const LayerStorage& layer, bool sealed) {
  const PageKind& kind = layer.kinds[sealed ? kSealed : kUnsealed];
  const PageLayout& layout = kind.layout;
  if (layout.entries) {
    AddEntries(kind.keys->codec());
    return;
  }
  if (kind.keys != nullptr) AddSide(*kind.keys, layout.keys, false);
  if (kind.index != nullptr)
    AddSide(*kind.index, layout.index, IsScannedByTables(kind.index->codec()));
  if (kind.values != nullptr && !layer.values_in_keys) AddSide(*kind.values, layout.values, false);
  if (const int64_t mean = std::max(layout.keys.mean, layout.index.mean); mean >= 0) {
    const int64_t bytes = RoundUp(layer.key_dim * SizeOf(layer.mean_type), 64);
    Add({mean, bytes, bytes, Content::kFloats, layer.mean_type, nullptr, false, 1});
  }
}

void BlockForm::Add(const Field& field) {
  fields_.push_back(field);
  bytes_ = std::max(bytes_, field.offset + (field.slots - 1) * field.stride + field.bytes);
}

void BlockForm::AddRows(const Codec& codec, int64_t offset, int64_t stride, bool transposed) {
  const Format& format = codec.format;
  if (!format.fib())
    return Add({offset, codec.row_bytes(), stride, Content::kFloats, format.type()});
  const bool every_code = std::has_single_bit(static_cast<unsigned>(format.codewords));
  Add({offset, codec.row_bytes(), stride, every_code ? Content::kAnything : Content::kCodes,
       Type::kU8, &codec, transposed});
}

void BlockForm::AddSide(const DeviceCodec& codec, const SideLayout& side, bool transposed) {
  AddRows(codec.codec(), side.rows, side.row_bytes, transposed);
  if (side.scales != SideLayout::kAbsent)
    Add({side.scales, kScaleBytes, kScaleBytes, Content::kFloats, Type::kBf16});
}

void BlockForm::AddEntries(const Codec& codec) {
  const int64_t record = codec.record_bytes();
  const int64_t row = codec.row_bytes();
  if (!codec.format.packed()) {
    AddRows(codec, 0, record, false);
    if (record > row) Add({row, record - row, record, Content::kFloats, Type::kBf16});
    return;
  }
  if (codec.format.encoding == Encoding::kFp4) {
    Add({0, row, record, Content::kAnything});
    return Add({row, record - row, record, Content::kExponents});
  }
  if (codec.format.encoding == Encoding::kFp8Scaled) {
    Add({0, row, record, Content::kFloats, Type::kFp8});
    return Add({row, record - row, record, Content::kFloats, Type::kF32});
  }
  if (codec.format.encoding != Encoding::kFp8Latent) Unreachable();
  const int64_t body = codec.dim - kLatentTail;
  Add({0, body, record, Content::kFloats, Type::kFp8});
  Add({body, row - body, record, Content::kFloats, Type::kBf16});
  Add({row, record - row, record, Content::kExponents});
}

void BlockForm::ClearUnused(uint8_t* block, int64_t used) const {
  for (const Field& field : fields_) {
    uint8_t* start = block + field.offset;
    for (int64_t byte = 0; field.transposed && byte < field.bytes; ++byte)
      std::memset(start + byte * kPageTokens + used, 0, kPageTokens - used);
    for (int64_t slot = used; !field.transposed && slot < field.slots; ++slot)
      std::memset(start + slot * field.stride, 0, field.bytes);
  }
}

bool BlockForm::CodesAreValid(const Field& field, const uint8_t* block) {
  const int bits = field.codec->format.code_bits();
  const int blocks = field.codec->blocks();
  const int64_t byte_step = field.transposed ? kPageTokens : 1;
  uint32_t largest = 0;
  for (int64_t slot = 0; slot < kPageTokens; ++slot) {
    const uint8_t* row = block + field.offset + slot * (field.transposed ? 1 : field.stride);
    for (int code = 0; code < blocks; ++code)
      largest = std::max(largest, UnpackCode(row, code, bits, byte_step));
  }
  return largest < static_cast<uint32_t>(field.codec->format.codewords);
}

const char* BlockForm::FindFault(const uint8_t* block) const {
  for (const Field& field : fields_) {
    if (field.content == Content::kAnything) continue;
    if (field.content == Content::kCodes) {
      if (!CodesAreValid(field, block)) return "a code that its codebook lacks";
      continue;
    }
    const int64_t runs = field.stride == field.bytes ? 1 : field.slots;
    const int64_t bytes = field.bytes * field.slots / runs;
    for (int64_t run = 0; run < runs; ++run) {
      const uint8_t* values = block + field.offset + run * field.stride;
      if (field.content == Content::kFloats ? !AllFinite(field.type, values, bytes)
                                            : !NoneHas<uint8_t>(0xFF, values, bytes)) {
        return "a value or scale that is not finite";
      }
    }
  }
  return nullptr;
}

}  // namespace kvs
