#include "support/codec.h"

#include <algorithm>
#include <bit>

#include "support/errors.h"
#include "support/tensor.h"

namespace kvsift::test {

Codec::Codec(kvs_context* context, const std::string& format, int64_t dim,
             const kvs_codec_options& options) {
  kvs_codec* codec = nullptr;
  Must(kvs_codec_create(context, format.c_str(), dim, &options, &codec));
  handle_.reset(codec);
  Must(kvs_codec_get_info(codec, &info_));
}

Codec::Codec(kvs_codec* owned) : handle_(owned) { Must(kvs_codec_get_info(owned, &info_)); }

std::span<const float> Codec::Codeword(int64_t code) const {
  return {kvs_codec_codebook(get()) + code * info_.block_size,
          static_cast<size_t>(info_.block_size)};
}

Array Codec::Codebook() const {
  Array codebook({info_.codewords, info_.block_size});
  std::copy_n(kvs_codec_codebook(get()), codebook.data.size(), codebook.data.begin());
  return codebook;
}

Records Codec::Encode(const Array& vectors) const {
  Tensor records(Shape{vectors.rows(), info_.record_bytes}, Type::kBytes);
  Must(kvs_codec_encode(get(), Tensor(vectors).get(), records.get(), nullptr));
  return records.bytes();
}

Array Codec::Decode(const Records& records) const {
  const int64_t count = std::ssize(records) / info_.record_bytes;
  Tensor packed(Shape{count, info_.record_bytes}, Type::kBytes);
  std::ranges::copy(records, packed.bytes().begin());
  Tensor vectors(Shape{count, info_.dim});
  Must(kvs_codec_decode(get(), packed.get(), vectors.get(), nullptr));
  return vectors.Read();
}

Array Codec::Rotate(const Array& vectors, bool inverse) const {
  Tensor rotated(vectors.shape);
  Must(kvs_codec_rotate(get(), Tensor(vectors).get(), inverse ? 1 : 0, rotated.get(), nullptr));
  return rotated.Read();
}

double Codec::RoundTripError(const Array& vectors) const {
  return RelativeError(Decode(Encode(vectors)), vectors);
}

Record Codec::Unpack(const Records& records, int64_t row) const {
  const uint8_t* bytes = &records[row * info_.record_bytes];
  const int64_t code_bytes = info_.record_bytes - 2;
  const auto width =
      static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(info_.codewords - 1)));
  Record record;
  record.codes.resize(info_.dim / info_.block_size);
  for (int64_t bit = 0; bit < 8 * code_bytes; ++bit) {
    if (((bytes[bit / 8] >> (bit % 8)) & 1) == 0) continue;
    if (bit / width < std::ssize(record.codes)) {
      record.codes[bit / width] |= int64_t{1} << (bit % width);
    } else {
      record.zero_padding = false;
    }
  }
  record.scale = kBfloat.Decode(bytes[code_bytes] | (bytes[code_bytes + 1] << 8));
  return record;
}

Array Codec::Codewords(const Record& record) const {
  Array joined({1, info_.dim});
  auto next = joined.data.begin();
  for (const int64_t code : record.codes) next = std::ranges::copy(Codeword(code), next).out;
  return joined;
}

}  // namespace kvsift::test
