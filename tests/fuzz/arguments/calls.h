// The handles that a run of calls works on, and each family of calls.
#pragma once

#include <array>
#include <vector>

#include "fuzz/arguments/choices.h"

namespace kvsift::fuzz {

struct World {
  Cache cache;
  std::vector<kvs_layer> layers;  // As described, which need not be as they are.
  std::array<Sequence, 3> sequences;
  Index index;
  Query query;
  Codec codec;
  std::vector<uint8_t> saved;
};

// One layer of some of the sequences, and their rows.
struct Batch {
  Batch(World& world, Choices& choose);

  void SetLayer(const World& world, int64_t chosen, Choices& choose);
  const kvs_tensor* Keys(Choices& choose) const;
  const kvs_tensor* Values(Choices& choose) const;

  std::vector<kvs_sequence*> sequences;
  int64_t count;
  int64_t rows;
  std::vector<int64_t> offsets;
  int64_t layer = 0;
  int64_t length = 0;  // The first sequence's.
  kvs_layer_info info = Sized<kvs_layer_info>();
  bool has_values = true;
};

kvs_layer ChooseLayer(Choices& choose, int64_t index);
kvs_attend_options ChooseAttendOptions(Choices& choose, int64_t count, int64_t rows, int64_t heads,
                                       int64_t tokens);
kvs_sparse_options ChooseSparseOptions(Choices& choose, int64_t count, int64_t rows, int64_t heads,
                                       int64_t kv_heads);

// Each makes one call, or the calls of one step, and says whether it succeeded.
bool MakeCache(World& world, Choices& choose);
bool CallSequence(World& world, Choices& choose);
bool CallAttend(World& world, Choices& choose);
bool CallStep(World& world, Choices& choose);
bool CallPrefix(World& world, Choices& choose);
bool CallFile(World& world, Choices& choose);
bool CallCodec(World& world, Choices& choose);
bool CallIndex(World& world, Choices& choose);
bool CallLinear(World& world, Choices& choose);
bool CallWithKeys(World& world, Choices& choose);
bool CallEntryLayer(World& world, Choices& choose);
bool CallEntryPages(World& world, Choices& choose);

}  // namespace kvsift::fuzz
