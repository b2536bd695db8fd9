// Calls of the indexer, latent attention and the compressor, with what they should give.
#ifndef KVSIFT_TESTS_SUPPORT_ENTRY_CALLS_H_
#define KVSIFT_TESTS_SUPPORT_ENTRY_CALLS_H_

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "kvsift/indexer.h"
#include "kvsift/latent.h"
#include "support/entries.h"
#include "support/errors.h"
#include "support/top_k.h"

namespace kvsift::test {

struct IndexerCall {
  IndexerCall(int64_t rows, int64_t heads, int64_t dim, Random& random)
      : queries(Gaussian({rows, heads, dim}, random)), weights(Gaussian({rows, heads}, random)) {}

  kvs_indexer_rows Describe(Borrowed& in) const {
    auto rows = Sized<kvs_indexer_rows>();
    rows.flags = flags;
    rows.queries = in.Floats(queries, type);
    rows.weights = in.Floats(weights);
    rows.cutoff = in.Integers(cutoff, Type::kInt64);
    rows.base = in.Integers(base);
    return rows;
  }

  kvs_error* TryScores(kvs_context* context, PagedEntries& pages, Tensor& scores) const {
    Borrowed in;
    const kvs_indexer_rows rows = Describe(in);
    return kvs_indexer_scores(context, &rows, in.Integers(offsets), pages.get(), scores.get(),
                              nullptr);
  }

  Array Scores(kvs_context* context, PagedEntries& pages, int64_t columns) const {
    Tensor scores(Shape{queries.rows(), columns}, Type::kF32, Layout::kPadded);
    Must(TryScores(context, pages, scores));
    EXPECT_TRUE(scores.GuardsIntact());
    return scores.Read();
  }

  // Of one request's first entries.
  Array AllScores(kvs_context* context, PagedEntries& pages, int64_t count) const {
    IndexerCall all = *this;
    all.base = {count};
    all.cutoff.assign(queries.rows(), count);
    Array live = all.Scores(context, pages, 2 * count).FirstChannels(count);
    live.shape = {queries.rows(), count};
    return live;
  }

  Ranking TopK(kvs_context* context, PagedEntries& pages, int64_t k) const {
    Borrowed in;
    const kvs_indexer_rows rows = Describe(in);
    Tensor indices(Shape{queries.rows(), k}, Type::kInt32);
    Tensor scores(Shape{queries.rows(), k});
    Must(kvs_indexer_top_k(context, &rows, in.Integers(offsets), pages.get(), indices.get(),
                           scores.get(), nullptr));
    return {indices.Read(), scores.Read()};
  }

  Array ExpectedColumns(PagedEntries& pages, int64_t columns) const {
    Array expected({queries.rows(), columns});
    for (size_t request = 0; request < base.size(); ++request) {
      const Array all = IndexerScores(RoundedTo(type, queries), weights, pages.Stored(request));
      for (int64_t row = offsets[request]; row < offsets[request + 1]; ++row) {
        for (int64_t entry = 0; entry < std::max(base[request], cutoff[row]); ++entry) {
          const int64_t shift = entry < base[request] ? 0 : columns / 2 - base[request];
          expected.Vector(row)[entry + shift] = all.Vector(row)[entry];
        }
      }
    }
    return expected;
  }

  Array queries;
  Array weights;
  Type type = Type::kF32;
  uint64_t flags = 0;
  std::vector<int64_t> offsets;
  std::vector<int64_t> base;
  std::vector<int64_t> cutoff;
};

// Three requests of 71, 0 and 9 entries. The second has no rows, and the third is all fresh.
inline IndexerCall RaggedIndexerCall(int64_t heads, int64_t dim, Random& random) {
  IndexerCall call(5, heads, dim, random);
  call.offsets = {0, 3, 3, 5};
  call.base = {67, 0, 0};
  call.cutoff = {67, 68, 71, 0, 9};
  return call;
}

inline std::vector<Array> RaggedIndexerEntries(int64_t dim, Random& random) {
  return {Gaussian({71, dim}, random), Array({0, dim}), Gaussian({9, dim}, random)};
}

struct LatentCall {
  LatentCall(int64_t rows, int64_t heads, int64_t dim, Random& random)
      : queries(Gaussian({rows, heads, dim}, random)),
        sinks(Gaussian({heads}, random).Scaled(3)),
        value_dim(dim) {}

  // Gives each row k places, of which a fifth are padding.
  void Choose(int64_t k, int64_t entries, Random& random) {
    indices = Array({queries.rows(), k});
    for (float& index : indices.data)
      index = static_cast<float>(random.Between(0, 4) == 0 ? -1 : random.Between(0, entries - 1));
  }

  // Also checks that a failed call writes nothing.
  template <typename Call>
  kvs_error* Try(Call call) {
    Borrowed in;
    Tensor output(Shape{queries.rows(), queries.heads(), value_dim}, type, Layout::kPadded);
    Tensor lse(Shape{queries.rows(), queries.heads()});
    auto options = Sized<kvs_latent_options>();
    options.indices = in.Floats(indices, Type::kInt32);
    options.sinks = in.Floats(sinks);
    options.frequencies = in.Floats(frequencies);
    options.lse = lse.get();
    options.scale = scale;
    kvs_error* error = call(in, &options, output.get());
    EXPECT_TRUE(error == nullptr ? output.GuardsIntact() : output.Unwritten() && lse.Unwritten());
    result = {output.Read(), lse.Read()};
    return error;
  }

  kvs_error* TryPages(kvs_context* context, PagedEntries* latents, PagedEntries* entries) {
    return Try([&](Borrowed& in, const kvs_latent_options* options, const kvs_tensor* output) {
      auto keys = Sized<kvs_latent_keys>();
      keys.latents = latents != nullptr ? latents->get() : nullptr;
      keys.window = window;
      keys.positions = in.Integers(positions);
      keys.entries = entries != nullptr ? entries->get() : nullptr;
      keys.cutoff = in.Integers(cutoff);
      return kvs_attention_latent(context, in.Floats(queries, type), in.Integers(offsets), &keys,
                                  options, output, nullptr);
    });
  }

  kvs_error* TryCache(const std::vector<kvs_sequence*>& batch, int64_t window_layer,
                      int64_t entry_layer, const Array& latents = {}) {
    return Try([&](Borrowed& in, const kvs_latent_options* options, const kvs_tensor* output) {
      return kvs_batch_attend_latent(batch.data(), std::ssize(batch), offsets.data(), window_layer,
                                     entry_layer, in.Floats(queries, type), in.Floats(latents),
                                     options, output, nullptr);
    });
  }

  // Each request's stored latents and entries; either list may be empty.
  void Check(const std::vector<Array>& latents, const std::vector<Array>& entries) const {
    std::vector<Array> keys(queries.rows(), Array({0, queries.dim()}));
    std::vector<int64_t> backwards(queries.rows());
    for (int64_t row = 0; row < queries.rows(); ++row) {
      const int64_t request = std::ranges::upper_bound(offsets, row) - offsets.begin() - 1;
      if (!positions.empty()) backwards[row] = -positions[row];
      if (!latents.empty()) {
        const int64_t end = positions[row] + 1;
        keys[row] = latents[request].Rows(window > 0 ? std::max<int64_t>(end - window, 0) : 0, end);
      }
      if (!cutoff.empty()) keys[row].Extend(entries[request].Rows(0, cutoff[row]));
      for (int64_t place = 0; !indices.data.empty() && place < indices.dim(); ++place) {
        const auto entry = static_cast<int64_t>(indices.Vector(row)[place]);
        if (entry >= 0) keys[row].Extend(entries[request].Rows(entry, entry + 1));
      }
    }
    const LatentResult expected =
        LatentAttention(RoundedTo(type, queries), keys, sinks,
                        scale != 0 ? scale : 1 / std::sqrt(queries.dim()), value_dim);
    EXPECT_LT(RelativeError(result.output,
                            Transformed(expected.output, backwards, {.frequencies = frequencies})),
              tolerance);
    EXPECT_LT(RelativeError(result.lse, expected.lse), tolerance);
  }

  Array queries;
  Array sinks;
  int64_t value_dim;
  Type type = Type::kF32;  // Of the queries and the output.
  Array indices;
  Array frequencies;
  double scale = 0;
  double tolerance = 1e-3;  // Of words.
  int64_t window = 0;
  std::vector<int64_t> offsets;
  std::vector<int64_t> positions;
  std::vector<int64_t> cutoff;
  LatentResult result;
};

// Two requests that are given the same tokens, in the caller's pages and rings.
struct PagedCompressor {
  PagedCompressor(kvs_context* owner, const Paging& paging, int64_t window, int64_t tokens)
      : context(owner),
        ratio(window),
        pages(context, paging, std::vector(2, Array({tokens / ratio, 32}))),
        state(Shape{3, (ratio == 4 ? 8 : 128) + 5, ratio == 4 ? 128 : 64}) {}

  kvs_error* Try(const RawRows& all, const std::vector<int64_t>& begins,
                 const std::vector<int64_t>& ends) {
    RawRows rows = all.Rows(begins[0], ends[0]);
    const int64_t first_rows = rows.values.rows();
    rows.values.Extend(all.values.Rows(begins[1], ends[1]));
    rows.gates.Extend(all.gates.Rows(begins[1], ends[1]));
    Borrowed in;
    auto open = Sized<kvs_open_windows>();
    open.ratio = ratio;
    open.state = state.get();
    open.state_ids = in.Integers(state_ids);
    open.lengths = in.Integers(begins);
    return kvs_compress(context, in.Floats(rows.values), in.Floats(rows.gates),
                        in.Integers({0, first_rows, rows.values.rows()}), in.Floats(rows.bias),
                        nullptr, &open, pages.get(), nullptr);
  }

  kvs_context* context;
  int64_t ratio;
  PagedEntries pages;
  Tensor state;
  std::vector<int64_t> state_ids = {2, 0};
};

}  // namespace kvsift::test

#endif  // KVSIFT_TESTS_SUPPORT_ENTRY_CALLS_H_
