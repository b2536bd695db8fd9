// Random shifts among appends, cuts, forks, saves and publications, against the keys that a caller
// would hold if it turned them itself.
#include <gtest/gtest.h>

#include <algorithm>

#include "api/shifting.h"
#include "support/store.h"

namespace kvsift::test {
namespace {

using ShiftModel = ContextTest;

struct Conversation {
  Tokens tokens;  // Turned to their present positions, and never rounded.
  Ids ids;
  int64_t in_place = INT64_MAX;
};

class ShiftSimulation {
 public:
  // `error` bounds the format's.
  ShiftSimulation(const Model& model, const Rope* rope, double error, uint64_t seed)
      : model_(model), rope_(rope), error_(error), random_(seed) {}

  void Step() {
    if (sequences_.empty()) {
      Sequence empty = model_.cache().NewSequence();
      const Tokens none = GaussianTokens(empty.Described(0), 0, random_);
      Add(std::move(empty), {none, {}});
    }
    const int64_t chosen = random_.Between(0, std::ssize(sequences_) - 1);
    const int64_t action = sequences_.size() > 3 ? 19 : random_.Between(0, 18);
    if (action == 19) {
      sequences_.erase(sequences_.begin() + chosen);
      conversations_.erase(conversations_.begin() + chosen);
      return;
    }
    const Sequence& sequence = sequences_[chosen];
    Conversation& conversation = conversations_[chosen];
    if (action < 8) return Grow(sequence, conversation);
    if (action < 13) return ShiftSome(sequence, conversation);
    if (action < 16) return Cut(sequence, conversation);
    if (action < 17) return Add(sequence.Fork(), conversation);
    if (action < 18) return SaveAndLoad(sequence, conversation);
    PublishAndFind(sequence, conversation);
  }

  void ExpectAgreement() const {
    for (size_t index = 0; index < sequences_.size(); ++index) {
      const Tokens held = ReadAll(sequences_[index]);
      const Tokens wanted = WithoutFreed(conversations_[index].tokens, sequences_[index]);
      ASSERT_EQ(held.count(), wanted.count());
      for (int64_t first = 0; first < held.count(); first += kPage) {
        const int64_t end = std::min(first + kPage, held.count());
        ASSERT_TRUE(Near(held.Rows(first, end), wanted.Rows(first, end), error_)) << first;
      }
    }
  }

  int64_t shifts() const { return shifts_; }

 private:
  static bool Near(const Tokens& actual, const Tokens& expected, double error) {
    return Identical(actual, expected) || (RelativeError(actual.keys, expected.keys) <= error &&
                                           RelativeError(actual.values, expected.values) <= error);
  }

  void Add(Sequence sequence, Conversation conversation) {
    sequences_.push_back(std::move(sequence));
    conversations_.push_back(std::move(conversation));
  }

  // A reservation must be enough, whatever the shifts have left.
  void Grow(const Sequence& sequence, Conversation& conversation) {
    const kvs_layer& layer = sequence.Described(0);
    const int64_t most = sequence.Length() > 700 || random_.Between(0, 2) == 0 ? 4 : 300;
    const Tokens tokens = GaussianTokens(layer, random_.Between(1, most), random_);
    Must(sequence.TryReserve(tokens.count()));
    const int64_t reserved = model_.cache().BytesUsed();
    const int64_t half = tokens.count() / 2;
    sequence.Append(tokens.Rows(0, half));
    const Tokens fresh = tokens.Rows(half, tokens.count());
    const Array queries =
        Gaussian({std::min<int64_t>(fresh.count(), 3), 8, layer.key_dim}, random_);
    EXPECT_TRUE(AttendsToWhatItHolds(sequence, queries, &fresh));
    EXPECT_LE(model_.cache().BytesUsed(), reserved);
    conversation.tokens.Extend(tokens);
    conversation.ids = Joined(conversation.ids, CountingIds(tokens.count(), next_id_));
    next_id_ += static_cast<int32_t>(tokens.count());
  }

  void ShiftSome(const Sequence& sequence, Conversation& conversation) {
    const int64_t pages = sequence.Length() / kPage;
    const int64_t least = WholePages(sequence.Described(0).keep_first) / kPage;
    if (pages <= least) return;
    const int64_t keep =
        kPage * (random_.Between(0, 1) == 0 ? least : random_.Between(least, pages - 1));
    const int64_t drop = kPage * random_.Between(1, pages - keep / kPage);
    const Tokens before = ReadAll(sequence);
    const int64_t bytes = model_.cache().BytesUsed();
    ASSERT_EQ(Shift(sequence, keep, drop), drop);
    EXPECT_LE(model_.cache().BytesUsed(), bytes);
    EXPECT_TRUE(Near(ReadAll(sequence),
                     WithoutFreed(AfterShift(before, rope_, keep, drop), sequence), 1e-6));
    conversation.tokens = AfterShift(conversation.tokens, rope_, keep, drop);
    conversation.ids.erase(conversation.ids.begin() + keep, conversation.ids.begin() + keep + drop);
    conversation.in_place = std::min(conversation.in_place, keep);
    ++shifts_;
  }

  void Cut(const Sequence& sequence, Conversation& conversation) {
    const int64_t deepest = random_.Between(0, 1) == 0 ? 100 : sequence.Length();
    const int64_t length = std::max<int64_t>(sequence.Length() - random_.Between(0, deepest), 0);
    const int32_t code = CodeOf(kvs_sequence_truncate(sequence.get(), length));
    if (code == KVS_FAILED_PRECONDITION && sequence.First() > 0) return;
    ASSERT_EQ(code, KVS_OK);
    conversation.tokens = conversation.tokens.Rows(0, length);
    conversation.ids.resize(length);
    if (length <= conversation.in_place) conversation.in_place = INT64_MAX;
  }

  void SaveAndLoad(const Sequence& sequence, const Conversation& conversation) {
    const std::string bytes = Saved(sequence);
    auto partial = Sized<kvs_save_options>();
    partial.start = random_.Between(0, 1) * random_.Between(0, sequence.Length());
    Sequence loaded =
        model_.Load(Saved(sequence, &partial), partial.start > 0 ? &sequence : nullptr);
    EXPECT_TRUE(Identical(ReadAll(loaded), ReadAll(sequence)));
    EXPECT_TRUE(Saved(loaded) == bytes);
    Add(std::move(loaded), conversation);
  }

  void PublishAndFind(const Sequence& sequence, const Conversation& conversation) {
    const int64_t hit = Publish(sequence, PromptOf(conversation.ids));
    ASSERT_LE(hit, conversation.in_place);
    if (sequence.First() == 0) {
      EXPECT_GT(hit + kPage, std::min(conversation.in_place, sequence.Length()));
    }
    Add(model_.Find(PromptOf(conversation.ids)),
        {conversation.tokens.Rows(0, hit),
         {conversation.ids.begin(), conversation.ids.begin() + hit}});
  }

  const Model& model_;
  const Rope* rope_;
  double error_;
  Random random_;
  std::vector<Sequence> sequences_;
  std::vector<Conversation> conversations_;
  int32_t next_id_ = 0;
  int64_t shifts_ = 0;
};

void Simulate(kvs_context* context, const kvs_layer& layer, const Rope* rope, double error,
              int64_t delay = kPage) {
  kvs_cache_options options = Budget();
  options.recent_tokens = options.max_rollback = delay;
  const Model model(context, {layer}, options);
  const int steps = GpuUnderTest() != nullptr ? 40 : 400;
  {
    ShiftSimulation simulation(model, rope, error, layer.window + layer.keep_first + delay + 1);
    for (int step = 0; step < steps; ++step) {
      SCOPED_TRACE(testing::Message() << "step " << step);
      ASSERT_NO_FATAL_FAILURE(simulation.Step());
      ASSERT_NO_FATAL_FAILURE(simulation.ExpectAgreement());
    }
    EXPECT_GE(simulation.shifts(), steps / 20);
  }
  model.Evict();
  EXPECT_EQ(model.cache().BytesUsed(), 0);
}

constexpr double kFib4Error = 0.25;  // Of a few tokens.
constexpr double kHalfError = 1e-3;

TEST_F(ShiftModel, SealedPages) {
  const Rope rope(16);
  const kvs_rope fields = rope.Fields();
  Simulate(context(), RopedLayer(Layer(1, 32), fields), &rope, kFib4Error);
}

TEST_F(ShiftModel, PagesThatAreSealedAtOnceHeavy) {
  const Rope rope(4, 2, true);
  const kvs_rope fields = rope.Fields();
  Simulate(context(), RopedLayer(Layer(2, 16), fields), &rope, kFib4Error, KVS_NONE);
  Simulate(context(), RopedLayer(IndexedLayer(Layer(1, 16, "f16")), fields), &rope, kHalfError,
           KVS_NONE);
}

TEST_F(ShiftModel, ValuesInKeysHeavy) {
  const Rope rope(4, 24, true);
  const kvs_rope fields = rope.Fields();
  kvs_layer layer = RopedLayer(Layer(1, 32), fields);
  layer.value_dim = 24;
  layer.flags = KVS_LAYER_VALUES_IN_KEYS;
  Simulate(context(), layer, &rope, kFib4Error);
}

TEST_F(ShiftModel, WindowsHeavy) {
  const Rope rope(8);
  const kvs_rope fields = rope.Fields();
  Simulate(context(), WindowedLayer(RopedLayer(Layer(1, 16), fields), 200), &rope, kFib4Error);
  Simulate(context(), WindowedLayer(Layer(1, 16, "f16"), 30), nullptr, kHalfError, KVS_NONE);
}

TEST_F(ShiftModel, WindowsThatKeepTheFirstTokens) {
  const Rope rope(8);
  const kvs_rope fields = rope.Fields();
  const kvs_layer layer = RopedLayer(Layer(1, 16), fields);
  Simulate(context(), KeepingLayer(layer, 200, 4), &rope, kFib4Error);
  Simulate(context(), KeepingLayer(layer, 40, 130), &rope, kFib4Error, KVS_NONE);
}

}  // namespace
}  // namespace kvsift::test
