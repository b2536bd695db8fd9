// One sequence's decode keeps many threads busy. Work is counted, so no test needs those threads.
#include <gtest/gtest.h>

#include <algorithm>
#include <vector>

#include "cpu/attention/schedule.h"
#include "cpu/runtime/executor.h"
#include "cpu/sparse/sampled_head.h"

namespace kvs::cpu {
namespace {

constexpr int kHeadSize = 128;
constexpr int64_t kQueriesPerHead = 4;

// The busiest worker's tokens over an even share, when whichever is free takes the next item.
double Imbalance(const std::vector<int64_t>& item_tokens, int workers) {
  std::vector<int64_t> loads(workers);
  int64_t total = 0;
  for (const int64_t tokens : item_tokens) {
    *std::ranges::min_element(loads) += tokens;
    total += tokens;
  }
  return static_cast<double>(std::ranges::max(loads) * workers) / static_cast<double>(total);
}

// The shapes of a decode step over sealed pages, which are never read.
struct CountedDecode {
  CountedDecode(int heads, int64_t tokens) : table(CeilDiv(tokens, kPageTokens), {0, true}) {
    layer.heads = heads;
    layer.key_dim = layer.value_dim = kHeadSize;
    request = {{0, 1}, table.data(), tokens, {}, 0, 0};
    args.layer = &layer;
    args.requests = {&request, 1};
    args.queries = {"", nullptr, Type::kF32, 4, {1, 1, heads * kQueriesPerHead, kHeadSize}, {}};
  }

  std::vector<PageRef> table;
  LayerStorage layer;
  AttentionRequest request;
  AttentionArgs args;
};

void ExpectEvenDenseDecode(int64_t tokens, double most_imbalance) {
  for (int heads = 1; heads <= 8; ++heads) {
    const CountedDecode decode(heads, tokens);
    for (int threads = 16; threads <= 128; ++threads) {
      SCOPED_TRACE(testing::Message() << heads << " KV heads, " << threads << " threads");
      uint8_t buffer[4096];
      Tables tables(buffer, sizeof(buffer), true);
      const Schedule schedule(decode.args, threads, tables);
      std::vector<int64_t> item_tokens;
      int64_t total = 0;
      for (int64_t item = 0; item < schedule.items(); ++item) {
        const Block& block = schedule.BlockOf(item);
        item_tokens.push_back(block.SplitRange(item - block.first_item).size() * block.heads);
        total += item_tokens.back();
      }
      ASSERT_EQ(total, heads * tokens);
      const int workers = WorkersWorthWaking(schedule.nanoseconds(), threads);
      // Only a single head of a short sequence is too little work for them all.
      ASSERT_GE(workers, heads * tokens >= 65536 ? threads : std::min(threads, 100));
      ASSERT_LE(Imbalance(item_tokens, workers), most_imbalance);
    }
  }
}

// A thread may have only five pages here, so that one more is a fifth.
TEST(EvenWork, DenseDecodeOf32kTokens) { ExpectEvenDenseDecode(32768, 1.25); }
TEST(EvenWork, DenseDecodeOf128kTokens) { ExpectEvenDenseDecode(131072, 1.15); }
TEST(EvenWork, DenseDecodeOfAMillionTokens) { ExpectEvenDenseDecode(1000003, 1.15); }

// A thread may have only a span or two of tokens, and spans are not cut.
TEST(EvenWork, ScanOfASampledDecode) {
  for (const int64_t tokens : {131072 - 192, 1000000}) {
    for (int heads = 1; heads <= 8; ++heads) {
      const int64_t parts = CeilDiv(tokens, SampledHead::PartTokens(tokens, heads));
      for (int threads = 16; threads <= 128; ++threads) {
        SCOPED_TRACE(testing::Message() << heads << " KV heads, " << threads << " threads");
        const int64_t pieces = SampledHead::ScanPieces(tokens, parts, heads, threads);
        ASSERT_GE(pieces, parts);
        std::vector<int64_t> item_tokens;
        for (int head = 0; head < heads; ++head) {
          int64_t scanned = 0;
          for (int64_t piece = 0; piece < pieces; ++piece) {
            const RowRange range = SampledHead::ScanPiece(tokens, pieces, piece);
            ASSERT_EQ(range.first, scanned);
            ASSERT_EQ(range.first % kSpanTokens, 0);
            scanned += item_tokens.emplace_back(range.count);
          }
          ASSERT_EQ(scanned, tokens);
        }
        const double share = static_cast<double>(heads * tokens) / threads;
        ASSERT_LE(Imbalance(item_tokens, threads), 1.1 + kSpanTokens / share);
      }
    }
  }
}

// Its parts cannot depend on the threads, since their sums would then differ.
TEST(EvenWork, DrawOfASampledDecode) {
  for (int heads = 1; heads <= 8; ++heads) {
    const auto parts = [heads](int64_t tokens) {
      return heads * CeilDiv(tokens, SampledHead::PartTokens(tokens, heads));
    };
    EXPECT_GE(parts(131072), 32) << heads;
    EXPECT_GE(parts(1 << 20), 64 * heads) << heads;
  }
}

}  // namespace
}  // namespace kvs::cpu
