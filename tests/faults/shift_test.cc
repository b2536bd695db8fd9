// A shift allocates a table of offsets for each layer, and must change none unless it has all.
#include <gtest/gtest.h>

#include <cerrno>

#include "api/shifting.h"
#include "faults/injection.h"
#include "support/store.h"

namespace kvsift::test {
namespace {

TEST(Allocations, OfAShift) {
  const Rope rope(4);
  const kvs_rope fields = rope.Fields();
  const kvs_layer layer = RopedLayer(Layer(1, 8), fields);
  const Context context = MakeContext(1);
  const Model model(context.get(), {layer, layer});
  int64_t spared = 0;
  for (bool struck = true; struck; ++spared) {
    const Sequence sequence = model.Fed(CountingIds(300));
    const std::string before = Saved(sequence);
    ArmFault({Resource::kMemory, ENOMEM, false}, spared);
    kvs_error* error = kvs_sequence_shift(sequence.get(), 64, 64, nullptr);
    struck = DisarmFault();
    EXPECT_EQ(CodeOf(error), struck ? KVS_RESOURCE_EXHAUSTED : KVS_OK);
    EXPECT_EQ(Saved(sequence) == before, struck);
  }
  EXPECT_GT(spared, 2);
}

}  // namespace
}  // namespace kvsift::test
