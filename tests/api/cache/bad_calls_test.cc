// Bad calls on live sequences. Each names its cause and leaves the cache exactly as it was.
#include <gtest/gtest.h>

#include <cmath>
#include <functional>
#include <limits>
#include <string>

#include "support/cache.h"
#include "support/errors.h"
#include "support/tensor.h"

namespace kvsift::test {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr int64_t kRows = 70;

// A valid call for two sequences, which each test spoils in one way. It would copy a shared page
// and seal another.
struct Call {
  explicit Call(std::vector<kvs_sequence*> members) : batch(std::move(members)) {
    options.lse = lse.get();
    options.sinks = sinks.get();
  }

  kvs_error* Append() const {
    return kvs_batch_append(sequences, count, offsets, layer, keys_in, values_in, nullptr);
  }
  kvs_error* Attend() const {
    return kvs_batch_attend(sequences, count, offsets, layer, queries_in, keys_in, values_in,
                            &options, output_out, nullptr);
  }

  Tensor queries{Array({kRows, 4, 24}, 1)};
  Tensor keys{Array({kRows, 2, 24}, 1)};
  Tensor values{Array({kRows, 2, 24}, 1)};
  Tensor sinks{Array({4})};
  Tensor output{Shape{kRows, 4, 24}};
  Tensor lse{Shape{kRows, 4}};
  std::vector<kvs_sequence*> batch;
  Shape boundaries = {0, 65, kRows};
  Shape spare;  // Holds a spoiled shape or strides.

  kvs_sequence* const* sequences = batch.data();
  int64_t count = 2;
  const int64_t* offsets = boundaries.data();
  int64_t layer = 0;
  kvs_tensor* queries_in = queries.get();
  kvs_tensor* keys_in = keys.get();
  kvs_tensor* values_in = values.get();
  kvs_tensor* output_out = output.get();
  kvs_attend_options options = Sized<kvs_attend_options>();
};

using Spoiler = std::function<void(Call&)>;
using Words = std::initializer_list<std::string_view>;

// A fault in the description of any `[rows, heads, dim]` tensor.
struct TensorFault {
  const char* words;
  void (*spoil)(kvs_tensor& tensor, Shape& spare);
};

void Reshape(kvs_tensor& tensor, Shape& spare, size_t axis, int64_t size) {
  spare.assign(tensor.shape, tensor.shape + tensor.ndim);
  spare[axis] = size;
  tensor.shape = spare.data();
}

void Restride(kvs_tensor& tensor, Shape& spare, const Shape& strides) {
  spare = strides;
  tensor.strides = spare.data();
}

constexpr TensorFault kTensorFaults[] = {
    {"null", [](kvs_tensor& t, Shape&) { t.data = nullptr; }},
    {"null", [](kvs_tensor& t, Shape&) { t.shape = nullptr; }},
    {"ndim|axes|shape", [](kvs_tensor& t, Shape&) { t.ndim = 2; }},
    {"ndim|axes", [](kvs_tensor& t, Shape&) { t.ndim = -1; }},
    {"device", [](kvs_tensor& t, Shape&) { t.device.type = KVS_DEVICE_CUDA; }},
    {"type", [](kvs_tensor& t, Shape&) { t.dtype.code = KVS_TYPE_INT; }},
    {"type", [](kvs_tensor& t, Shape&) { t.dtype.bits = 64; }},
    {"type|lanes", [](kvs_tensor& t, Shape&) { t.dtype.lanes = 4; }},
    {"align", [](kvs_tensor& t, Shape&) { t.byte_offset = 2; }},
    {"overflow|byte_offset", [](kvs_tensor& t, Shape&) { t.byte_offset = UINT64_MAX - 3; }},
    {"16", [](kvs_tensor& t, Shape& spare) { Reshape(t, spare, 2, 16); }},
    {"3", [](kvs_tensor& t, Shape& spare) { Reshape(t, spare, 1, 3); }},
    {"-1", [](kvs_tensor& t, Shape& spare) { Reshape(t, spare, 0, -1); }},
    {"overflow|9223372036854775807",
     [](kvs_tensor& t, Shape& spare) { Reshape(t, spare, 0, INT64_MAX); }},
    {"stride",
     [](kvs_tensor& t, Shape& spare) {
       Restride(t, spare, {48, 1, 2});
     }},
    {"overflow|stride",
     [](kvs_tensor& t, Shape& spare) {
       Restride(t, spare, {INT64_MAX / 8, 24, 1});
     }},
    {"overflow|stride",
     [](kvs_tensor& t, Shape& spare) {
       Restride(t, spare, {INT64_MIN, 24, 1});
     }},
};

void SetElement(Tensor& tensor, int64_t index, float value) {
  static_cast<float*>(tensor.get()->data)[index] = value;
}

class BadCalls : public ContextTest {
 protected:
  BadCalls() : cache_(context(), {Layer(2, 24), SharedLayer(0)}, Budget(1 << 20)) {
    sequences_.push_back(cache_.NewSequence(GaussianTokens(Layer(2, 24), 333, random())));
    sequences_.push_back(sequences_.front().Fork());
    stored_ = sequences_.front().Read();
  }

  // After any number of refusals, the unspoiled call works.
  void TearDown() override { EXPECT_TRUE(Succeeds(Call(Handles(sequences_)).Attend())); }

  testing::AssertionResult Refused(const std::function<kvs_error*()>& call, Words words,
                                   int32_t code = KVS_INVALID_ARGUMENT) const {
    const kvs_cache_usage before = cache_.Usage();
    if (auto failed = Fails(call(), code, words); !failed) return failed;
    const kvs_cache_usage after = cache_.Usage();
    if (after.bytes_used != before.bytes_used || after.sealed_pages != before.sealed_pages ||
        after.sequences != before.sequences) {
      return testing::AssertionFailure() << "the usage changed";
    }
    for (const Sequence& sequence : sequences_) {
      if (auto same = Identical(sequence.Read(), stored_); !same) return same;
    }
    return testing::AssertionSuccess();
  }

  testing::AssertionResult AttendRefuses(const Spoiler& spoil, Words words,
                                         int32_t code = KVS_INVALID_ARGUMENT) const {
    Call call(Handles(sequences_));
    spoil(call);
    if (auto refused = Refused([&] { return call.Attend(); }, words, code); !refused) {
      return refused << " (attend)";
    }
    if (call.output.Unwritten() && call.lse.Unwritten()) return testing::AssertionSuccess();
    return testing::AssertionFailure() << "an output was written";
  }

  testing::AssertionResult BothRefuse(const Spoiler& spoil, Words words,
                                      int32_t code = KVS_INVALID_ARGUMENT) const {
    Call call(Handles(sequences_));
    spoil(call);
    if (auto refused = Refused([&] { return call.Append(); }, words, code); !refused) {
      return refused << " (append)";
    }
    return AttendRefuses(spoil, words, code);
  }

  const Cache& cache() const { return cache_; }
  kvs_sequence* sequence(size_t index = 0) const { return sequences_[index].get(); }

 private:
  Cache cache_;
  std::vector<Sequence> sequences_;
  Tokens stored_;
};

TEST_F(BadCalls, TensorDescriptions) {
  for (const TensorFault& fault : kTensorFaults) {
    SCOPED_TRACE(testing::Message() << "fault " << &fault - kTensorFaults);
    const auto spoil = [&](kvs_tensor* Call::*tensor) {
      return [&fault, tensor](Call& call) { fault.spoil(*(call.*tensor), call.spare); };
    };
    EXPECT_TRUE(BothRefuse(spoil(&Call::keys_in), {"keys", fault.words}));
    EXPECT_TRUE(BothRefuse(spoil(&Call::values_in), {"values", fault.words}));
    EXPECT_TRUE(AttendRefuses(spoil(&Call::queries_in), {"queries", fault.words}));
    EXPECT_TRUE(AttendRefuses(spoil(&Call::output_out), {"output", fault.words}));
  }
}

TEST_F(BadCalls, NullPointers) {
  EXPECT_TRUE(BothRefuse([](Call& c) { c.sequences = nullptr; }, {"sequences", "null"}));
  EXPECT_TRUE(BothRefuse([](Call& c) { c.batch[1] = nullptr; }, {"sequences[1]", "null"}));
  EXPECT_TRUE(BothRefuse([](Call& c) { c.offsets = nullptr; }, {"offsets", "null"}));
  EXPECT_TRUE(BothRefuse([](Call& c) { c.keys_in = nullptr; }, {"keys"}));
  EXPECT_TRUE(BothRefuse([](Call& c) { c.values_in = nullptr; }, {"values"}));
  EXPECT_TRUE(AttendRefuses([](Call& c) { c.queries_in = nullptr; }, {"queries", "null"}));
  EXPECT_TRUE(AttendRefuses([](Call& c) { c.output_out = nullptr; }, {"output", "null"}));

  kvs_sequence* made = nullptr;
  int64_t length = 0;
  EXPECT_TRUE(Invalid(kvs_sequence_create(nullptr, &made), {"cache", "null"}));
  EXPECT_TRUE(Refused([&] { return kvs_sequence_create(cache().get(), nullptr); }, {"sequence"}));
  EXPECT_TRUE(Invalid(kvs_sequence_fork(nullptr, &made), {"sequence", "null"}));
  EXPECT_TRUE(Refused([&] { return kvs_sequence_fork(sequence(), nullptr); }, {"fork", "null"}));
  EXPECT_TRUE(Invalid(kvs_sequence_extent(nullptr, 0, nullptr, &length), {"sequence", "null"}));
  EXPECT_TRUE(Invalid(kvs_sequence_truncate(nullptr, 0), {"sequence", "null"}));
  EXPECT_TRUE(Invalid(kvs_sequence_read(nullptr, 0, 0, nullptr, nullptr, nullptr), {"sequence"}));
}

TEST_F(BadCalls, Layers) {
  for (const int64_t layer : {int64_t{-1}, int64_t{2}, int64_t{1} << 32}) {
    const std::string number = std::to_string(layer);
    EXPECT_TRUE(BothRefuse([&](Call& c) { c.layer = layer; }, {"layer", number}, KVS_OUT_OF_RANGE));
    EXPECT_TRUE(Fails(kvs_sequence_extent(sequence(), layer, nullptr, nullptr), KVS_OUT_OF_RANGE,
                      {"layer", number}));
    EXPECT_TRUE(Fails(
        kvs_sequence_read(sequence(), layer, 0, Tensor(Shape{1, 2, 24}).get(), nullptr, nullptr),
        KVS_OUT_OF_RANGE, {"layer", number}));
  }
  EXPECT_TRUE(BothRefuse([](Call& c) { c.layer = 1; }, {"layer", "share"}));
}

TEST_F(BadCalls, Batches) {
  const Sequence stranger = Cache(context(), {Layer(2, 24)}).NewSequence();
  EXPECT_TRUE(BothRefuse([](Call& c) { c.count = -1; }, {"count", "-1"}));
  EXPECT_TRUE(BothRefuse([](Call& c) { c.batch[1] = c.batch[0]; }, {"sequence"}));
  EXPECT_TRUE(BothRefuse([&](Call& c) { c.batch[1] = stranger.get(); }, {"sequence", "cache"}));
  for (const Shape& offsets : {Shape{1, 65, kRows}, Shape{0, 71, kRows}, Shape{0, -1, kRows},
                               Shape{0, 65, 69}, Shape{0, 65, 71}, Shape{0, INT64_MIN, kRows}}) {
    EXPECT_TRUE(BothRefuse([&](Call& c) { c.offsets = offsets.data(); }, {"offsets"}));
    EXPECT_TRUE(
        AttendRefuses([&](Call& c) { c.options.kv_offsets = offsets.data(); }, {"kv_offsets"}));
  }
  EXPECT_TRUE(BothRefuse([](Call& c) { Reshape(*c.values_in, c.spare, 0, 69); }, {"values", "69"}));
  EXPECT_TRUE(AttendRefuses([](Call& c) { Reshape(*c.output_out, c.spare, 0, 69); }, {"output"}));
  EXPECT_TRUE(AttendRefuses([](Call& c) { Reshape(*c.queries_in, c.spare, 1, 0); }, {"queries"}));
}

TEST_F(BadCalls, ValuesThatCannotBeStored) {
  for (const int64_t index : {int64_t{0}, int64_t{1000}, kRows * 2 * 24 - 1}) {
    for (const float bad : {std::nanf(""), kInfinity, -kInfinity, 70000.0F}) {
      const char* cause = std::isfinite(bad) ? "65504|65,504" : "finite";
      EXPECT_TRUE(BothRefuse([&](Call& c) { SetElement(c.keys, index, bad); }, {"keys", cause}));
      EXPECT_TRUE(
          BothRefuse([&](Call& c) { SetElement(c.values, index, bad); }, {"values", cause}));
    }
    EXPECT_TRUE(AttendRefuses([&](Call& c) { SetElement(c.queries, index, kInfinity); },
                              {"queries", "finite"}));
  }
}

TEST_F(BadCalls, AttendOptions) {
  for (const float bad : {std::nanf(""), kInfinity}) {
    EXPECT_TRUE(AttendRefuses([&](Call& c) { c.options.scale = bad; }, {"scale"}));
    EXPECT_TRUE(AttendRefuses([&](Call& c) { c.options.softcap = bad; }, {"softcap"}));
    EXPECT_TRUE(AttendRefuses([&](Call& c) { SetElement(c.sinks, 3, bad); }, {"sinks"}));
  }
  EXPECT_TRUE(AttendRefuses([](Call& c) { c.options.splits = 257; }, {"splits", "257"}));
  EXPECT_TRUE(AttendRefuses([](Call& c) { c.options.splits = -2; }, {"splits", "-2"}));
  EXPECT_TRUE(AttendRefuses([](Call& c) { c.options.flags = 1ULL << 40; }, {"flags"}));
  EXPECT_TRUE(AttendRefuses([](Call& c) { Reshape(*c.sinks.get(), c.spare, 0, 2); }, {"sinks"}));
  EXPECT_TRUE(AttendRefuses([](Call& c) { Reshape(*c.lse.get(), c.spare, 1, 2); }, {"lse"}));
  EXPECT_TRUE(AttendRefuses([](Call& c) { c.lse.get()->dtype.bits = 16; }, {"lse", "type"}));
}

TEST_F(BadCalls, OutputsThatOverlap) {
  EXPECT_TRUE(AttendRefuses([](Call& c) { c.output_out = c.queries_in; }, {"output", "overlap"}));
  EXPECT_TRUE(
      AttendRefuses([](Call& c) { c.lse.get()->data = c.keys_in->data; }, {"lse", "overlap"}));
  EXPECT_TRUE(AttendRefuses([](Call& c) { c.lse.get()->data = c.output_out->data; }, {"overlap"}));
  for (const Shape& strides : {Shape{0, 24, 1}, Shape{96, 23, 1}, Shape{48, 24, 1}}) {
    EXPECT_TRUE(AttendRefuses([&](Call& c) { Restride(*c.output_out, c.spare, strides); },
                              {"output", "overlap"}));
  }
}

TEST_F(BadCalls, ExhaustedBudget) {
  // Leaves room for one more page, where the call needs several.
  std::vector<Sequence> hogs;
  while (cache().Usage().bytes_free >= 2 * cache().Info().unsealed_page_bytes) {
    hogs.push_back(cache().NewSequence(GaussianTokens(Layer(2, 24), 1, random())));
  }
  EXPECT_TRUE(BothRefuse([](Call&) {}, {"budget"}, KVS_RESOURCE_EXHAUSTED));
}

TEST_F(BadCalls, MoreTokensThanASequenceCanHold) {
  const Shape shape = {int64_t{1} << 31, 2, 24};
  const Shape one_row_repeated = {0, 24, 1};
  Tensor row(Array({1, 2, 24}));
  row.get()->shape = shape.data();
  row.get()->strides = one_row_repeated.data();
  kvs_sequence* handle = sequence();
  EXPECT_TRUE(Refused(
      [&] { return kvs_batch_append(&handle, 1, nullptr, 0, row.get(), row.get(), nullptr); },
      {"tokens|rows"}));
}

TEST_F(BadCalls, Reservations) {
  kvs_sequence* const batch[] = {sequence(0), sequence(1)};
  kvs_sequence* const twice[] = {sequence(0), sequence(0)};
  int64_t bytes = 0;
  for (const int64_t bad : {int64_t{-1}, int64_t{INT32_MAX}, INT64_MAX}) {
    const int64_t tokens[] = {100, bad};
    EXPECT_TRUE(Refused([&] { return kvs_batch_reserve(batch, 2, tokens); }, {"tokens"})) << bad;
    EXPECT_TRUE(Invalid(kvs_batch_reserve_cost(batch, 2, tokens, &bytes), {"tokens"})) << bad;
  }
  const int64_t tokens[] = {100, 2'000'000'000};
  EXPECT_TRUE(Refused([&] { return kvs_batch_reserve(batch, 2, tokens); }, {"budget"},
                      KVS_RESOURCE_EXHAUSTED));
  EXPECT_TRUE(Succeeds(kvs_batch_reserve_cost(batch, 2, tokens, &bytes)));
  EXPECT_GT(bytes, tokens[1] / kPage * cache().Info().sealed_page_bytes);
  EXPECT_TRUE(Refused([&] { return kvs_batch_reserve(twice, 2, tokens); }, {"sequence"}));
  EXPECT_TRUE(Invalid(kvs_batch_reserve(nullptr, 2, tokens), {"sequences", "null"}));
  EXPECT_TRUE(Invalid(kvs_batch_reserve(batch, 2, nullptr), {"tokens", "null"}));
  EXPECT_TRUE(Invalid(kvs_batch_reserve_cost(batch, 2, tokens, nullptr), {"bytes", "null"}));
}

TEST_F(BadCalls, TruncatingAndReadingOutOfRange) {
  for (const int64_t length : {int64_t{-1}, int64_t{334}, INT64_MAX}) {
    EXPECT_TRUE(Refused([&] { return kvs_sequence_truncate(sequence(), length); },
                        {"length", std::to_string(length)}, KVS_OUT_OF_RANGE));
  }
  Tensor keys(Shape{10, 2, 24});
  for (const int64_t first : {int64_t{-1}, int64_t{324}, INT64_MAX}) {
    EXPECT_TRUE(Fails(kvs_sequence_read(sequence(), 0, first, keys.get(), nullptr, nullptr),
                      KVS_OUT_OF_RANGE, {std::to_string(first)}));
  }
  EXPECT_TRUE(Invalid(
      kvs_sequence_read(sequence(), 0, 0, keys.get(), Tensor(Shape{10, 2, 16}).get(), nullptr),
      {"values", "16"}));
  EXPECT_TRUE(
      Invalid(kvs_sequence_read(sequence(), 0, 0, keys.get(), keys.get(), nullptr), {"overlap"}));
  EXPECT_TRUE(keys.Unwritten());
}

KVSIFT_KERNEL_SUITE(BadTokens);

TEST_P(BadTokens, AreFoundAtEveryChannelInEveryType) {
  kvs_cache_options options = Budget();
  options.recent_format = "bf16";
  const Sequence sequence = Cache(context(), {Layer(1, 40)}, options).NewSequence();
  kvs_sequence* handle = sequence.get();
  for (const Type type : {Type::kF32, Type::kF16, Type::kBf16}) {
    for (int64_t channel = 0; channel < 40; ++channel) {
      Array bad({2, 1, 40});
      bad.Vector(1)[channel] = channel % 2 == 0 || type == Type::kF16 ? std::nanf("") : -0x1p101F;
      EXPECT_TRUE(Invalid(kvs_batch_append(&handle, 1, nullptr, 0, Tensor(Array(bad.shape)).get(),
                                           Tensor(bad, type, Layout::kPadded).get(), nullptr),
                          {"values"}));
    }
  }
  EXPECT_EQ(sequence.Length(), 0);
  const Array largest({1, 1, 40}, 0x1p100F);
  EXPECT_TRUE(Succeeds(sequence.TryAppend({largest, largest})));
}

}  // namespace
}  // namespace kvsift::test
