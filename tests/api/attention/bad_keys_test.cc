// Bad calls over the caller's memory. Each names its argument before anything is written.
#include <gtest/gtest.h>

#include <deque>
#include <functional>

#include "support/errors.h"
#include "support/plan.h"
#include "support/sparse.h"

namespace kvsift::test {
namespace {

using Clues = std::initializer_list<std::string_view>;

// A valid call with 6 query rows in 3 sequences of 270 tokens in all, which a test spoils.
class SpoiltCall : public PlacedCall {
 public:
  SpoiltCall(kvs_context* context, const Storage& storage)
      : PlacedCall(context, Scenario{storage, {{1, 200}, {3, 50}, {2, 20}}}) {}

  kvs_tensor* Zeros(const Shape& shape, Type type = Type::kF32) {
    return inputs.Add(Array(shape), type);
  }
  kvs_tensor* Integers(const Shape& list) { return inputs.AddIntegers(list, Type::kInt64); }

  kvs_tensor* Resized(const kvs_tensor* tensor, size_t axis, int64_t size) {
    Shape shape(tensor->shape, tensor->shape + tensor->ndim);
    shape[axis] = size;
    return Zeros(shape);
  }

  // A tensor like this one, in the memory of another.
  kvs_tensor* Moved(const kvs_tensor* tensor, const kvs_tensor* onto) {
    kvs_tensor& moved = views_.emplace_back(*tensor);
    moved.data = onto->data;
    return &moved;
  }

  void SetPage(int64_t sequence, int64_t entry, int64_t id) const {
    static_cast<int64_t*>(keys.page_table->data)[sequence * keys.page_table->shape[1] + entry] = id;
  }

 private:
  std::deque<kvs_tensor> views_;
};

class BadKeys : public ContextTest {
 protected:
  using C = SpoiltCall;

  static Storage StorageOf(Source source) {
    return {.source = source,
            .format = source == Source::kMixed ? "fib4" : "f32",
            .integers = Type::kInt64,
            .fresh = source == Source::kCache};
  }

  // Directly, and through a plan.
  void Refuses(Source source, Clues clues, const std::function<void(C&)>& spoil,
               int32_t code = KVS_INVALID_ARGUMENT) {
    SpoiltCall call(context(), StorageOf(source));
    spoil(call);
    EXPECT_TRUE(Fails(call.Attend(), code, clues)) << *clues.begin();
    if (source == Source::kCache) {
      EXPECT_EQ(call.sequences[0].Length(), 199);
    } else {
      kvs_plan_shape shape = TightShape(call.problem.scenario);
      shape.max_queries = shape.max_keys = 500;
      EXPECT_TRUE(Fails(PlannedCall(call, DeviceOf(context()), shape).Run(), code, clues));
    }
    EXPECT_TRUE(call.Unwritten()) << *clues.begin();
  }
};

TEST_F(BadKeys, QueryOffsets) {
  const auto refuses = [&](const Shape& offsets, Clues clues) {
    Refuses(Source::kPaged, clues, [&](C& c) { c.offsets = c.Integers(offsets); });
  };
  refuses({0, 4, 1, 6}, {"offsets[2]", "decrease"});
  refuses({0, 1, 4, 7}, {"offsets[3]", "overruns", "queries"});
  refuses({0, 1, 4, 6 + (int64_t{1} << 32)}, {"offsets[3]", "overruns"});
  refuses({0, 1, 4, 5}, {"offsets[3]", "queries"});
  refuses({1, 1, 4, 6}, {"offsets[0]"});
  refuses({-1, 1, 4, 6}, {"offsets[0]"});
  refuses({0, 1, 6}, {"lengths", "shape"});
  refuses({}, {"offsets", "empty"});
  Refuses(Source::kPaged, {"offsets", "int32"}, [](C& c) { c.offsets = c.Zeros({4}); });
}

TEST_F(BadKeys, KeyOffsets) {
  const auto refuses = [&](const Shape& offsets, Clues clues) {
    Refuses(Source::kPacked, clues, [&](C& c) { c.keys.offsets = c.Integers(offsets); });
  };
  refuses({0, 200, 199, 270}, {"keys.offsets[2]", "decrease"});
  refuses({0, 200, 250, 271}, {"keys.offsets[3]", "overruns"});
  refuses({0, 200, 250, INT64_MAX}, {"keys.offsets[3]", "overruns"});
  refuses({INT64_MIN, 200, 250, 270}, {"keys.offsets[0]"});
  refuses({0, 200, 270}, {"keys.offsets", "shape"});
  Refuses(Source::kPacked, {"keys.offsets", "null"}, [](C& c) { c.keys.offsets = nullptr; });
  Refuses(Source::kDense, {"keys.offsets"}, [](C& c) { c.keys.offsets = c.offsets; });
}

TEST_F(BadKeys, Lengths) {
  for (const Source source : {Source::kDense, Source::kPaged}) {
    for (const int64_t length : {int64_t{-1}, int64_t{321}, int64_t{1} << 32}) {
      Refuses(source, {"lengths[2]"}, [&](C& c) {
        c.keys.lengths = c.Integers({200, 50, length});
      });
    }
  }
  Refuses(Source::kPaged, {"lengths", "null"}, [](C& c) { c.keys.lengths = nullptr; });
  Refuses(Source::kPacked, {"lengths"}, [](C& c) { c.keys.lengths = c.Integers({1, 1, 1}); });
}

// The pool has 7 pages, and 2 are sealed in a mixed table.
TEST_F(BadKeys, PageIds) {
  constexpr int64_t kSealed = KVS_SEALED_PAGE;
  for (const Source source : {Source::kPaged, Source::kMixed}) {
    const int64_t past_sealed = kSealed + (source == Source::kMixed ? 2 : 0);
    for (const int64_t id : Shape{-1, 7, int64_t{1} << 32, INT64_MIN, kSealed - 1, past_sealed}) {
      Refuses(
          source, {"page_table[2, 0]", std::to_string(id)}, [&](C& c) { c.SetPage(2, 0, id); },
          KVS_OUT_OF_RANGE);
    }
  }
  Refuses(Source::kPaged, {"page_table", "shape"}, [](C& c) {
    c.keys.page_table = c.Zeros({2, 5}, Type::kInt32);
  });
  Refuses(Source::kPaged, {"page_table", "int32"}, [](C& c) {
    c.keys.page_table = c.Zeros({3, 5});
  });
}

TEST_F(BadKeys, MismatchedShapesAndTypes) {
  for (const Source source : {Source::kDense, Source::kPacked, Source::kPaged}) {
    const size_t heads = source == Source::kPacked ? 1 : 2;
    Refuses(source, {"queries", "key_dim"}, [](C& c) { c.queries = c.Zeros({6, 4, 24}); });
    Refuses(source, {"queries", "heads"}, [](C& c) { c.queries = c.Zeros({6, 3, 32}); });
    Refuses(source, {"queries", "axes"}, [](C& c) { c.queries = c.Zeros({6, 128}); });
    Refuses(source, {"queries", "fp8"}, [](C& c) { c.queries = c.Zeros({6, 4, 32}, Type::kFp8); });
    for (size_t axis = 0; axis < 3; ++axis) {
      Refuses(source, {"output", "shape"}, [&](C& c) { c.output = c.Resized(c.output, axis, 8); });
    }
    for (size_t axis = 0; axis <= heads; ++axis) {
      Refuses(source, {"values", "shape"},
              [&](C& c) { c.keys.values = c.Resized(c.keys.values, axis, 1); });
    }
    Refuses(source, {"keys", "null"}, [](C& c) { c.keys.keys = nullptr; });
    Refuses(source, {"key_scales", "broadcast"}, [](C& c) { c.keys.key_scales = c.Zeros({3}); });
    Refuses(source, {"value_scales", "f32"},
            [](C& c) { c.keys.value_scales = c.Zeros({2}, Type::kF16); });
    Refuses(source, {"values is null", "output"}, [](C& c) {
      c.keys.values = nullptr;
      c.output = c.Zeros({6, 4, 33});
    });
  }
  Refuses(Source::kDense, {"keys", "shape"}, [](C& c) {
    c.keys.keys = c.keys.values = c.Zeros({2, 200, 2, 32});
  });
  Refuses(Source::kPaged, {"keys", "slot"}, [](C& c) {
    c.keys.keys = c.keys.values = c.Zeros({7, 0, 2, 32});
  });
  Refuses(Source::kPaged, {"keys", "struct_size"}, [](C& c) { c.keys.struct_size = 0; });
}

TEST_F(BadKeys, OutputsThatOverlap) {
  const Source paged = Source::kPaged;
  Refuses(paged, {"output overlaps queries"}, [](C& c) { c.output = c.queries; });
  Refuses(paged, {"output overlaps keys"}, [](C& c) { c.output = c.Moved(c.output, c.keys.keys); });
  Refuses(paged, {"output overlaps values"},
          [](C& c) { c.output = c.Moved(c.output, c.keys.values); });
  Refuses(paged, {"output overlaps offsets"},
          [](C& c) { c.offsets = c.Moved(c.offsets, c.output); });
  Refuses(paged, {"output overlaps lse"},
          [](C& c) { c.options.lse = c.Moved(c.options.lse, c.output); });
  Refuses(paged, {"lse overlaps queries"},
          [](C& c) { c.options.lse = c.Moved(c.options.lse, c.queries); });
  Refuses(paged, {"output overlaps lengths"},
          [](C& c) { c.keys.lengths = c.Moved(c.keys.lengths, c.output); });
  Refuses(paged, {"output overlaps page_table"},
          [](C& c) { c.keys.page_table = c.Moved(c.keys.page_table, c.output); });
  Refuses(paged, {"output overlaps key_scales"},
          [](C& c) { c.keys.key_scales = c.Moved(c.Zeros({2}), c.output); });
  Refuses(paged, {"output overlaps mask"},
          [](C& c) { c.options.mask = c.Moved(c.Zeros({200}), c.output); });
  Refuses(Source::kMixed, {"output overlaps sealed"},
          [](C& c) { c.output = c.Moved(c.output, c.keys.sealed); });
  const int64_t strides[] = {0, 32, 1};
  Refuses(paged, {"output", "overlap"}, [&](C& c) { c.output->strides = strides; });
}

TEST_F(BadKeys, MasksHereAndOnACache) {
  for (const Source source : {Source::kPacked, Source::kPaged, Source::kCache}) {
    const auto refuses_mask = [&](const Shape& shape, Clues clues, uint64_t flags = 0,
                                  Type type = Type::kF32) {
      Refuses(source, clues, [&](C& c) {
        c.options.mask = c.Zeros(shape, type);
        c.options.flags = flags;
      });
    };
    refuses_mask({6, 199}, {"mask", "keys"});
    refuses_mask({5, 1}, {"mask", "queries"});
    refuses_mask({2, 6, 1}, {"mask", "heads"});
    refuses_mask({2, 1, 1, 1}, {"mask", "sequences"});
    refuses_mask({3, 1, 2, 200}, {"mask", "queries"});
    refuses_mask({3, 1, 3, 199}, {"mask", "keys"});
    refuses_mask({1}, {"mask", "int32"}, 0, Type::kInt32);
    refuses_mask({1}, {"mask", "bool"}, KVS_ATTEND_MASK_REVEALS);
    refuses_mask({6, 2}, {"mask", "drafts"}, KVS_ATTEND_TREE, Type::kBool);
    refuses_mask({1}, {"flags"}, KVS_ATTEND_TREE | KVS_ATTEND_MASK_REVEALS, Type::kBool);
    for (const float bad : {kNaN, kInf}) {
      Refuses(source, {"mask[0]"}, [&](C& c) { c.options.mask = c.inputs.Add(Array({1}, bad)); });
      Refuses(source, {"alibi_slopes[0]"},
              [&](C& c) { c.options.alibi_slopes = c.inputs.Add(Array({4}, bad)); });
      Refuses(source, {"queries[0, 0, 0]"}, [&](C& c) {
        c.queries = c.inputs.Add(Array({6, 4, 32}, bad));
      });
    }
    Refuses(source, {"mask", "null"}, [](C& c) { c.options.flags = KVS_ATTEND_TREE; });
    Refuses(source, {"chunk"}, [](C& c) { c.options.flags = KVS_ATTEND_CHUNK_REVEALS; });
    Refuses(source, {"flags"}, [](C& c) { c.options.flags = 1 << 20; });
    Refuses(source, {"window"}, [](C& c) { c.options.window = -1; });
    Refuses(source, {"chunk"}, [](C& c) { c.options.chunk = -1; });
    Refuses(source, {"alibi_slopes", "shape"}, [](C& c) { c.options.alibi_slopes = c.Zeros({2}); });
    Refuses(source, {"lse", "shape"}, [](C& c) { c.options.lse = c.Zeros({6, 2}); });
    Refuses(source, {"key_ranges", "shape"}, [](C& c) {
      c.options.key_ranges = c.Integers({0, 1});
    });
    Refuses(source, {"key_ranges[2]"}, [](C& c) {
      c.options.key_ranges = c.inputs.Add(Shape{3, 2}, Shape{0, 9, 0, 9, 5, 4}, Type::kInt32);
    });
  }
}

TEST_F(BadKeys, MixedTables) {
  const Source mixed = Source::kMixed;
  Refuses(mixed, {"sealed", "format"}, [](C& c) { c.keys.format = nullptr; });
  Refuses(mixed, {"sealed", "shape"}, [](C& c) {
    c.keys.sealed = c.Zeros({2, 4096}, Type::kBytes);
  });
  Refuses(mixed, {"key_scales"}, [](C& c) { c.keys.key_scales = c.Zeros({1}); });
  Refuses(mixed, {"keys", "64"}, [](C& c) {
    c.keys.keys = c.keys.values = c.Zeros({7, 16, 2, 32});
  });
  Refuses(mixed, {"values"}, [](C& c) { c.keys.values = nullptr; });
  Refuses(mixed, {"sealed", "aligned"}, [](C& c) {
    kvs_tensor* shifted = c.Moved(c.keys.sealed, c.keys.keys);
    shifted->byte_offset = 4;
    c.keys.sealed = shifted;
  });
  const PageFormat foreign = MakePageFormat(MakeContext(1).get(), Layer(2, 32));
  Refuses(mixed, {"format", "context"}, [&](C& c) { c.keys.format = foreign.get(); });
  for (const Source source : {Source::kPaged, mixed}) {
    SpoiltCall call(context(), StorageOf(source));
    EXPECT_TRUE(Fails(call.AttendSparse(TokenBudget(10)), KVS_FAILED_PRECONDITION, {"index"}));
    EXPECT_TRUE(call.Unwritten());
  }
}

TEST_F(BadKeys, PageFormats) {
  kvs_page_format* format = nullptr;
  const auto create = [&](const kvs_layer& layer) {
    return kvs_page_format_create(context(), &layer, nullptr, &format);
  };
  EXPECT_TRUE(Invalid(create(Layer(2, 32, "f16")), {"layer", "never sealed"}));
  EXPECT_TRUE(Invalid(create(WindowedLayer(Layer(2, 32), 100)), {"layer.window"}));
  EXPECT_TRUE(Invalid(create(SharedLayer(0)), {"layer"}));
  EXPECT_TRUE(Invalid(create(Layer(2, 30)), {"key_dim"}));
  EXPECT_EQ(format, nullptr);
}

TEST_F(BadKeys, SealingAndReading) {
  const PageFormat format = MakePageFormat(context(), Layer(1, 32));
  Array tokens({3, kPage, 1, 32}, 1);
  tokens.data.back() = kNaN;
  Tensor pool(tokens);
  Tensor sealed(Shape{2, SealedPageBytes(format)}, Type::kBytes);
  const auto seal = [&](const Shape& sources, const Shape& targets) {
    return kvs_pages_seal(format.get(), pool.get(), pool.get(), sources.data(), targets.data(), 2,
                          sealed.get(), nullptr);
  };
  EXPECT_TRUE(Fails(seal({0, 3}, {0, 1}), KVS_OUT_OF_RANGE, {"sources[1]"}));
  EXPECT_TRUE(Fails(seal({0, 1}, {0, -1}), KVS_OUT_OF_RANGE, {"targets[1]"}));
  EXPECT_TRUE(Invalid(seal({0, 1}, {1, 1}), {"targets", "twice"}));
  EXPECT_TRUE(Invalid(seal({0, 2}, {0, 1}), {"page 2", "keys[63, 0, 31]"}));
  EXPECT_TRUE(Fails(kvs_pages_seal(format.get(), pool.get(), pool.get(), nullptr, nullptr, 3,
                                   sealed.get(), nullptr),
                    KVS_OUT_OF_RANGE, {"count", "sealed"}));
  EXPECT_TRUE(sealed.Unwritten());
  Must(seal({0, 1}, {0, 1}));

  Tensor decoded(Shape{kPage, 1, 32});
  const int64_t beyond = 2;
  EXPECT_TRUE(
      Fails(kvs_pages_read(format.get(), sealed.get(), &beyond, 1, decoded.get(), nullptr, nullptr),
            KVS_OUT_OF_RANGE, {"sources[0]"}));
  EXPECT_TRUE(Invalid(
      kvs_pages_read(format.get(), sealed.get(), nullptr, 2, decoded.get(), nullptr, nullptr),
      {"keys", "shape"}));
  EXPECT_TRUE(decoded.Unwritten());
}

}  // namespace
}  // namespace kvsift::test
