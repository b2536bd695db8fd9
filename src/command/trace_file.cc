#include "command/trace_file.h"

#include <algorithm>
#include <cmath>
#include <string_view>

#include "command/failure.h"
#include "core/arithmetic.h"
#include "core/numbers.h"

namespace kvs::command {
namespace {

constexpr int64_t kReadValues = 1 << 18;

struct CapturedHeader {
  char magic[8];
  uint32_t tokens;
  uint32_t query_tokens;
  uint32_t q_heads;
  uint32_t kv_heads;
  uint32_t head_dim;
};
constexpr std::string_view kCapturedMagic = "KVSTRACE";

template <class T>
T ValueOf(StatusOr<T> result) {
  Require(result.status());
  return *std::move(result);
}

template <class T>
float LoadNumber(const uint8_t* at) {
  return static_cast<float>(LoadUnaligned<T>(at));
}

template <Type kType>
float LoadNarrow(const uint8_t* at) {
  return LoadFloat(kType, at);
}

// It is the upper half of an f16.
float LoadE5m2(const uint8_t* at) {
  const uint8_t half[] = {0, *at};
  return LoadFloat(Type::kF16, half);
}

// AMD's fp8 has no infinity, and its NaN is where minus zero would be.
template <int kMantissaBits>
float LoadFnuz(const uint8_t* at) {
  constexpr int kBias = 1 << (6 - kMantissaBits);
  constexpr int kOne = 1 << kMantissaBits;
  if (*at == 0x80) return std::nanf("");
  const int exponent = (*at & 0x7F) / kOne;
  const auto digits = static_cast<float>(*at % kOne + (exponent > 0 ? kOne : 0));
  return std::ldexp(*at > 0x80 ? -digits : digits, std::max(exponent, 1) - kBias - kMantissaBits);
}

struct StoredType {
  const char* name;
  int64_t bytes;
  float (*load)(const uint8_t*);
};

constexpr StoredType kStoredTypes[] = {
    {"F64", 8, LoadNumber<double>},         {"F32", 4, LoadNumber<float>},
    {"F16", 2, LoadNarrow<Type::kF16>},     {"BF16", 2, LoadNarrow<Type::kBf16>},
    {"F8_E4M3", 1, LoadNarrow<Type::kFp8>}, {"F8_E5M2", 1, LoadE5m2},
    {"F8_E4M3FNUZ", 1, LoadFnuz<3>},        {"F8_E5M2FNUZ", 1, LoadFnuz<2>},
    {"I64", 8, LoadNumber<int64_t>},        {"U64", 8, LoadNumber<uint64_t>},
    {"I32", 4, LoadNumber<int32_t>},        {"U32", 4, LoadNumber<uint32_t>},
    {"I16", 2, LoadNumber<int16_t>},        {"U16", 2, LoadNumber<uint16_t>},
    {"I8", 1, LoadNumber<int8_t>},          {"U8", 1, LoadNumber<uint8_t>},
    {"BOOL", 1, LoadNumber<uint8_t>}};

const StoredType* StoredTypeOf(const TensorEntry& tensor) {
  const StoredType* type = std::ranges::find(kStoredTypes, tensor.dtype, &StoredType::name);
  return type == std::end(kStoredTypes) ? nullptr : type;
}

int64_t BytesOfShape(const TensorEntry& tensor) {
  int64_t bytes = StoredTypeOf(tensor)->bytes;
  for (const int64_t size : tensor.shape) bytes = SaturatingMul(bytes, size);
  return bytes;
}

}  // namespace

TraceFile::TraceFile(const ByteSource& source) : source_(source) {
  std::string magic(std::min<int64_t>(source_.size(), std::ssize(kCapturedMagic)), '\0');
  Require(source_.Read(0, BytesOf(std::span(magic))));
  if (magic == kCapturedMagic) {
    ReadCapturedHeader();
    return;
  }
  const std::string header = ValueOf(ReadHeaderBytes(source_));
  tensors_ = ValueOf(ParseHeader(header, source_.size(), JsonAuthor::kPerson)).tensors;
  data_offset_ = std::ssize(header);
}

// docs/examples/data/README.md describes it.
void TraceFile::ReadCapturedHeader() {
  CapturedHeader header{};
  data_offset_ = sizeof(header);
  layout_ = Layout::kTokenMajor;
  if (source_.size() < data_offset_) Fail("it is cut short within its header");
  Require(source_.Read(0, BytesOf(std::span(&header, 1))));
  const std::vector<int64_t> cached{1, header.tokens, header.kv_heads, header.head_dim};
  tensors_ = {{"q", "F16", {1, header.query_tokens, header.q_heads, header.head_dim}},
              {"k", "F16", cached},
              {"v", "F16", cached}};
  int64_t end = 0;
  for (TensorEntry& tensor : tensors_) {
    tensor.begin = end;
    tensor.end = end = SaturatingAdd(end, BytesOfShape(tensor));
  }
  Require(CheckPlaces(tensors_, source_.size() - data_offset_));
}

std::vector<float> TraceFile::Read(const TensorEntry& tensor) const {
  CheckStorage(tensor);
  const StoredType& type = *StoredTypeOf(tensor);
  std::vector<float> values((tensor.end - tensor.begin) / type.bytes);
  std::vector<uint8_t> bytes;
  for (int64_t first = 0; first < std::ssize(values); first += kReadValues) {
    const int64_t count = std::min(kReadValues, std::ssize(values) - first);
    bytes.resize(count * type.bytes);
    Require(source_.Read(data_offset_ + tensor.begin + first * type.bytes, bytes));
    for (int64_t at = 0; at < count; ++at) values[first + at] = type.load(&bytes[at * type.bytes]);
  }
  return values;
}

bool HoldsFloats(const TensorEntry& tensor) {
  return StoredTypeOf(tensor) != nullptr && tensor.dtype.find('F') != std::string::npos;
}

bool HoldsFp8(const TensorEntry& tensor) { return tensor.dtype.starts_with("F8"); }

void CheckStorage(const TensorEntry& tensor) {
  if (StoredTypeOf(tensor) == nullptr)
    Fail("%s, a type that kvsift cannot read", Described(tensor));
  if (const int64_t bytes = tensor.end - tensor.begin; bytes != BytesOfShape(tensor))
    Fail("it is damaged: %s, but has %d bytes", Described(tensor), bytes);
}

std::string Described(const TensorEntry& tensor) {
  return Quoted(tensor.name, 80) + " is " + TypeAndShape(tensor);
}

}  // namespace kvs::command
