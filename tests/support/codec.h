// An owning codec whose calls must succeed, and a reader of its records.
#ifndef KVSIFT_TESTS_SUPPORT_CODEC_H_
#define KVSIFT_TESTS_SUPPORT_CODEC_H_

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "kvsift/codec.h"
#include "support/array.h"
#include "support/context.h"

namespace kvsift::test {

inline constexpr std::array kNamedFibFormats = {"fib1", "fib2", "fib3", "fib4",
                                                "fib5", "fib6", "fib8"};

using Records = std::vector<uint8_t>;

// One FibQuant record, unpacked as codec.h describes it.
struct Record {
  std::vector<int64_t> codes;
  float scale = 0;
  bool zero_padding = true;
};

class Codec {
 public:
  Codec(kvs_context* context, const std::string& format, int64_t dim,
        const kvs_codec_options& options = Sized<kvs_codec_options>());
  explicit Codec(kvs_codec* owned);

  kvs_codec* get() const { return handle_.get(); }
  const kvs_codec_info& info() const { return info_; }
  std::span<const float> Codeword(int64_t code) const;
  Array Codebook() const;

  Records Encode(const Array& vectors) const;
  Array Decode(const Records& records) const;
  Array Rotate(const Array& vectors, bool inverse = false) const;
  double RoundTripError(const Array& vectors) const;

  Record Unpack(const Records& records, int64_t row) const;
  // `[1, dim]`: the record's codewords end to end, unscaled and still rotated.
  Array Codewords(const Record& record) const;

 private:
  std::unique_ptr<kvs_codec, Destroyer<kvs_codec_destroy>> handle_;
  kvs_codec_info info_ = Sized<kvs_codec_info>();
};

}  // namespace kvsift::test

#endif  // KVSIFT_TESTS_SUPPORT_CODEC_H_
