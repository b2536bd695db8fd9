// What a cache on the CPU costs its process: addresses, charged memory and resident memory.
#include <gtest/gtest.h>
#ifndef _WIN32
#include <sys/resource.h>
#endif

#include "kvsift/index.h"
#include "support/cache.h"
#include "support/errors.h"
#include "support/process.h"
#include "support/tensor.h"

namespace kvsift::test {
namespace {

constexpr int64_t kMiB = int64_t{1} << 20;
constexpr int64_t kVastBudget = int64_t{1} << 42;

class HostMemory : public ContextTest {
 protected:
  int64_t PageBytes() const { return 2 * kPage * layer_.key_dim * int64_t{sizeof(float)}; }

  // Sequences of one page each, which take their pages in order.
  std::vector<Sequence> Fill(int64_t bytes) {
    Tensor rows(page_.keys);
    std::vector<Sequence> sequences;
    while (std::ssize(sequences) * PageBytes() < bytes) {
      kvs_sequence* handle = sequences.emplace_back(cache_.NewSequence()).get();
      Must(kvs_batch_append(&handle, 1, nullptr, 0, rows.get(), rows.get(), nullptr));
    }
    return sequences;
  }

  // Destroys all but every `step`-th, and checks that those are intact.
  void Thin(std::vector<Sequence>& sequences, size_t step) {
    for (size_t index = 0; index < sequences.size(); ++index) {
      if (index % step != 0) sequences[index].Destroy();
    }
    for (size_t index = 0; index < sequences.size(); index += step)
      ASSERT_TRUE(Identical(sequences[index].Read(), {page_.keys, page_.keys}));
  }

  kvs_layer layer_ = Layer(1, 32, "f32");
  Cache cache_{context(), {layer_}, Budget(kVastBudget)};
  Tokens page_ = GaussianTokens(layer_, kPage, random());
};

TEST_F(HostMemory, HundredsOfVastCachesAndIndexesCoexist) {
  const Tokens tokens = GaussianTokens(Layer(1, 16), 3 * kPage, random());
  Tensor keys(tokens.keys);
  const int64_t before = AddressBytes();
  std::vector<Sequence> sequences;
  std::vector<std::unique_ptr<kvs_index, Destroyer<kvs_index_destroy>>> indexes;
  for (int made = 0; made < 200; ++made) {
    sequences.push_back(Cache(context(), {Layer(1, 16)}, Budget(kVastBudget)).NewSequence(tokens));
    kvs_index* index = nullptr;
    Must(kvs_index_create(context(), keys.get(), nullptr, nullptr, nullptr, &index));
    indexes.emplace_back(index);
  }
  EXPECT_LT(AddressBytes() - before, 6 * kMiB * 200);
  EXPECT_TRUE(Identical(sequences.front().Read(), sequences.back().Read()));
}

TEST_F(HostMemory, PinnedMemoryIsReadAsTheCpus) {
  for (const int32_t type : {KVS_DEVICE_CUDA_HOST, KVS_DEVICE_HIP_HOST}) {
    const Tensor rows(page_.keys);
    kvs_tensor pinned = *rows.get();
    pinned.device = {type, 1};
    const Sequence sequence = cache_.NewSequence();
    kvs_sequence* handle = sequence.get();
    Must(kvs_batch_append(&handle, 1, nullptr, 0, &pinned, &pinned, nullptr));
    EXPECT_TRUE(Identical(sequence.Read(), {page_.keys, page_.keys}));
  }
}

TEST_F(HostMemory, AddressesFollowUse) {
  const Sequence sequence = cache_.NewSequence();
  const int64_t before = AddressBytes();
  for (int64_t tokens = 1000; tokens < 3'000'000; tokens += tokens / 2) {
    Must(sequence.TryReserve(tokens));
    const int64_t used = cache_.BytesUsed();
    EXPECT_LT(AddressBytes() - before, used + used / 4 + std::min(used, 64 * kMiB) + 32 * kMiB);
  }
  sequence.Truncate(0);
  EXPECT_LT(AddressBytes() - before, 32 * kMiB);
}

TEST_F(HostMemory, AnAppendAcrossMappingsReadsBackWhileEarlierPagesStayPut) {
  const Tokens tokens = GaussianTokens(layer_, 600 * kPage, random());
  std::vector<Sequence> early = Fill(kMiB);
  for (int round = 0; round < 2; ++round)
    EXPECT_TRUE(Identical(cache_.NewSequence(tokens).Read(), tokens));
  Thin(early, 1);
}

TEST_F(HostMemory, FreedPagesAreNotChargedAndCannotComeBackHeavy) {
  const int64_t allowed_before = HugePageEligibleBytes();
  std::vector<Sequence> sequences = Fill(160 * kMiB);
  const int64_t resident = ResidentBytes();
  const int64_t charged = DataBytes();
  // One page in every 16 MiB stays. Up to 4 MiB of free pages may be kept for reuse.
  Thin(sequences, 1024);
  EXPECT_GT(resident - ResidentBytes(), 140 * kMiB);
  EXPECT_GT(charged - DataBytes(), 110 * kMiB);
  EXPECT_LT(HugePageEligibleBytes() - allowed_before, 10 * kMiB);

  // The holes serve again. With a page left in every 2 MiB, none may be joined into a huge page.
  std::vector<Sequence> again = Fill(160 * kMiB);
  Thin(again, 100);
  EXPECT_GT(resident - ResidentBytes(), 130 * kMiB);
  EXPECT_LT(HugePageEligibleBytes() - allowed_before, 10 * kMiB);
}

// tests/large_pages runs this with system pages of 16 and 64 KiB too.
TEST_F(HostMemory, PagesThatShareSystemPagesAreFreedAndSpareTheirNeighboursHeavy) {
  for (const int64_t dim : {8, 24, 136}) {  // Pages of 4, 12 and 68 KiB.
    layer_ = Layer(1, dim, "f32");
    cache_ = Cache(context(), {layer_}, Budget(kVastBudget));
    page_ = GaussianTokens(layer_, kPage, random());
    std::vector<Sequence> sequences = Fill(24 * kMiB);
    const int64_t resident = ResidentBytes();
    // About 24 pages stay, and each pins 128 KiB at most. 4 MiB may be kept for reuse.
    const size_t step = kMiB / PageBytes() + 1;
    Thin(sequences, step);
    EXPECT_GT(resident - ResidentBytes(), 15 * kMiB) << dim;

    std::vector<Sequence> in_the_holes = Fill(24 * kMiB);
    Thin(in_the_holes, 7);
    Thin(sequences, step);
  }
}

TEST_F(HostMemory, ACallThatMeetsTheAddressLimitGivesBackWhatItTookHeavy) {
#ifdef _WIN32
  GTEST_SKIP() << "Windows has no limit on addresses";
#else
  const Sequence sequence = cache_.NewSequence(page_);
  rlimit original{};
  getrlimit(RLIMIT_AS, &original);
  const int64_t before = AddressBytes();
  const rlimit tight{static_cast<rlim_t>(before + 512 * kMiB), original.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_AS, &tight), 0);
  kvs_error* too_many = sequence.TryReserve(4'000'000);
  const int64_t after = AddressBytes();
  kvs_error* enough = sequence.TryReserve(1'000'000);
  setrlimit(RLIMIT_AS, &original);
  EXPECT_TRUE(Fails(too_many, KVS_RESOURCE_EXHAUSTED, {"addresses"}));
  EXPECT_LT(after - before, 32 * kMiB);
  EXPECT_TRUE(Succeeds(enough));
  EXPECT_TRUE(Identical(sequence.Read(), page_));
#endif
}

}  // namespace
}  // namespace kvsift::test
