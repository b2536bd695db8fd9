// A specialised CPU kernel takes a run of pages, and the general kernel merges the rest into it.
#include <gtest/gtest.h>

#include <cmath>
#include <vector>

#include "core/random.h"
#include "cpu/attention/attention.h"

namespace kvs::cpu {
namespace {

constexpr int kDim = 64;
constexpr int64_t kGroup = 4;
constexpr int64_t kRequests = 2;
constexpr int64_t kPages = 7;  // The last is not sealed, and not full.
constexpr int64_t kTokens = kPages * kPageTokens - 20;
constexpr Visible kSpecialised{kPageTokens, int64_t{5} * kPageTokens};

int64_t specialised_tokens = 0;

Visible AttendMiddlePages(const PageRun& offered, const AttendBuffers& buffers, Arena scratch) {
  PageRun run = offered;
  run.range = offered.range.Within(kSpecialised);
  specialised_tokens += run.range.size();
  return kNaiveKernel.attend(run, buffers, scratch);
}

// Requests over the same fib4 pages, so that they share a prefix unless they are deterministic.
class SpecialisedKernels : public testing::Test {
 protected:
  SpecialisedKernels() {
    layer_.heads = 1;
    layer_.key_dim = layer_.value_dim = kDim;
    for (const int kind : {kUnsealed, kSealed}) {
      const Format format = *Format::Parse(kind == kSealed ? "fib4" : "f16", "");
      const CpuCodec& codec = codecs_[kind].emplace(*Codec::Make(format, kDim, 0));
      const PageLayout layout(1, &codec.codec(), &codec.codec(), nullptr);
      pages_[kind].resize((kPages + 1) * layout.bytes);
      layer_.kinds[kind] = {pages_[kind].data(), layout, &codec, &codec};
    }
    Draw(pages_[kUnsealed].data(), std::ssize(pages_[kUnsealed]) / 2, Type::kF16);
    for (uint8_t& code : pages_[kSealed]) code = random_.Bits() & 0xFF;
    const PageLayout& sealed = layer_.sealed().layout;
    for (int page = 0; page < kPages; ++page) {
      table_.emplace_back(page, page + 1 < kPages);
      uint8_t* bytes = layer_.sealed().Page(page);
      Draw(bytes + sealed.keys.mean, kDim, Type::kF16);
      for (const SideLayout& side : {sealed.keys, sealed.values})
        for (int token = 0; token < kPageTokens; ++token)
          StoreFloat(Type::kBf16, 8, bytes + side.scales + token * kScaleBytes);
    }
    Draw(reinterpret_cast<uint8_t*>(queries_.data()), std::ssize(queries_), Type::kF32);
  }

  void Draw(uint8_t* to, int64_t count, Type type) {
    for (int64_t i = 0; i < count; ++i)
      StoreFloat(type, static_cast<float>(random_.Gaussian()), to + i * SizeOf(type));
  }

  static Tensor Rows(std::vector<float>& values, int64_t width) {
    return {"",
            reinterpret_cast<uint8_t*>(values.data()),
            Type::kF32,
            4,
            {1, kRequests, kGroup, width},
            {0, 4 * kGroup * width, 4 * width, 4}};
  }

  struct Result {
    std::vector<float> output = std::vector<float>(kRequests * kGroup * kDim);
    std::vector<float> lse = std::vector<float>(kRequests * kGroup);
  };

  Result Attend(const Kernels& kernels, const SpecialisedKernel& kernel, int splits, bool shares) {
    Result result;
    std::vector<AttentionRequest> requests;
    for (int64_t i = 0; i < kRequests; ++i)
      requests.push_back({{i, 1}, table_.data(), kTokens, {}, 0, i});
    AttentionArgs args;
    args.layer = &layer_;
    args.requests = requests;
    args.queries = Rows(queries_, kDim);
    args.output = Rows(result.output, kDim);
    args.lse = Rows(result.lse, 1);
    args.logits.scale = kLog2E / std::sqrt(float{kDim});
    args.splits = splits;
    args.deterministic = !shares;
    uint8_t buffer[4096];
    Tables tables(buffer, sizeof(buffer), true);
    AttentionRun run(kernels, &kernel, args, 1, tables);
    struct alignas(kCacheLine) Line {
      uint8_t bytes[kCacheLine];
    };
    std::vector<Line> memory(CeilDiv(run.Bytes(1), kCacheLine));
    run.Bind(memory.data()->bytes);
    run.Work(0);
    return result;
  }

 private:
  Random random_{1};
  LayerStorage layer_;
  std::optional<CpuCodec> codecs_[kPageKinds];
  std::vector<uint8_t> pages_[kPageKinds];
  std::vector<PageRef> table_;
  std::vector<float> queries_ = std::vector<float>(kRequests * kGroup * kDim);
};

// The naive kernel over every key is the reference: it decodes each token and sums in float64.
TEST_F(SpecialisedKernels, MergeWithTheGeneralKernelsKeys) {
  const SpecialisedKernel middle{"middle", kNaiveKernel.scratch_bytes, AttendMiddlePages};
  for (const InstructionSet& set : InstructionSets()) {
    const Result expected = Attend(*set.kernels, kNaiveKernel, 1, false);
    // With a split for each page, it takes all of some ranges and none of others.
    for (const int splits : {1, 2, int{kPages}}) {
      for (const bool shares : {false, true}) {
        SCOPED_TRACE(testing::Message() << set.name << ", " << splits << " splits, " << shares);
        specialised_tokens = 0;
        const Result found = Attend(*set.kernels, middle, splits, shares);
        EXPECT_EQ(specialised_tokens, kSpecialised.size() * (shares ? 1 : kRequests));
        double error = 0;
        double size = 0;
        for (size_t i = 0; i < found.output.size(); ++i) {
          error += std::pow(found.output[i] - expected.output[i], 2);
          size += std::pow(expected.output[i], 2);
        }
        EXPECT_LT(std::sqrt(error / size), 0.015);
        for (size_t i = 0; i < found.lse.size(); ++i)
          EXPECT_NEAR(found.lse[i], expected.lse[i], 0.01);
      }
    }
  }
}

}  // namespace
}  // namespace kvs::cpu
