#include "ops/codec_ops.h"

#include "backend/backend.h"

namespace kvs {
namespace {

Status CheckRecordShape(const Codec& codec, const Tensor& records, int64_t count) {
  return CheckTyped(records, Type::kU8, {count, codec.record_bytes()}, "[count, record_bytes]");
}

Status CheckVectorShape(const Codec& codec, const Tensor& vectors, int64_t count) {
  return CheckFloats(vectors, {count, codec.dim}, "[count, dim]");
}

}  // namespace

Status BoundCodec::Encode(const Tensor& vectors, const Tensor& records, Stream stream) const {
  KVS_TRY(CheckVectorShape(codec(), vectors, kAnySize));
  KVS_TRY(CheckRecordShape(codec(), records, vectors.shape[0]));
  KVS_TRY(CheckOutputs({&records}, {&vectors}));
  KVS_TRY(CheckBeforeCoding(*backend, vectors, RowOf(codec().format.encoding).largest, stream));
  return backend->Encode(*prepared, rule, vectors, records, stream);
}

Status BoundCodec::Decode(const Tensor& records, const Tensor& vectors, Stream stream) const {
  KVS_TRY(CheckRecordShape(codec(), records, kAnySize));
  KVS_TRY(CheckVectorShape(codec(), vectors, records.shape[0]));
  KVS_TRY(CheckOutputs({&vectors}, {&records}));
  KVS_TRY(backend->CheckRecords(*prepared, records, stream));
  return backend->Decode(*prepared, records, vectors, stream);
}

Status BoundCodec::Rotate(const Tensor& vectors, bool inverse, const Tensor& rotated,
                          Stream stream) const {
  if (!codec().format.fib())
    return Invalid("codec has format %s; only FibQuant has a rotation", codec().format.name());
  KVS_TRY(CheckVectorShape(codec(), vectors, kAnySize));
  KVS_TRY(CheckVectorShape(codec(), rotated, vectors.shape[0]));
  KVS_TRY(CheckOutputs({&rotated}, {&vectors}));
  KVS_TRY(CheckBeforeCoding(*backend, vectors, kMaxEncodable, stream));
  return backend->Rotate(*prepared, inverse, vectors, rotated, stream);
}

}  // namespace kvs
