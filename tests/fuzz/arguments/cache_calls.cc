#include <algorithm>

#include "fuzz/arguments/calls.h"

namespace kvsift::fuzz {
namespace {

Sequence& AnySequence(World& world, Choices& choose) {
  return world.sequences[choose.Below(std::ssize(world.sequences))];
}

bool Reserve(const Batch& batch, Choices& choose) {
  std::vector<int64_t> tokens(batch.sequences.size());
  for (int64_t& count : tokens) count = choose.Number(choose.Below(256));
  int64_t cost = 0;
  Succeeds(kvs_batch_reserve_cost(batch.sequences.data(), batch.count, choose.OrNull(tokens.data()),
                                  choose.OrNull(&cost)));
  switch (tokens.back() % 8) {
    case 1:
    case 3:
      return Succeeds(kvs_batch_begin(batch.sequences.data(), batch.count, tokens.data(),
                                      choose.Rarely() ? choose.Flags(1) : 0,
                                      choose.Optional(&cost)));
    case 5:
      return Succeeds(kvs_batch_undo(batch.sequences.data(), batch.count));
    case 7:
      return Succeeds(kvs_batch_finish(batch.sequences.data(), batch.count));
    default:
      return Succeeds(kvs_batch_reserve(batch.sequences.data(), batch.count, tokens.data()));
  }
}

template <class Handle, class Save>
bool SaveTo(World& world, Choices& choose, const Handle* handle, Save save) {
  const kvs_metadata items[] = {{choose.Text(), choose.Text()}, {choose.Text(), choose.Text()}};
  const int32_t ids[200] = {};  // As CallPrefix publishes.
  kvs_save_options options{0,
                           choose.Text(),
                           choose.Text(),
                           choose.OrNull(items),
                           choose.Count(choose.Below(3)),
                           choose.OrNull(ids),
                           choose.Count(choose.Pick({0, 3, 200})),
                           nullptr,
                           nullptr,
                           choose.Number(choose.Pick({0, 0, 64, 130, 200}))};
  const kvs_save_options* given = choose.Sizing(options);
  int64_t bytes = 0;
  if (!Succeeds(save(handle, nullptr, 0, given, nullptr, choose.OrNull(&bytes)))) return false;
  world.saved = std::vector<uint8_t>(bytes - (choose.Rarely() ? 1 : 0));
  return Succeeds(
      save(handle, world.saved.data(), std::ssize(world.saved), given, nullptr, &bytes));
}

// Sends a fork through a cache that is made from the file, and puts it in the sequence's place.
bool MoveAndReturn(World& world, Choices& choose, const kvs_file* file, Sequence& sequence,
                   const kvs_sequence* onto) {
  auto options = Sized<kvs_cache_options>();
  options.budget_bytes = std::min<int64_t>(choose.Number(choose.Pick({0, 4 << 20})), 4 << 20);
  options.recent_tokens = choose.Number(0);
  options.seed = choose.Number(0);
  Cache spare;
  Make(spare, [&](auto made) {
    return kvs_cache_create_for_file(choose.OrNull(Context()), file, choose.Sizing(options), made);
  });
  Sequence fork;
  const bool forked =
      Make(fork, [&](auto made) { return kvs_sequence_fork(sequence.get(), made); });
  const bool returned =
      Succeeds(kvs_sequence_move(fork.get(), spare.get(), choose.Rarely() ? onto : nullptr, nullptr,
                                 nullptr)) &&
      Succeeds(
          kvs_sequence_move(fork.get(), choose.OrNull(world.cache.get()), onto, nullptr, nullptr));
  if (returned) sequence = std::move(fork);
  return forked;  // That alone may renew a reservation.
}

}  // namespace

kvs_layer ChooseLayer(Choices& choose, int64_t index) {
  auto layer = Sized<kvs_layer>();
  layer.ratio = choose.Number(choose.Pick({0, 0, 0, 1, 4, 128}));
  layer.kv_heads = choose.Number(layer.ratio == 0 ? 1 + choose.Below(2) : 1);
  layer.key_dim = choose.Number(choose.Pick({8, 16, 24, 32, 64, 128}));
  layer.value_dim = choose.Number(choose.Pick({0, 8, 32}));
  layer.keys = choose.Format();
  layer.values = choose.Format();
  layer.window = choose.Number(choose.Pick({0, 0, 1, 64, 100}));
  layer.flags = choose.Flags(index > 0 ? 3 : KVS_LAYER_VALUES_IN_KEYS);
  layer.source_layer = choose.Number(0);
  layer.index = choose.Optional(choose.Pick({"fib1", "fib2", "fib4", "f16"}));
  return layer;
}

bool MakeCache(World& world, Choices& choose) {
  world.layers.resize(1 + choose.Below(3));
  std::vector<const kvs_layer*> pointers;
  const std::vector<double> frequencies(choose.Pick({4, 1, 8}), choose.Real(0.5F));
  kvs_rope rope{0, choose.OrNull(frequencies.data()), choose.Count(std::ssize(frequencies)),
                choose.Number(choose.Pick({0, 0, 8})), choose.Flags(KVS_ROPE_INTERLEAVED)};
  for (kvs_layer& layer : world.layers) {
    layer = ChooseLayer(choose, std::ssize(pointers));
    if (layer.ratio == 0 || choose.Rarely()) {
      layer.rope = choose.Below(2) != 0 ? choose.Sizing(rope) : nullptr;
      layer.keep_first = choose.Number(choose.Pick({0, 0, 4, 70}));
    }
    pointers.push_back(choose.OrNull(&layer));
  }
  auto options = Sized<kvs_cache_options>();
  // A larger budget would let a reservation take long to grant.
  options.budget_bytes = std::min<int64_t>(choose.Number(4 << (20 - choose.Below(8))), 4 << 20);
  if (choose.Rarely()) {
    options.budget_bytes = 0;
    options.max_tokens = choose.Pick<int64_t>({500, 0, -1, INT64_MAX});
  }
  options.max_sequences = choose.Number(0);
  options.recent_format = choose.Rarely() ? choose.Format() : choose.Optional("bf16");
  options.recent_tokens = choose.Number(choose.Pick({KVS_NONE, 0, 5}));
  options.max_rollback = choose.Number(choose.Pick({KVS_NONE, 0, 5}));
  options.seed = choose.Number(0);
  const bool made = Make(world.cache, [&](auto cache) {
    return kvs_cache_create(choose.OrNull(Context()), choose.OrNull(pointers.data()),
                            choose.Count(std::ssize(pointers)), choose.Sizing(options), cache);
  });
  for (kvs_layer& layer : world.layers) layer.rope = nullptr;
  for (Sequence& sequence : world.sequences)
    Make(sequence, [&](auto empty) { return kvs_sequence_create(world.cache.get(), empty); });
  return made;
}

Batch::Batch(World& world, Choices& choose) {
  const int64_t size = 1 + choose.Below(3);
  for (int64_t first = choose.Below(3), index = 0; index < size; ++index)
    sequences.push_back(
        choose.OrNull(world.sequences[(first + (choose.Rarely() ? 0 : index)) % 3].get()));
  count = choose.Count(size);
  rows = choose.Pick({1, 0, 2, 3, 9, 17, 64, 70, 200});
  offsets = choose.Offsets(size, rows);
  for (int64_t& offset : offsets) offset = choose.Number(offset);
  SetLayer(world, choose.Below(std::ssize(world.layers)), choose);
}

void Batch::SetLayer(const World& world, int64_t chosen, Choices& choose) {
  layer = choose.Number(chosen);
  Must(kvs_cache_get_layer_info(world.cache.get(), chosen, &info));
  Succeeds(kvs_sequence_extent(sequences[0], layer, nullptr, &length));
  const kvs_layer& described = world.layers[chosen];
  has_values = described.ratio == 0 && (described.flags & KVS_LAYER_VALUES_IN_KEYS) == 0;
}

const kvs_tensor* Batch::Keys(Choices& choose) const {
  return choose.Floats({rows, info.kv_heads, info.key_dim});
}

const kvs_tensor* Batch::Values(Choices& choose) const {
  return has_values != choose.Rarely() ? choose.Floats({rows, info.kv_heads, info.value_dim})
                                       : nullptr;
}

bool CallSequence(World& world, Choices& choose) {
  const Batch batch(world, choose);
  kvs_sequence* first = batch.sequences[0];
  switch (choose.Below(7)) {
    case 1:
      return Make(AnySequence(world, choose),
                  [&](auto fork) { return kvs_sequence_fork(first, fork); });
    case 2:
      return Succeeds(
          kvs_sequence_truncate(first, choose.Number(batch.length - choose.Below(200))));
    case 3:
      return Reserve(batch, choose);
    case 5: {
      const int64_t keep = choose.Number(choose.Below(batch.length / 2 + 1));
      const int64_t drop = choose.Number(choose.Below(batch.length / 2 + 1));
      int64_t dropped = 0;
      return Succeeds(kvs_sequence_shift(first, keep, drop, choose.OrNull(&dropped)));
    }
    case 4:
      return Succeeds(kvs_sequence_read(first, batch.layer,
                                        choose.Number(choose.Below(batch.length)),
                                        batch.Keys(choose), batch.Values(choose), nullptr));
    default:
      return Succeeds(kvs_batch_append(choose.OrNull(batch.sequences.data()), batch.count,
                                       choose.OrNull(batch.offsets.data()), batch.layer,
                                       batch.Keys(choose), batch.Values(choose), nullptr));
  }
}

kvs_attend_options ChooseAttendOptions(Choices& choose, int64_t count, int64_t rows, int64_t heads,
                                       int64_t tokens) {
  auto options = Sized<kvs_attend_options>();
  const int64_t given = choose.Below(256);
  options.flags = choose.Flags(255);
  options.scale = choose.Real(0);
  options.softcap = choose.Real(choose.Pick({0.0F, 30.0F}));
  options.splits = choose.Number(choose.Pick({0, 1, 3, 256}));
  options.threads = given % 7 == 6 ? choose.Number(1) : 0;
  if ((given & 1) != 0) options.sinks = choose.Typed({heads}, kF32);
  if ((given & 2) != 0) options.lse = choose.Typed({rows, heads}, kF32);
  if ((given & 4) != 0) options.window = choose.Number(choose.Below(100));
  if ((given & 8) != 0) options.chunk = choose.Number(choose.Below(100));
  if ((given & 16) != 0)
    options.key_ranges = choose.Integers({count, 2}, {choose.Below(9), choose.Below(tokens + 1)});
  if ((given & 32) != 0) options.alibi_slopes = choose.Typed({heads}, kF32);
  if ((given & 64) != 0) {
    const Shape shape{choose.Pick<int64_t>({1, heads}), rows, choose.Pick({tokens, rows})};
    options.mask = (given & 128) != 0 ? choose.Floats(shape) : choose.Typed(shape, kBool);
  }
  return options;
}

kvs_sparse_options ChooseSparseOptions(Choices& choose, int64_t count, int64_t rows, int64_t heads,
                                       int64_t kv_heads) {
  auto sparse = Sized<kvs_sparse_options>();
  const int64_t given = choose.Below(64);
  sparse.budget_tokens = choose.Number((given & 1) == 0 ? 1 + choose.Below(80) : 0);
  sparse.budget_share = choose.Real((given & 1) == 0 ? 0 : 0.1F);
  sparse.rule = choose.Number(choose.Below(2));
  sparse.flags = choose.Flags(1);
  const Shape lists{count, kv_heads, sparse.budget_tokens % 1000 + choose.Below(3)};
  if ((given & 2) != 0) sparse.dense = choose.Typed({count}, kBool);
  if ((given & 4) != 0) sparse.tokens_read = choose.Typed({rows, heads}, kI32);
  if ((given & 8) != 0) sparse.sampled_share = choose.Typed({rows, heads}, kF32);
  if ((given & 16) != 0) sparse.positions = choose.Typed(lists, kI32);
  if ((given & 32) != 0) sparse.probabilities = choose.Typed(lists, kF32);
  return sparse;
}

bool CallAttend(World& world, Choices& choose) {
  const Batch batch(world, choose);
  const int64_t count = std::ssize(batch.sequences);
  const int64_t heads = batch.info.kv_heads * choose.Pick({1, 2, 5});
  const bool fresh = choose.Below(2) == 0;
  kvs_attend_options options = ChooseAttendOptions(choose, count, batch.rows, heads,
                                                   batch.length + (fresh ? batch.rows : 0));
  const std::vector<int64_t> kv_offsets = choose.Offsets(count, batch.rows);
  options.kv_offsets = choose.Optional(kv_offsets.data());
  const auto attend = [&](auto call, auto... extra) {
    return Succeeds(call(batch.sequences.data(), batch.count, choose.OrNull(batch.offsets.data()),
                         batch.layer, choose.Floats({batch.rows, heads, batch.info.key_dim}),
                         fresh ? batch.Keys(choose) : nullptr,
                         fresh ? batch.Values(choose) : nullptr, choose.Sizing(options), extra...,
                         choose.Floats({batch.rows, heads, batch.info.value_dim}), nullptr));
  };
  const int64_t kind = choose.Below(3);
  if (kind == 0) return attend(kvs_batch_attend);
  if (kind == 1) {
    kvs_sparse_options sparse =
        ChooseSparseOptions(choose, count, batch.rows, heads, batch.info.kv_heads);
    return attend(kvs_batch_attend_sparse, choose.Sizing(sparse));
  }
  const Shape lists{batch.rows, choose.Pick<int64_t>({1, batch.info.kv_heads, heads}),
                    choose.Below(70)};
  return attend(kvs_batch_attend_positions, choose.Indices(lists, batch.length),
                choose.Optional(choose.Typed(lists, kF32)));
}

bool CallPrefix(World& world, Choices& choose) {
  kvs_cache* cache = choose.OrNull(world.cache.get());
  Sequence& sequence = AnySequence(world, choose);
  int64_t length = 0;
  Must(kvs_sequence_extent(sequence.get(), 0, nullptr, &length));
  std::vector<int32_t> ids(choose.Below(2) == 0 ? length : choose.Below(512));
  if (!ids.empty()) ids[choose.Below(std::ssize(ids))] = static_cast<int32_t>(choose.Below(2));
  const kvs_content contents[] = {{choose.Number(choose.Below(70)), choose.Number(9), {1}},
                                  {choose.Number(128), choose.Number(200), {2}}};
  kvs_prompt prompt{
      0,       choose.OrNull(ids.data()), choose.Count(std::ssize(ids)), choose.Text(), nullptr,
      nullptr, choose.OrNull(contents),   choose.Count(choose.Below(3))};
  int64_t result = 0;
  switch (choose.Below(8)) {
    case 1:
    case 2:
      return Make(sequence, [&](auto hit) {
        return kvs_prefix_find(cache, choose.Sizing(prompt), choose.OrNull(&result), hit);
      });
    case 3:
      return Succeeds(kvs_prefix_evict(cache, choose.Number(1), choose.Optional(&result)));
    case 4:
      return Succeeds(kvs_prefix_clear(cache));
    default:
      return Succeeds(kvs_prefix_publish(choose.OrNull(sequence.get()), choose.Sizing(prompt),
                                         choose.Optional(&result)));
  }
}

bool CallFile(World& world, Choices& choose) {
  Sequence& sequence = AnySequence(world, choose);
  const kvs_sequence* onto = choose.Optional(AnySequence(world, choose).get());
  const int64_t kind = choose.Below(6);
  if (int64_t bytes = 0; kind == 5)
    return Succeeds(
        kvs_sequence_private_bytes(choose.OrNull(sequence.get()), choose.OrNull(&bytes)));
  if (kind == 0)
    return SaveTo(world, choose, choose.OrNull(sequence.get()), kvs_sequence_save_to_memory);
  if (kind == 1) return SaveTo(world, choose, world.index.get(), kvs_index_save_to_memory);
  File file;
  Make(file, [&](auto opened) {
    return kvs_file_open_memory(
        choose.OrNull(world.saved.data()),
        std::min(choose.Count(std::ssize(world.saved)), std::ssize(world.saved)), opened);
  });
  kvs_file_info info{};
  Succeeds(kvs_file_get_info(file.get(), choose.Sizing(info)));
  kvs_load_options options{0, choose.Text(), choose.Text(), nullptr, nullptr, onto};
  if (kind == 4) return MoveAndReturn(world, choose, file.get(), sequence, onto);
  if (kind == 2) {
    return Make(sequence, [&](auto loaded) {
      return kvs_sequence_load(choose.OrNull(world.cache.get()), file.get(), choose.Sizing(options),
                               nullptr, loaded);
    });
  }
  return Make(world.index, [&](auto loaded) {
    return kvs_index_load(choose.OrNull(Context()), file.get(), choose.Sizing(options), nullptr,
                          loaded);
  });
}

}  // namespace kvsift::fuzz
