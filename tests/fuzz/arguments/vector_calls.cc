#include "fuzz/arguments/calls.h"

namespace kvsift::fuzz {
namespace {

bool MakeIndex(World& world, Choices& choose) {
  const int64_t tokens = choose.Pick({70, 0, 1, 200});
  const int64_t heads = 1 + choose.Below(2);
  kvs_index_options options{0,
                            choose.Optional(choose.Format()),
                            choose.Optional(choose.Format()),
                            0,
                            choose.Flags(1),
                            choose.Number(0)};
  return Make(world.index, [&](auto index) {
    return kvs_index_create(choose.OrNull(Context()),
                            choose.Floats({tokens, heads, choose.Pick({8, 24, 64})}),
                            choose.Optional(choose.Floats({tokens, heads, 16})),
                            choose.Sizing(options), nullptr, index);
  });
}

bool TopK(Choices& choose) {
  const int64_t rows = choose.Below(4);
  const int64_t columns = choose.Below(3000);
  const Shape chosen{rows, choose.Below(100)};
  return Succeeds(kvs_top_k(choose.OrNull(Context()), choose.Floats({rows, columns}),
                            choose.Optional(choose.Indices({rows}, columns + 1)),
                            choose.Integers(chosen), choose.Optional(choose.Typed(chosen, kF32)),
                            nullptr));
}

}  // namespace

bool CallCodec(World& world, Choices& choose) {
  const int64_t kind = choose.Below(5);
  if (kind == 0) {
    kvs_codec_options options{0,
                              0,
                              static_cast<int32_t>(choose.Number(choose.Below(3))),
                              static_cast<int32_t>(choose.Below(2)),
                              1,
                              KVS_NONE};
    // These options keep training short, so they stay whole.
    options.struct_size = sizeof(options);
    const char* format =
        choose.Below(4) == 0 ? choose.Pick({"fib(2,5)", "fib(8,33)"}) : choose.Format();
    return Make(world.codec, [&](auto codec) {
      return kvs_codec_create(choose.OrNull(Context()), format,
                              choose.Number(choose.Pick({8, 6, 32, 128})), &options, codec);
    });
  }
  const kvs_codec* codec = world.codec.get();
  kvs_codec_info info{};
  Succeeds(kvs_codec_get_info(codec, choose.Sizing(info)));
  const int64_t count = choose.Below(80);
  const kvs_tensor* vectors = choose.Floats({count, info.dim});
  const std::vector<int64_t> bytes{choose.Below(256), choose.Below(256), choose.Below(256)};
  const kvs_tensor* records = choose.Typed({count, info.record_bytes}, kU8, bytes);
  if (kind == 1) return Succeeds(kvs_codec_encode(codec, vectors, records, nullptr));
  if (kind == 2) return Succeeds(kvs_codec_decode(codec, records, vectors, nullptr));
  const kvs_tensor* rotated = choose.Rarely() ? vectors : choose.Floats({count, info.dim});
  return Succeeds(kvs_codec_rotate(codec, vectors, kind == 3 ? 1 : 0, rotated, nullptr));
}

bool CallIndex(World& world, Choices& choose) {
  const kvs_index* index = world.index.get();
  auto info = Sized<kvs_index_info>();
  Succeeds(kvs_index_get_info(index, &info));
  const int64_t rows = 1 + choose.Below(2);
  const int64_t heads = info.heads * choose.Pick({1, 5});
  const int64_t k = choose.Below(80);
  switch (choose.Below(9)) {
    case 0:
      return MakeIndex(world, choose);
    case 1:
      return Make(world.index, [&](auto view) {
        return kvs_index_of_sequence(world.sequences[0].get(), choose.Number(0), view);
      });
    case 2:
      return Make(world.index,
                  [&](auto view) { return kvs_index_select_head(index, choose.Number(0), view); });
    case 3:
      return Make(world.query, [&](auto query) {
        return kvs_query_create(index, choose.Floats({rows, heads, info.dim}),
                                static_cast<int32_t>(choose.Number(choose.Below(2))), nullptr,
                                query);
      });
    case 4:
      return Succeeds(kvs_index_scores(index, world.query.get(),
                                       choose.Typed({rows, heads, info.tokens}, kF32), nullptr));
    case 5:
      return Succeeds(kvs_index_search(
          index, world.query.get(), choose.Optional(std::vector(16, choose.Number(k / 2)).data()),
          choose.Integers({rows, heads, k}), choose.Optional(choose.Typed({rows, heads, k}, kF32)),
          choose.Optional(choose.Floats({rows, heads, k, info.value_dim})), nullptr));
    case 6:
      return Succeeds(kvs_index_read(
          index, choose.Number(info.first_coded),
          choose.Optional(choose.Typed(
              {k, info.heads, info.dim / std::max<int64_t>(info.block_size, 1)}, kI32)),
          choose.Optional(choose.Typed({k, info.heads}, kF32)),
          choose.Optional(choose.Floats({k, info.heads, info.dim})), nullptr));
    case 7:
      return Succeeds(
          kvs_index_gram(index, choose.Typed({info.codewords, info.codewords}, kF32), nullptr));
    default:
      return TopK(choose);
  }
}

bool CallLinear(World&, Choices& choose) {
  const int64_t rows = choose.Below(20);
  const int64_t inputs = choose.Below(100);
  const int64_t outputs = choose.Below(100);
  const kvs_tensor* x = choose.Floats(rows == 1 ? Shape{inputs} : Shape{rows, inputs});
  const kvs_tensor* y = choose.Floats(rows == 1 ? Shape{outputs} : Shape{rows, outputs});
  if (choose.Below(2) == 0) {
    return Succeeds(kvs_gemv(choose.OrNull(Context()), choose.Floats({outputs, inputs}), x,
                             choose.Flags(1), y, nullptr));
  }
  std::array<kvs_adapter, 2> adapters{};
  std::vector<const kvs_adapter*> pointers;
  for (kvs_adapter& adapter : adapters) {
    const int64_t rank = choose.Below(20);
    adapter = {0, choose.Floats({rank, inputs}), choose.Floats({outputs, rank}), choose.Real(2)};
    pointers.push_back(choose.Sizing(adapter));
  }
  return Succeeds(kvs_lora(Context(), choose.OrNull(pointers.data()), choose.Count(choose.Below(3)),
                           choose.Optional(choose.Indices({rows}, 2)), x, y, nullptr));
}

}  // namespace kvsift::fuzz
