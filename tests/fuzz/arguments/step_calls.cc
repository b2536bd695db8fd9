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
  if (choose.Below(4) == 3) {
    const Shape lists{batch.rows, choose.Pick<int64_t>({1, heads}), choose.Below(70)};
    options.positions = choose.Indices(lists, batch.length);
    options.bias = choose.Optional(choose.Typed(lists, kF32));
  }
  Succeeds(kvs_step_attend(choose.OrNull(step.get()), batch.layer,
                           choose.Floats({batch.rows, heads, batch.info.key_dim}),
                           choose.Optional(choose.Sizing(options)),
                           choose.Optional(choose.Sizing(sparse)),
                           choose.Floats({batch.rows, heads, batch.info.value_dim}), nullptr));
}

void UseEntries(const Step& step, const Batch& batch, int64_t ratio, Choices& choose) {
  const int64_t dim = batch.info.key_dim;
  kvs_entry_pages entries{.step = choose.OrNull(step.get()), .layer = batch.layer};
  kvs_context* context = choose.Optional(Context());
  if (ratio > 1) {
    const Shape raw{batch.rows, ratio == 4 ? 2 * dim : dim};
    Succeeds(kvs_compress(context, choose.Floats(raw), choose.Floats(raw), nullptr, nullptr,
                          nullptr, nullptr, choose.Sizing(entries), nullptr));
  }
  kvs_indexer_rows rows{0, choose.Flags(1), choose.Floats({batch.rows, 2, dim}),
                        choose.Floats({batch.rows, 2}),
                        choose.Optional(choose.Indices({batch.rows}, 9))};
  Succeeds(kvs_indexer_scores(context, choose.Sizing(rows), nullptr, choose.Sizing(entries),
                              choose.Floats({batch.rows, 2 * choose.Below(256)}), nullptr));
  Succeeds(kvs_indexer_top_k(context, choose.Sizing(rows), nullptr, choose.Sizing(entries),
                             choose.Typed({batch.rows, choose.Below(9)}, kI32), nullptr, nullptr));
  kvs_entry_pages latents{.step = step.get(), .layer = choose.Number(choose.Below(3))};
  kvs_latent_keys keys{.latents = choose.Optional(choose.Sizing(latents)),
                       .entries = choose.Sizing(entries)};
  kvs_latent_options options{0, choose.Optional(choose.Indices({batch.rows, 3}, 9))};
  Succeeds(kvs_attention_latent(context, rows.queries, nullptr, choose.Sizing(keys),
                                choose.Sizing(options),
                                choose.Floats({batch.rows, 2, batch.info.value_dim}), nullptr));
}

}  // namespace

bool CallStep(World& world, Choices& choose) {
  Batch batch(world, choose);
  kvs_step_options limits{0,
                          Limit(choose, std::ssize(batch.sequences)),
                          Limit(choose, batch.rows),
                          choose.Number(8192),
                          choose.Number(choose.Pick<int64_t>({0, batch.rows})),
                          Limit(choose, choose.Pick({1 << 20, 1})),
                          choose.Flags(1)};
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
    if (const int64_t ratio = world.layers[layer].ratio; ratio != 0)
      UseEntries(step, batch, ratio, choose);
    if (choose.Below(8) == 7)
      Succeeds(kvs_step_undo(choose.OrNull(step.get()), choose.Number(choose.Below(4) - 1)));
    if (choose.Rarely()) begin();
  }
  // This may destroy a sequence of the batch, which the step must keep alive.
  if (choose.Below(4) == 3)
    changed |= choose.Pick({CallSequence, CallAttend, CallPrefix, CallFile})(world, choose);
  if (!choose.Rarely()) Succeeds(kvs_step_finish(choose.OrNull(step.get())));
  if (choose.Below(4) == 3) Succeeds(kvs_step_undo(step.get(), KVS_NONE));
  return changed;
}

}  // namespace kvsift::fuzz
