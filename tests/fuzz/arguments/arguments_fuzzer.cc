// Makes a run of calls with arguments that are mostly valid. A call that fails must leave the cache
// as it was, and no page may outlive its holders.
#include "fuzz/arguments/calls.h"

namespace kvsift::fuzz {
namespace {

constexpr int kMostCalls = 24;

// The lengths, and the bytes that eviction cannot free.
std::vector<int64_t> StateOf(const World& world) {
  auto stored = Sized<kvs_prefix_usage>();
  Must(kvs_prefix_get_usage(world.cache.get(), &stored));
  const kvs_cache_usage usage = UsageOf(world.cache.get());
  Require(usage.bytes_free >= 0 && stored.bytes_evictable <= stored.bytes_stored &&
              stored.bytes_stored <= usage.bytes_used,
          "the accounts");
  std::vector<int64_t> state{usage.bytes_used - stored.bytes_evictable};
  for (const Sequence& sequence : world.sequences) {
    for (int64_t layer = 0; layer < std::ssize(world.layers); ++layer)
      Must(kvs_sequence_extent(sequence.get(), layer, nullptr, &state.emplace_back()));
  }
  return state;
}

void Run(Choices choose) {
  World world;
  if (!MakeCache(world, choose)) return;
  for (int calls = 0; calls < kMostCalls && !choose.empty(); ++calls) {
    const auto call = choose.Pick({CallSequence, CallSequence, CallAttend, CallPrefix, CallFile,
                                   CallCodec, CallIndex, CallLinear, CallWithKeys, CallEntryLayer,
                                   CallEntryPages, CallStep});
    const std::vector<int64_t> before = StateOf(world);
    Require(call(world, choose) || StateOf(world) == before, "a failed call changes nothing");
    choose.EndCall();
  }
  world.index.reset();
  world.sequences = {};
  Must(kvs_prefix_evict(world.cache.get(), INT64_MAX, nullptr));
  Require(UsageOf(world.cache.get()).bytes_used == 0, "no page leaks");
}

}  // namespace
}  // namespace kvsift::fuzz

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  kvsift::fuzz::Run(kvsift::fuzz::Choices({data, size}));
  return 0;
}
