// The compressor, the indexer and latent attention, over a cache and over the caller's pages.
#include <algorithm>

#include "fuzz/arguments/calls.h"

namespace kvsift::fuzz {
namespace {

constexpr int64_t kEntryPages = 4;

kvs_transform ChooseTransform(Choices& choose, int64_t dim) {
  return {0,
          choose.Flags(3),
          choose.Optional(choose.Floats({dim})),
          choose.Optional(choose.Typed({choose.Below(dim / 2 + 2)}, kF32)),
          choose.Below(4) == 3 ? choose.Format() : nullptr,
          choose.Real(0)};
}

kvs_indexer_rows ChooseIndexerRows(Choices& choose, int64_t count, int64_t rows, int64_t dim,
                                   int64_t entries) {
  const int64_t heads = choose.Pick({1, 3, 8, 17});
  const bool limits = choose.Below(4) != 3;
  const int64_t base = choose.Below(entries + 1);
  return {0,
          choose.Flags(1),
          choose.Floats({rows, heads, dim}),
          choose.Floats({rows, heads}),
          limits ? choose.Integers({rows}, {entries, base}) : nullptr,
          limits ? choose.Integers({count}, {base}) : nullptr};
}

kvs_latent_options ChooseLatentOptions(Choices& choose, int64_t rows, int64_t heads,
                                       int64_t entries) {
  return {0,
          choose.Optional(choose.Indices({rows, choose.Below(80)}, entries)),
          choose.Optional(choose.Typed({heads}, kF32)),
          choose.Optional(choose.Typed({choose.Below(6)}, kF32)),
          choose.Optional(choose.Typed({rows, heads}, kF32)),
          choose.Real(0)};
}

// The caller's entries, in floats or in a codec's records.
struct EntryPool {
  EntryPool(Choices& choose, int64_t requests, int64_t dim) : slots(choose.Pick({16, 64, 1, 5})) {
    pages.page_table = choose.Integers({requests, kEntryPages}, {0, 1, 2, choose.Below(4), 3});
    if (choose.Below(2) == 0) {
      pages.pages = choose.Floats({kEntryPages, slots, dim});
      return;
    }
    Make(codec, [&](auto made) {
      return kvs_codec_create(Context(), choose.Format(), dim, nullptr, made);
    });
    auto info = Sized<kvs_codec_info>();
    Succeeds(kvs_codec_get_info(codec.get(), &info));
    const int64_t apart = choose.Pick<int64_t>({0, 4, dim / 32, 2});
    const std::vector<int64_t> filling{choose.Below(256), choose.Below(256), choose.Below(256)};
    pages.codec = codec.get();
    pages.pages = choose.Typed({kEntryPages, slots, info.record_bytes - apart}, kU8, filling);
    if (apart == 0) return;
    pages.scales = choose.Below(2) == 0 ? choose.Typed({kEntryPages, slots, apart}, kU8, filling)
                                        : choose.Typed({kEntryPages, slots}, kF32);
  }

  int64_t entries() const { return kEntryPages * slots; }

  int64_t slots;
  Codec codec;
  kvs_entry_pages pages = Sized<kvs_entry_pages>();
};

}  // namespace

bool CallEntryLayer(World& world, Choices& choose) {
  const Batch batch(world, choose);
  const int64_t dim = batch.info.key_dim;
  const int64_t entries = batch.length / std::max<int64_t>(batch.info.ratio, 1);
  const auto call = [&](auto function, auto... rest) {
    return Succeeds(function(batch.sequences.data(), batch.count,
                             choose.OrNull(batch.offsets.data()), rest..., nullptr));
  };
  const int64_t kind = choose.Below(4);
  if (kind == 0) {
    const int64_t width = batch.info.ratio == 4 ? 2 * dim : dim;
    kvs_transform transform = ChooseTransform(choose, dim);
    return call(kvs_batch_compress, batch.layer, choose.Floats({batch.rows, width}),
                choose.Floats({batch.rows, width}),
                choose.Optional(choose.Floats({batch.info.ratio, width})),
                choose.Optional(choose.Sizing(transform)));
  }
  if (kind == 1) {
    const int64_t heads = choose.Pick({1, 5, 16});
    kvs_latent_options options = ChooseLatentOptions(choose, batch.rows, heads, entries);
    return call(kvs_batch_attend_latent, choose.Number(choose.Below(4) - 1),
                choose.Pick<int64_t>({batch.layer, KVS_NONE}),
                choose.Floats({batch.rows, heads, dim}),
                choose.Optional(choose.Floats({batch.rows, dim})), choose.Sizing(options),
                choose.Floats({batch.rows, heads, batch.info.value_dim}));
  }
  kvs_indexer_rows rows =
      ChooseIndexerRows(choose, std::ssize(batch.sequences), batch.rows, dim, entries);
  if (kind == 2) {
    return call(kvs_batch_indexer_scores, batch.layer, choose.Sizing(rows),
                choose.Floats({batch.rows, 2 * entries}));
  }
  const Shape chosen{batch.rows, choose.Below(80)};
  return call(kvs_batch_indexer_top_k, batch.layer, choose.Sizing(rows), choose.Integers(chosen),
              choose.Optional(choose.Typed(chosen, kF32)));
}

bool CallEntryPages(World&, Choices& choose) {
  const int64_t requests = 1 + choose.Below(3);
  const int64_t rows = choose.Pick({1, 0, 3, 9, 130});
  const int64_t dim = choose.Pick({32, 8, 128, 5});
  const int64_t heads = choose.Pick({1, 5, 16});
  const kvs_tensor* offsets = choose.Integers({requests + 1}, choose.Offsets(requests, rows));
  EntryPool pool(choose, requests, dim);
  const kvs_entry_pages* pages = choose.Sizing(pool.pages);
  const int64_t kind = choose.Below(5);
  if (kind == 0) {
    kvs_transform transform = ChooseTransform(choose, dim);
    return Succeeds(kvs_transform_vectors(
        choose.OrNull(Context()), choose.Floats({rows, heads, dim}),
        choose.Optional(choose.Indices({rows}, 999)), choose.Sizing(transform),
        choose.Floats({rows, heads, dim}), nullptr));
  }
  if (kind == 1) {
    const int64_t ratio = choose.Pick({4, 128});
    const int64_t width = ratio == 4 ? 2 * dim : dim;
    kvs_transform transform = ChooseTransform(choose, dim);
    kvs_open_windows open{0, choose.Number(ratio),
                          choose.Typed({3, ratio + choose.Pick({4, 0, 9}), 2 * width}, kF32),
                          choose.Optional(choose.Integers({requests}, {2, 0, 1})),
                          choose.Integers({requests}, {choose.Below(256), 0})};
    return Succeeds(kvs_compress(
        Context(), choose.Floats({rows, width}), choose.Floats({rows, width}), offsets,
        choose.Optional(choose.Floats({ratio, width})), choose.Optional(choose.Sizing(transform)),
        choose.Sizing(open), pages, nullptr));
  }
  if (kind == 2) {
    EntryPool latents(choose, requests, dim);
    kvs_latent_options options = ChooseLatentOptions(choose, rows, heads, pool.entries());
    kvs_latent_keys keys{0,
                         choose.Optional(choose.Sizing(latents.pages)),
                         choose.Number(choose.Below(100)),
                         choose.Integers({rows}, {choose.Below(latents.entries()), 0}),
                         choose.Optional(pages),
                         choose.Optional(choose.Integers({rows}, {choose.Below(pool.entries())}))};
    return Succeeds(kvs_attention_latent(
        Context(), choose.Floats({rows, heads, dim}), offsets, choose.Sizing(keys),
        choose.Sizing(options), choose.Floats({rows, heads, choose.Pick<int64_t>({dim, 3})}),
        nullptr));
  }
  kvs_indexer_rows queries = ChooseIndexerRows(choose, requests, rows, dim, pool.entries());
  if (kind == 3) {
    return Succeeds(kvs_indexer_scores(Context(), choose.Sizing(queries), offsets, pages,
                                       choose.Floats({rows, 2 * pool.entries()}), nullptr));
  }
  const Shape chosen{rows, choose.Below(80)};
  return Succeeds(kvs_indexer_top_k(Context(), choose.Sizing(queries), offsets, pages,
                                    choose.Integers(chosen),
                                    choose.Optional(choose.Typed(chosen, kF32)), nullptr));
}

}  // namespace kvsift::fuzz
