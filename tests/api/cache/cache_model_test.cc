// Random operations on a cache, checked against a plain model of its pages.
#include <gtest/gtest.h>

#include <algorithm>
#include <memory>
#include <set>
#include <utility>

#include "support/errors.h"
#include "support/reference.h"
#include "support/sealed_pool.h"

namespace kvsift::test {
namespace {

KVSIFT_KERNEL_SUITE(CacheModel);

constexpr int64_t kSealAfter = 64;

// Pages never change, so two sequences share one exactly when they hold the same pointer.
struct ModelPage {
  Tokens tokens;  // As they read back. Rows past the sequence's length are stale.
  bool sealed;
  std::vector<uint8_t> bytes = {};  // If it is sealed.
};

struct ModelSequence {
  std::vector<std::shared_ptr<const ModelPage>> pages;
  int64_t length = 0;
  // The sealed page that was cut and reopened, until it is sealed again, and its place.
  std::shared_ptr<const ModelPage> reopened;
  size_t reopened_at = 0;
};

// Pairs a one-layer cache with its model, and applies each operation to both.
class Simulation {
 public:
  Simulation(kvs_context* context, const kvs_layer& layer, int64_t budget, uint64_t seed)
      : layer_(layer),
        cache_(context, {layer}, Budget(budget)),
        sealer_(context, layer, 1),
        random_(seed) {}

  void Step() {
    if (sequences_.empty()) {
      sequences_.push_back(cache_.NewSequence());
      models_.emplace_back();
    }
    const int64_t chosen = random_.Between(0, std::ssize(sequences_) - 1);
    const int64_t action = random_.Between(-1, 9);
    if (action < 0) {
      Shift(chosen);
    } else if (action < 5) {
      Grow(chosen);
    } else if (action < 7) {
      Truncate(chosen);
    } else if (action < 9 && sequences_.size() < 6) {
      sequences_.push_back(sequences_[chosen].Fork());
      models_.push_back(models_[chosen]);
    } else {
      sequences_.erase(sequences_.begin() + chosen);
      models_.erase(models_.begin() + chosen);
    }
  }

  void ExpectAgreement() const {
    std::set<const ModelPage*> sealed;
    std::set<const ModelPage*> unsealed;
    for (size_t i = 0; i < models_.size(); ++i) {
      ASSERT_TRUE(Identical(sequences_[i].Read(), Contents(models_[i]))) << "sequence " << i;
      for (const auto& page : models_[i].pages)
        (page->sealed ? sealed : unsealed).insert(page.get());
      if (models_[i].reopened != nullptr) sealed.insert(models_[i].reopened.get());
    }
    const kvs_cache_usage usage = cache_.Usage();
    ASSERT_EQ(usage.sealed_pages, std::ssize(sealed));
    ASSERT_EQ(usage.unsealed_pages, std::ssize(unsealed));
    ASSERT_EQ(usage.bytes_used, usage.sealed_pages * cache_.Info().sealed_page_bytes +
                                    usage.unsealed_pages * cache_.Info().unsealed_page_bytes);
    ASSERT_GE(usage.bytes_free, 0);
  }

  int64_t refusals() const { return refusals_; }

 private:
  Tokens Contents(const ModelSequence& model) const {
    const Array none({0, layer_.kv_heads, layer_.key_dim});
    Tokens all{none, none};
    for (const auto& page : model.pages) all.Extend(page->tokens);
    return all.Rows(0, model.length);
  }

  // Gaussian keys have divisors of 1, so a caller's pool can say what a page will hold.
  ModelPage Sealed(const Tokens& page, const ModelPage* reopened) {
    std::ranges::fill(sealer_.bytes().bytes(), 0);
    if (reopened != nullptr) sealer_.bytes().bytes() = reopened->bytes;
    Must(sealer_.TrySeal(page));
    return {sealer_.Read(), true, sealer_.bytes().bytes()};
  }

  void AppendToModel(ModelSequence& model, const Tokens& tokens) {
    Tokens tail = tokens;
    if (const int64_t used = model.length % kPage; used != 0) {
      tail = model.pages.back()->tokens.Rows(0, used);
      tail.Extend(tokens);
      if (model.pages.back()->sealed) {
        model.reopened = model.pages.back();
        model.reopened_at = model.pages.size() - 1;
      }
      model.pages.pop_back();
    }
    for (int64_t begin = 0; begin < tail.count(); begin += kPage) {
      const Tokens rows = tail.Rows(begin, std::min(tail.count(), begin + kPage));
      model.pages.push_back(std::make_shared<ModelPage>(ModelPage{rows.Rounded(kHalf), false}));
    }
    model.length += tokens.count();
    for (int64_t i = 1; (i + 1) * kPage + kSealAfter <= model.length; ++i) {
      if (model.pages[i]->sealed) continue;
      // A reopened page is the first that is not sealed.
      const auto reopened = std::exchange(model.reopened, nullptr);
      model.pages[i] = std::make_shared<ModelPage>(Sealed(model.pages[i]->tokens, reopened.get()));
    }
  }

  // The model does not change.
  void AppendAndUndo(const Sequence& sequence, const Tokens& tokens) const {
    kvs_sequence* handle = sequence.get();
    const int64_t count = tokens.count();
    if (CodeOf(kvs_batch_begin(&handle, 1, &count, 0, nullptr)) == KVS_RESOURCE_EXHAUSTED) return;
    sequence.Append({tokens.values, tokens.keys});
    Must(kvs_batch_undo(&handle, 1));
  }

  // Appends, with or without a reservation and attention. A full budget may refuse.
  void Grow(int64_t chosen) {
    const Sequence& sequence = sequences_[chosen];
    const int64_t count = random_.Between(1, random_.Between(0, 1) == 0 ? 4 : 250);
    const Tokens tokens = GaussianTokens(layer_, count, random_);
    const bool reserve = random_.Between(0, 1) == 0;
    if (count % 3 == 0) AppendAndUndo(sequence, tokens);
    if (kvs_error* error = reserve ? sequence.TryReserve(count) : sequence.TryAppend(tokens)) {
      // Only where all sizes share one block, as on AMD, can free bytes be of no use.
      const bool fits = sequence.ReserveCost(count) <= cache_.Usage().bytes_free;
      EXPECT_TRUE(Fails(error, KVS_RESOURCE_EXHAUSTED, {fits ? "gaps" : "budget"}));
      ++refusals_;
      return;
    }
    if (reserve) {
      Tokens visible = Contents(models_[chosen]);
      visible.Extend(tokens);
      const Array queries = Gaussian({std::min<int64_t>(count, 3), 8, layer_.key_dim}, random_);
      EXPECT_TRUE(Matches(sequence.Attend(queries, &tokens), ReferenceAttention(queries, visible),
                          KernelTolerance(layer_)));
    }
    AppendToModel(models_[chosen], tokens);
  }

  void Truncate(int64_t chosen) {
    ModelSequence& model = models_[chosen];
    const int64_t deepest = random_.Between(0, 1) == 0 ? kSealAfter : model.length;
    model.length -= random_.Between(0, std::min(deepest, model.length));
    model.pages.resize((model.length + kPage - 1) / kPage);
    if (model.reopened_at >= model.pages.size()) model.reopened = nullptr;
    sequences_[chosen].Truncate(model.length);
  }

  // Without RoPE, pages only move.
  void Shift(int64_t chosen) {
    ModelSequence& model = models_[chosen];
    const int64_t whole = model.length / kPage;
    if (whole < 2) return;
    const int64_t keep = random_.Between(1, whole - 1);
    const int64_t drop = random_.Between(1, whole - keep);
    Must(kvs_sequence_shift(sequences_[chosen].get(), keep * kPage, drop * kPage, nullptr));
    model.pages.erase(model.pages.begin() + keep, model.pages.begin() + keep + drop);
    model.length -= drop * kPage;
    if (std::cmp_greater_equal(model.reopened_at, keep + drop)) {
      model.reopened_at -= drop;
    } else if (std::cmp_greater_equal(model.reopened_at, keep)) {
      model.reopened = nullptr;
    }
  }

  kvs_layer layer_;
  Cache cache_;
  SealedPool sealer_;
  Random random_;
  std::vector<Sequence> sequences_;
  std::vector<ModelSequence> models_;
  int64_t refusals_ = 0;
};

TEST_P(CacheModel, RandomOperationsAgreeWithTheModelHeavy) {
  uint64_t seed = 0;
  for (const char* format : {"fib4", "fib3", "fp8"}) {
    Simulation simulation(context(), Layer(2, 16, format), 130'000, ++seed);
    for (int step = 0; step < 400; ++step) {
      SCOPED_TRACE(testing::Message() << format << ", step " << step);
      simulation.Step();
      ASSERT_NO_FATAL_FAILURE(simulation.ExpectAgreement());
    }
    EXPECT_GT(simulation.refusals(), 0) << "the budget was never reached";
  }
}

}  // namespace
}  // namespace kvsift::test
