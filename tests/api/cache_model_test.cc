// Random operations on a cache, checked against a plain model of its pages.
#include <gtest/gtest.h>

#include <memory>
#include <set>

#include "support/errors.h"
#include "support/reference.h"

namespace kvsift::test {
namespace {

KVSIFT_KERNEL_SUITE(CacheModel);

constexpr int64_t kSealAfter = 64;

// Pages never change, so two sequences share one exactly when they hold the same pointer.
struct ModelPage {
  Tokens tokens;  // As they read back. Rows past the sequence's length are stale.
  bool sealed;
};

struct ModelSequence {
  std::vector<std::shared_ptr<const ModelPage>> pages;
  int64_t length = 0;
};

// Pairs a one-layer cache with its model, and applies each operation to both.
class Simulation {
 public:
  Simulation(kvs_context* context, const kvs_layer& layer, int64_t budget, uint64_t seed)
      : layer_(layer),
        cache_(context, {layer}, Budget(budget)),
        sealer_(context, {layer}),
        random_(seed) {}

  void Step() {
    if (sequences_.empty()) {
      sequences_.push_back(cache_.NewSequence());
      models_.emplace_back();
    }
    const int64_t chosen = random_.Between(0, std::ssize(sequences_) - 1);
    const int64_t action = random_.Between(0, 9);
    if (action < 5) {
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

  // A sealed page depends only on its own tokens, so another cache can say what it will hold.
  Tokens Sealed(const Tokens& page) const {
    const Sequence scratch = sealer_.NewSequence();
    for (int copy = 0; copy < 3; ++copy) scratch.Append(page);
    return scratch.Read().Rows(kPage, 2 * kPage);
  }

  void AppendToModel(ModelSequence& model, const Tokens& tokens) const {
    Tokens tail = tokens;
    if (const int64_t used = model.length % kPage; used != 0) {
      tail = model.pages.back()->tokens.Rows(0, used);
      tail.Extend(tokens);
      model.pages.pop_back();
    }
    for (int64_t begin = 0; begin < tail.count(); begin += kPage) {
      const Tokens rows = tail.Rows(begin, std::min(tail.count(), begin + kPage));
      model.pages.push_back(std::make_shared<ModelPage>(ModelPage{rows.Rounded(kHalf), false}));
    }
    model.length += tokens.count();
    for (int64_t i = 1; (i + 1) * kPage + kSealAfter <= model.length; ++i) {
      if (model.pages[i]->sealed) continue;
      model.pages[i] = std::make_shared<ModelPage>(ModelPage{Sealed(model.pages[i]->tokens), true});
    }
  }

  // Appends, with or without a reservation and attention. A full budget may refuse.
  void Grow(int64_t chosen) {
    const Sequence& sequence = sequences_[chosen];
    const int64_t count = random_.Between(1, random_.Between(0, 1) == 0 ? 4 : 250);
    const Tokens tokens = GaussianTokens(layer_, count, random_);
    const bool reserve = random_.Between(0, 1) == 0;
    const int32_t code = CodeOf(reserve ? sequence.TryReserve(count) : sequence.TryAppend(tokens));
    if (code != KVS_OK) {
      EXPECT_EQ(code, KVS_RESOURCE_EXHAUSTED);
      EXPECT_GT(sequence.ReserveCost(count), cache_.Usage().bytes_free);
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
    sequences_[chosen].Truncate(model.length);
  }

  kvs_layer layer_;
  Cache cache_;
  Cache sealer_;
  Random random_;
  std::vector<Sequence> sequences_;
  std::vector<ModelSequence> models_;
  int64_t refusals_ = 0;
};

TEST_P(CacheModel, RandomOperationsAgreeWithTheModelHeavy) {
  uint64_t seed = 0;
  for (const char* format : {"fib4", "fib3", "fp8"}) {
    Simulation simulation(context(), Layer(2, 16, format), 130'000, ++seed);
    for (int step = 0; step < 300; ++step) {
      SCOPED_TRACE(testing::Message() << format << ", step " << step);
      simulation.Step();
      ASSERT_NO_FATAL_FAILURE(simulation.ExpectAgreement());
    }
    EXPECT_GT(simulation.refusals(), 0) << "the budget was never reached";
  }
}

}  // namespace
}  // namespace kvsift::test
