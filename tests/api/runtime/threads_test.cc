// The contract of docs/threads.md under stress. `make test-threads` runs it with ThreadSanitizer.
#include <gtest/gtest.h>

#include <atomic>
#include <functional>
#include <mutex>
#include <thread>

#include "kvsift/sparse.h"
#include "support/errors.h"
#include "support/index.h"
#include "support/store.h"
#include "support/tensor.h"

namespace kvsift::test {
namespace {

using Role = std::function<void(Random&)>;

// Each role has a thread, and repeats until every one has had that many turns.
void RunTogether(const std::vector<Role>& roles, int turns) {
  std::atomic<size_t> finished{0};
  std::vector<std::thread> threads;
  threads.reserve(roles.size());
  for (size_t index = 0; index < roles.size(); ++index) {
    threads.emplace_back([&, index] {
      Random random(index);
      for (int turn = 1; finished < roles.size(); ++turn) {
        EXPECT_NO_THROW(roles[index](random));
        if (turn == turns) ++finished;
        if (turn >= turns) std::this_thread::yield();
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
}

class Threads : public ContextTest {
 protected:
  // The budget holds every live sequence but not all that is published, so appends evict too.
  const Model model_{context(), MixedLayers(), Budget(800'000)};
  const Ids shared_ids_ = CountingIds(330);
  const Sequence shared_ = model_.Fed(shared_ids_);
  const Array query_ = Gaussian({1, 4, 8}, random());
};

TEST_F(Threads, ASchedulerForksFindsEvictsAndSavesWhileWorkersAttend) {
  auto rules = Sized<kvs_attend_options>();
  rules.flags = KVS_ATTEND_DETERMINISTIC;
  const Array output = shared_.Attend(query_, nullptr, 0, rules).output;
  const Index view(shared_);
  const Array scores = view.Score(query_);
  const std::string bytes = Saved(shared_);
  const File file = OpenBytes(bytes);
  const Folder folder;
  Must(shared_.TryReserve(70));  // So that forking and publishing it have that to renew.

  const Role reader = [&](Random&) {
    EXPECT_TRUE(Identical(shared_.Attend(query_, nullptr, 0, rules).output, output));
    EXPECT_TRUE(Identical(view.Score(query_), scores));
  };
  const Role worker = [&](Random& random) {
    Ids ids = Joined(shared_ids_, CountingIds(random.Between(1, 150), random.Between(0, 9)));
    const Sequence own = random.Between(0, 1) == 0 ? shared_.Fork() : model_.Find(PromptOf(ids));
    for (int step = 0; step < 3; ++step) {
      ids.push_back(step);
      Must(model_.TryFeed(own, ids));
      auto sparse = Sized<kvs_sparse_options>();
      sparse.budget_tokens = 32;
      sparse.flags = KVS_SPARSE_ALWAYS;
      kvs_sequence* batch[] = {own.get(), shared_.get()};
      const int64_t offsets[] = {0, 1, 2};
      Tensor queries(Gaussian({2, 4, 8}, random));
      Tensor outputs(Shape{2, 4, 8});
      Must(kvs_batch_attend(batch, 2, offsets, 0, queries.get(), nullptr, nullptr, nullptr,
                            outputs.get(), nullptr));
      Must(kvs_batch_attend_sparse(batch, 2, offsets, 0, queries.get(), nullptr, nullptr, nullptr,
                                   &sparse, outputs.get(), nullptr));
    }
    Publish(own, PromptOf(ids));
    ids.pop_back();
    own.Truncate(std::ssize(ids));
    EXPECT_TRUE(model_.Holds(own, ids));
  };
  const Role scheduler = [&](Random& random) {
    Publish(shared_, PromptOf(shared_ids_));
    const Sequence hit = model_.Find(PromptOf(CountingIds(random.Between(0, 400))));
    EXPECT_TRUE(model_.Holds(hit, CountingIds(hit.Length())));
    EXPECT_GE(shared_.ReserveCost(200), 0);
    if (random.Between(0, 9) == 0) model_.Evict(random.Between(0, 50'000));
    if (random.Between(0, 99) == 0) Must(kvs_prefix_clear(model_.cache().get()));
    EXPECT_LE(model_.Stored().bytes_stored, 800'000);
  };
  const Role archivist = [&](Random&) {
#ifdef _WIN32  // A file that std::ifstream has open cannot be replaced there.
    static std::mutex turn;
    const std::lock_guard lock(turn);
#endif
    Must(kvs_sequence_save(shared_.get(), (folder / "a").c_str(), nullptr, nullptr));
    EXPECT_TRUE(ReadWholeFile(folder / "a") == bytes);
    std::unique_ptr<Sequence> loaded;
    Must(model_.TryLoad(file.get(), loaded));
    EXPECT_TRUE(Saved(*loaded) == bytes);
  };
  RunTogether({reader, worker, worker, worker, scheduler, archivist, archivist}, 12);

  shared_.Truncate(0);
  model_.Evict();
  EXPECT_EQ(model_.cache().BytesUsed(), 0);
  EXPECT_EQ(folder.Names(), std::vector<std::string>{"a"});
}

// Calls this large are shared with the context's workers, for which the callers then compete.
TEST_F(Threads, CallersShareTheContextsWorkers) {
  const Model wide(context(), {Layer(4, 64)});
  const Sequence original = wide.Fed(CountingIds(700));
  const std::string bytes = Saved(original);
  const Array queries = Gaussian({2, 8, 64}, random());
  const Tokens fresh = GaussianTokens(Layer(4, 64), 70, random());
  auto rules = Sized<kvs_attend_options>();
  rules.flags = KVS_ATTEND_DETERMINISTIC;
  const Array output = original.Attend(queries, &fresh, 0, rules).output;
  const Role caller = [&](Random&) {
    EXPECT_TRUE(Identical(wide.Load(bytes).Attend(queries, &fresh, 0, rules).output, output));
  };
  RunTogether({caller, caller, caller}, 2);
}

}  // namespace
}  // namespace kvsift::test
