// Random appends, forks, cuts, saves, loads, moves, publications and closings, against plain
// models.
#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <map>
#include <set>

#include "support/errors.h"
#include "support/index.h"
#include "support/store.h"

namespace kvsift::test {
namespace {

using StoreModel = ContextTest;

// A number for each page of one plain layer. Two holders share a page if its number is equal.
using PageNumbers = std::vector<int64_t>;

struct Holder {
  Ids ids;
  PageNumbers pages;
};

Ids FirstIds(const Ids& ids, int64_t count) { return {ids.begin(), ids.begin() + count}; }
int64_t PagesFor(int64_t tokens) { return (tokens + kPage - 1) / kPage; }

// The prefix store of a layer that neither seals nor has a window: the page that ends each prompt.
class PlainStore {
 public:
  Holder Find(const Ids& ids) const {
    int64_t length = std::ssize(ids);
    while (length > 0 && !ends_.contains(FirstIds(ids, length))) --length;
    Holder hit{FirstIds(ids, length), {}};
    for (int64_t page = 1; page <= PagesFor(length); ++page)
      hit.pages.push_back(ends_.at(FirstIds(ids, std::min(page * kPage, length))));
    return hit;
  }

  void Publish(const Holder& holder, int64_t length) {
    for (int64_t page = 0; page < PagesFor(length); ++page)
      ends_.emplace(FirstIds(holder.ids, std::min((page + 1) * kPage, length)), holder.pages[page]);
  }

  // A prompt goes if any of its pages does.
  void EvictAllBut(const std::set<int64_t>& held) {
    for (auto end = ends_.begin(); end != ends_.end();) {
      const int64_t before = (std::ssize(end->first) - 1) / kPage * kPage;
      const bool rooted = before == 0 || ends_.contains(FirstIds(end->first, before));
      end = rooted && held.contains(end->second) ? std::next(end) : ends_.erase(end);
    }
  }

  std::set<int64_t> Pages() const {
    std::set<int64_t> pages;
    for (const auto& [ids, page] : ends_) pages.insert(page);
    return pages;
  }

 private:
  std::map<Ids, int64_t> ends_;
};

// With `plain`, every hit and page count must be the model's. Otherwise contents and bounds must.
class StoreSimulation {
 public:
  StoreSimulation(const Model& model, const Model& spare, bool plain, uint64_t seed)
      : model_(model), spare_(spare), plain_(plain), random_(seed) {}

  void Step() {
    if (holders_.empty()) Add(model_.cache().NewSequence(), {});
    const int64_t chosen = random_.Between(0, std::ssize(holders_) - 1);
    const int64_t action = holders_.size() > 5 ? 19 : random_.Between(0, 19);
    if (action < 6) return Grow(chosen);
    if (action < 8) return Cut(chosen);
    if (action < 9) return Add(sequences_[chosen].Fork(), holders_[chosen]);
    if (action < 13) return PublishSome(chosen);
    if (action < 16) return FindSome();
    if (action < 17) return SaveAndLoad(chosen);
    if (action < 18 && random_.Between(0, 2) == 0) return EvictAll();
    if (action == 18) return Preempt(chosen);
    const int64_t left = model_.cache().BytesUsed() - sequences_[chosen].PrivateBytes();
    sequences_.erase(sequences_.begin() + chosen);
    EXPECT_EQ(model_.cache().BytesUsed(), left);
    holders_.erase(holders_.begin() + chosen);
  }

  void ExpectAgreement() const {
    for (size_t index = 0; index < holders_.size(); ++index)
      ASSERT_TRUE(model_.Holds(sequences_[index], holders_[index].ids)) << "sequence " << index;
    const kvs_cache_usage usage = model_.cache().Usage();
    const kvs_prefix_usage stored = model_.Stored();
    ASSERT_EQ(usage.sequences, std::ssize(holders_));
    ASSERT_GE(usage.bytes_free, 0);
    ASSERT_LE(stored.bytes_evictable, stored.bytes_stored);
    ASSERT_LE(stored.bytes_stored, usage.bytes_used);
    if (!plain_) return;
    const int64_t page_bytes = model_.cache().Info().unsealed_page_bytes;
    std::set<int64_t> all = store_.Pages();
    ASSERT_EQ(stored.bytes_stored, std::ssize(all) * page_bytes);
    all.merge(Held());
    ASSERT_EQ(usage.unsealed_pages, std::ssize(all));
    ASSERT_EQ(stored.bytes_evictable, (std::ssize(all) - std::ssize(Held())) * page_bytes);
  }

 private:
  void Add(Sequence sequence, Holder holder) {
    sequences_.push_back(std::move(sequence));
    holders_.push_back(std::move(holder));
  }

  std::set<int64_t> Held(int64_t except = -1) const {
    std::set<int64_t> pages;
    for (int64_t index = 0; index < std::ssize(holders_); ++index) {
      if (index != except) pages.insert(holders_[index].pages.begin(), holders_[index].pages.end());
    }
    return pages;
  }

  // Nearly all ids are 0, so that prompts often agree for a while.
  Ids MoreIds(const Ids& ids) {
    Ids more(random_.Between(1, random_.Between(0, 1) == 0 ? 4 : 200));
    if (random_.Between(0, 2) == 0) more[random_.Between(0, std::ssize(more) - 1)] = 1;
    return Joined(ids, more);
  }

  // The models do not change.
  void FeedAndUndo(const Sequence& sequence, const Ids& ids, int64_t count) const {
    kvs_sequence* handle = sequence.get();
    if (CodeOf(kvs_batch_begin(&handle, 1, &count, 0, nullptr)) == KVS_RESOURCE_EXHAUSTED) return;
    for (int64_t layer = 0; layer <= count % model_.layers(); ++layer)
      model_.FeedLayer(sequence, Joined(ids, CountingIds(count, 7)), layer);
    Must(kvs_batch_undo(&handle, 1));
  }

  void Grow(int64_t chosen) {
    Holder& holder = holders_[chosen];
    const Ids ids = MoreIds(holder.ids);
    if (ids.size() % 3 == 0) FeedAndUndo(sequences_[chosen], holder.ids, std::ssize(ids) % 150);
    if (const int32_t code = CodeOf(model_.TryFeed(sequences_[chosen], ids)); code != KVS_OK) {
      EXPECT_EQ(code, KVS_RESOURCE_EXHAUSTED);
      EXPECT_GT(sequences_[chosen].ReserveCost(std::ssize(ids) - std::ssize(holder.ids)),
                model_.cache().Usage().bytes_free + model_.Stored().bytes_evictable);
      return;
    }
    if (holder.ids.size() % kPage != 0 && (Held(chosen).contains(holder.pages.back()) ||
                                           store_.Pages().contains(holder.pages.back()))) {
      holder.pages.pop_back();
    }
    holder.ids = ids;
    AddPages(holder);
  }

  void AddPages(Holder& holder) {
    while (std::ssize(holder.pages) < PagesFor(std::ssize(holder.ids)))
      holder.pages.push_back(next_page_++);
  }

  void Cut(int64_t chosen) {
    Holder& holder = holders_[chosen];
    const int64_t length = std::max<int64_t>(std::ssize(holder.ids) - random_.Between(0, 100), 0);
    const int32_t code = CodeOf(kvs_sequence_truncate(sequences_[chosen].get(), length));
    if (code == KVS_FAILED_PRECONDITION && !plain_) return;
    EXPECT_EQ(code, KVS_OK);
    holder.ids.resize(length);
    holder.pages.resize(PagesFor(length));
  }

  void PublishSome(int64_t chosen) {
    const Holder& holder = holders_[chosen];
    const int64_t all = std::ssize(holder.ids);
    const Ids ids =
        FirstIds(holder.ids, random_.Between(0, 1) == 0 ? all : random_.Between(0, all));
    const int64_t hit = Publish(sequences_[chosen], PromptOf(ids));
    EXPECT_EQ(hit, model_.HitLength(PromptOf(ids)));
    store_.Publish(holder, std::ssize(ids));
    published_.push_back(ids);
  }

  void FindSome() {
    const int64_t newest = std::ssize(published_) - 1;
    const Ids& known = published_[random_.Between(std::max<int64_t>(newest - 9, 0), newest)];
    const Ids ids = MoreIds(
        FirstIds(known, std::max<int64_t>(std::ssize(known) - random_.Between(0, 1) * 70, 0)));
    Sequence hit = model_.Find(PromptOf(ids));
    Holder holder = plain_ ? store_.Find(ids) : Holder{FirstIds(ids, hit.Length()), {}};
    AddPages(holder);
    Add(std::move(hit), std::move(holder));
  }

  // A copy shares the full pages that `prefix` has for the same tokens.
  Holder Sharing(const Ids& ids, const Holder& prefix) {
    const int64_t pages = (std::ranges::mismatch(ids, prefix.ids).in1 - ids.begin()) / kPage;
    Holder holder{ids, {prefix.pages.begin(), prefix.pages.begin() + (plain_ ? pages : 0)}};
    AddPages(holder);
    return holder;
  }

  void SaveAndLoad(int64_t chosen) {
    const Ids ids = holders_[chosen].ids;
    const Ids given = random_.Between(0, 1) == 0 ? ids : Ids();
    const std::string bytes = SavedFrom(sequences_[chosen], 0, given);
    std::unique_ptr<Sequence> loaded;
    const int32_t code = CodeOf(model_.TryLoad(OpenBytes(bytes).get(), loaded));
    if (code == KVS_RESOURCE_EXHAUSTED && !plain_) return;
    ASSERT_EQ(code, KVS_OK);
    EXPECT_EQ(model_.Contents(*loaded), model_.Contents(sequences_[chosen]));
    Add(std::move(*loaded), Sharing(ids, store_.Find(given)));
  }

  // Brings a sequence back onto any other, through a partial file or the spare cache.
  void Preempt(int64_t chosen) {
    const int64_t onto = random_.Between(0, std::ssize(holders_) - 1);
    const Ids ids = holders_[chosen].ids;
    const int64_t common = std::ranges::mismatch(ids, holders_[onto].ids).in1 - ids.begin();
    const int64_t start = random_.Between(0, std::ssize(ids));
    std::unique_ptr<Sequence> back;
    int32_t code = KVS_OK;
    if (random_.Between(0, 1) == 0) {
      auto options = Sized<kvs_load_options>();
      options.onto = sequences_[onto].get();
      code = CodeOf(
          model_.TryLoad(OpenBytes(SavedFrom(sequences_[chosen], start)).get(), back, &options));
      if (plain_) EXPECT_EQ(code == KVS_OK, start / kPage <= common / kPage);
      if (code == KVS_FAILED_PRECONDITION) return;
    } else {
      back = std::make_unique<Sequence>(sequences_[chosen].Fork());
      Must(kvs_sequence_move(back->get(), spare_.cache().get(), nullptr, nullptr, nullptr));
      code = CodeOf(kvs_sequence_move(back->get(), model_.cache().get(), sequences_[onto].get(),
                                      nullptr, nullptr));
    }
    if (code == KVS_RESOURCE_EXHAUSTED && !plain_) return;
    ASSERT_EQ(code, KVS_OK);
    EXPECT_EQ(model_.Contents(*back), model_.Contents(sequences_[chosen]));
    Add(std::move(*back), Sharing(ids, holders_[onto]));
  }

  void EvictAll() {
    const int64_t evictable = model_.Stored().bytes_evictable;
    EXPECT_EQ(model_.Evict(), evictable);
    store_.EvictAllBut(Held());
  }

  const Model& model_;
  const Model& spare_;  // Its layers are the same but for an index.
  bool plain_;
  Random random_;
  std::vector<Sequence> sequences_;
  std::vector<Holder> holders_;
  PlainStore store_;
  std::vector<Ids> published_{{}};
  int64_t next_page_ = 0;
};

void Simulate(kvs_context* context, std::vector<kvs_layer> layers, const kvs_cache_options& options,
              bool plain, int seeds) {
  const Model model(context, layers, options);
  layers[0].index = layers[0].index == nullptr ? "fib1" : nullptr;
  const Model spare(context, layers);
  for (int seed = 0; seed < seeds; ++seed) {
    {
      StoreSimulation simulation(model, spare, plain, seed);
      for (int step = 0; step < 250; ++step) {
        SCOPED_TRACE(testing::Message() << "seed " << seed << ", step " << step);
        simulation.Step();
        ASSERT_NO_FATAL_FAILURE(simulation.ExpectAgreement());
      }
    }
    model.Evict();
    ASSERT_EQ(model.cache().BytesUsed(), 0);
    ASSERT_EQ(model.Stored().prefixes, 0);
  }
  EXPECT_GT(model.Stored().tokens_found, int64_t{1000} * seeds);
}

TEST_F(StoreModel, HitsAndPageCountsAreThoseOfThePlainModel) {
  Simulate(context(), {Layer(1, 8, "f16")}, Budget(), true, 6);
}

TEST_F(StoreModel, MixedLayersKeepTheirContentsUnderATightBudget) {
  Simulate(context(), MixedLayers(), Budget(300'000), false, 3);
}

TEST_F(StoreModel, HandlesCanBeDestroyedInAnyOrder) {
  const Ids ids = CountingIds(200);
  const kvs_prompt prompt = PromptOf(ids);
  const Array query = Gaussian({1, 1, 8}, random());
  const kvs_layer layer = IndexedLayer(Layer(1, 8));
  std::vector<int> order{0, 1, 2, 3, 4, 5};
  do {
    Context context = MakeContext(1);
    auto model = std::make_unique<Model>(context.get(), std::vector{layer});
    Sequence publisher = model->Fed(ids);
    Publish(publisher, prompt);
    const std::string bytes = Saved(publisher);
    File file = OpenBytes(bytes);
    std::unique_ptr<Sequence> loaded;
    Must(model->TryLoad(file.get(), loaded));
    Index view(model->Find(prompt));
    const Array scores = view.Score(query);
    const Array output = publisher.Attend(query).output;
    const std::function<void()> destroy[] = {[&] { context.reset(); },     [&] { model.reset(); },
                                             [&] { publisher.Destroy(); }, [&] { file.reset(); },
                                             [&] { loaded.reset(); },      [&] { view.Destroy(); }};
    for (const int next : order) {
      destroy[next]();
      ASSERT_TRUE(view.get() == nullptr || Identical(view.Score(query), scores));
      ASSERT_TRUE(loaded == nullptr || Identical(loaded->Attend(query).output, output));
      ASSERT_TRUE(publisher.get() == nullptr || Publish(publisher, prompt) == 200);
      ASSERT_TRUE(file == nullptr || Succeeds(kvs_file_verify(file.get(), nullptr, nullptr)));
    }
  } while (std::next_permutation(order.begin(), order.end()));
}

}  // namespace
}  // namespace kvsift::test
