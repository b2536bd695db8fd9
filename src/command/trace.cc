#include "command/trace.h"

#include <algorithm>
#include <cmath>

#include "command/failure.h"
#include "core/arithmetic.h"
#include "core/numbers.h"

namespace kvs::command {
namespace {

constexpr int64_t kReadBytes = 1 << 20;

void Require(const Status& status) {
  if (!status.ok()) Fail("%s", status.message());
}

template <class T>
T ValueOf(StatusOr<T> result) {
  Require(result.status());
  return *std::move(result);
}

struct StoredType {
  const char* name;
  int64_t bytes;
  float (*load)(const uint8_t*);
};

constexpr StoredType kStoredTypes[] = {
    {"F32", 4, [](const uint8_t* at) { return LoadFloat(Type::kF32, at); }},
    {"F16", 2, [](const uint8_t* at) { return LoadFloat(Type::kF16, at); }},
    {"BF16", 2, [](const uint8_t* at) { return LoadFloat(Type::kBf16, at); }},
    {"F64", 8, [](const uint8_t* at) { return static_cast<float>(LoadUnaligned<double>(at)); }}};

// Also checks the shape against the bytes, so that no size is larger than the file.
const StoredType& StoredTypeOf(const TensorEntry& tensor) {
  const StoredType* type = std::ranges::find(kStoredTypes, tensor.dtype, &StoredType::name);
  const std::string subject = Quoted(tensor.name, 80) + " is " + TypeAndShape(tensor);
  if (type == std::end(kStoredTypes)) Fail("%s; it must be F32, F16, BF16 or F64", subject);
  int64_t bytes = type->bytes;
  for (const int64_t size : tensor.shape) bytes = SaturatingMul(bytes, size);
  if (bytes != tensor.end - tensor.begin)
    Fail("it is damaged: %s, but has %d bytes", subject, tensor.end - tensor.begin);
  return *type;
}

TraceTensor ReadTraceTensor(const ByteSource& source, int64_t data, const TensorEntry& entry,
                            const TraceShape& shape, Layout layout) {
  const StoredType& type = StoredTypeOf(entry);
  const int64_t vectors = shape.batch * shape.tokens * shape.heads;
  const int64_t vector_bytes = shape.dim * type.bytes;
  const int64_t run = std::max<int64_t>(kReadBytes / vector_bytes, 1);
  TraceTensor tensor{entry.name, shape, std::vector<float>(vectors * shape.dim)};
  std::vector<uint8_t> bytes;
  for (int64_t vector = 0; vector < vectors; ++vector) {
    if (vector % run == 0) {
      bytes.resize(std::min(run, vectors - vector) * vector_bytes);
      Require(source.Read(data + entry.begin + vector * vector_bytes, bytes));
    }
    const int64_t within = vector % (shape.tokens * shape.heads);
    const int64_t token =
        layout == Layout::kHeadMajor ? within % shape.tokens : within / shape.heads;
    const int64_t head =
        layout == Layout::kHeadMajor ? within / shape.tokens : within % shape.heads;
    float* to = tensor.Row(vector / (shape.tokens * shape.heads), token) + head * shape.dim;
    const uint8_t* from = &bytes[vector % run * vector_bytes];
    for (int64_t channel = 0; channel < shape.dim; ++channel) {
      to[channel] = type.load(from + channel * type.bytes);
      if (!std::isfinite(to[channel])) {
        Fail("%s is %g at token %d, head %d; values must be finite", Quoted(entry.name, 80),
             to[channel], token, head);
      }
      tensor.largest = std::max(tensor.largest, std::fabs(to[channel]));
    }
  }
  return tensor;
}

Trace TraceOf(const ByteSource& source, const Options& options) {
  const std::string header_bytes = ValueOf(ReadHeaderBytes(source));
  const Header header = ValueOf(ParseHeader(header_bytes, source.size()));
  const Qkv<TensorEntry> entries = FindQkv(header.tensors, options);
  for (const TensorEntry& entry : entries) StoredTypeOf(entry);
  const TraceReading reading = ReadAxes(entries, options);
  const auto read = [&](int role) {
    return ReadTraceTensor(source, std::ssize(header_bytes), entries[role], reading.shapes[role],
                           reading.layout);
  };
  return {reading.layout, read(0), read(1), read(2)};
}

}  // namespace

Trace ReadTrace(const Options& options) {
  const ByteSource source = ValueOf(ByteSource::Open(options.files[0].c_str()));
  try {
    return TraceOf(source, options);
  } catch (const std::runtime_error& error) {
    Fail("%s: %s", source.subject(), error.what());
  }
}

}  // namespace kvs::command
