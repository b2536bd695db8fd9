// A step, whose calls may come out of order, twice or not at all.
#include "fuzz/arguments/calls.h"

namespace kvsift::fuzz {
namespace {

using Step = Owned<kvs_step, kvs_step_destroy>;

// Larger limits are granted, and only take long.
int64_t Limit(Choices& choose, int64_t usual) {
  return choose.Rarely() ? choose.Pick<int64_t>({usual - 1, 0, -1, int64_t{1} << 50, INT64_MIN})
                         : usual + choose.Below(3);
}

void Attend(const Step& step, const Batch& batch, int64_t max_batch, Choices& choose) {
  const int64_t heads = batch.info.kv_heads * choose.Pick({1, 2, 5});
  kvs_attend_options options =
      ChooseAttendOptions(choose, max_batch, batch.rows, heads, batch.length + batch.rows);
  kvs_sparse_options sparse =
      ChooseSparseOptions(choose, max_batch, batch.rows, heads, batch.info.kv_heads);
  Succeeds(kvs_step_attend(choose.OrNull(step.get()), batch.layer,
                           choose.Floats({batch.rows, heads, batch.info.key_dim}),
                           choose.Optional(choose.Sizing(options)),
                           choose.Optional(choose.Sizing(sparse)),
                           choose.Floats({batch.rows, heads, batch.info.value_dim}), nullptr));
}

}  // namespace

bool CallStep(World& world, Choices& choose) {
  Batch batch(world, choose);
  kvs_step_options limits{0,
                          Limit(choose, std::ssize(batch.sequences)),
                          Limit(choose, batch.rows),
                          choose.Number(8192),
                          choose.Number(choose.Pick<int64_t>({0, batch.rows})),
                          Limit(choose, choose.Pick({1 << 20, 1}))};
  Step step;
  Make(step, [&](auto made) {
    return kvs_step_create(choose.OrNull(world.cache.get()), choose.Sizing(limits), made);
  });
  bool changed = false;
  const auto begin = [&] {
    changed |= Succeeds(kvs_step_begin(step.get(), choose.OrNull(batch.sequences.data()),
                                       batch.count, choose.OrNull(batch.offsets.data()), nullptr));
  };
  if (!choose.Rarely()) begin();
  for (int64_t layer = 0; layer < std::ssize(world.layers); ++layer) {
    batch.SetLayer(world, choose.Rarely() ? 0 : layer, choose);
    if (!choose.Rarely()) {
      Succeeds(kvs_step_append(choose.OrNull(step.get()), batch.layer, batch.Keys(choose),
                               batch.Values(choose), nullptr));
    }
    Attend(step, batch, limits.max_batch, choose);
    if (choose.Rarely()) begin();
  }
  // This may destroy a sequence of the batch, which the step must keep alive.
  if (choose.Below(4) == 3)
    changed |= choose.Pick({CallSequence, CallAttend, CallPrefix, CallFile})(world, choose);
  if (!choose.Rarely()) Succeeds(kvs_step_finish(choose.OrNull(step.get())));
  return changed;
}

}  // namespace kvsift::fuzz
