// One attention call over any source of keys, described as data.
#ifndef KVSIFT_TESTS_SUPPORT_SCENARIO_H_
#define KVSIFT_TESTS_SUPPORT_SCENARIO_H_

#include <cstdint>
#include <string>
#include <vector>

#include "support/distributions.h"
#include "support/tensor.h"

namespace kvsift::test {

// One sequence of the batch.
struct Prompt {
  int64_t queries;
  int64_t keys;
  int64_t shared = 0;  // Its first tokens are those of an earlier sequence,
  size_t parent = 0;   // which is this one.
};

// A slice of the keys is given as null values, or as a view of the keys' memory.
enum class Values { kOwn, kSlice, kView };

struct Heads {
  int64_t kv_heads = 2;
  int64_t group = 2;  // Query heads for each KV head.
  int64_t key_dim = 32;
  int64_t value_dim = key_dim;
  Values values = Values::kOwn;

  int64_t q_heads() const { return kv_heads * group; }
};

// A mixed table names unsealed and sealed pages of the caller's.
enum class Source { kDense, kPacked, kPaged, kMixed, kCache };
enum class Scales { kNone, kPerTensor, kPerHead, kPerToken };

// What a caller's page table carries besides its pages.
struct Marks {
  bool given() const { return slot_masks || run > 0; }

  bool slot_masks = false;   // Entries show all of their slots, none, or some.
  int64_t run = 0;           // If not 0, the position offset changes after so many entries.
  bool interleaved = false;  // RoPE then also leaves out some channels at each end.
};

struct Storage {
  Source source = Source::kDense;
  std::string format = "f32";  // The keys' type, or the format of sealed pages.
  int64_t slots = 64;          // In a page.
  Layout layout = Layout::kCompact;
  Scales scales = Scales::kNone;
  Type integers = Type::kInt32;  // Of offsets, lengths, ranges and tables.
  bool fresh = false;            // On a cache, the queries' own keys come with the call.
  int64_t window = 0;            // A cache layer's own.
  const char* index = nullptr;
  Marks marks = {};
};

struct Scoring {
  uint64_t flags = 0;
  int64_t window = 0;
  int64_t chunk = 0;
  bool padded = false;
  // The mask's axes: b, h, q and k for sequences, heads, queries and keys, or 1 to broadcast.
  std::string mask = {};
  Type mask_type = Type::kBool;
  Layout mask_layout = Layout::kCompact;
  bool alibi = false;
  bool sinks = false;
  float softcap = 0;
  float scale = 0;
  int64_t splits = 0;
  int64_t precision = 0;
};

// Of the queries and the output.
struct QueryForm {
  bool batch_axis = false;  // Every sequence must then have as many queries.
  Type input_type = Type::kF32;
  Type output_type = Type::kF32;
  Layout layout = Layout::kCompact;
};

struct Scenario {
  Storage storage;
  std::vector<Prompt> prompts;
  Scoring scoring = {};
  Heads heads = {};
  QueryForm form = {};
  Distribution distribution = Distribution::kGaussian;  // Others need prompts that share nothing.
};

std::string Describe(const Scenario& scenario);

}  // namespace kvsift::test

#endif  // KVSIFT_TESTS_SUPPORT_SCENARIO_H_
