// DeepSeek-V4's indexer and latent attention, for one request whose entries lie in shuffled pages.
#include <algorithm>
#include <numeric>
#include <random>

#include "gpu/bench/workloads.h"

namespace kvsift::bench {
namespace {

constexpr int64_t kHeads = 64;
constexpr int64_t kIndexerDim = 128;
constexpr int64_t kLatentDim = 512;
constexpr int64_t kChosenEntries = 640;

Array ShuffledTable(const Device& device, int64_t pages) {
  std::vector<int32_t> order(pages);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, std::mt19937(1));
  return device.Integers(order).Reshaped({1, pages});
}

class EntryPools {
 public:
  EntryPools(Device& device, const Work& work, int64_t dim)
      : table_(ShuffledTable(device, work.length / KVS_PAGE_TOKENS)) {
    auto format = Sized<kvs_codec_info>();
    if (work.format != "bf16") {
      codec_ = Make(kvs_codec_destroy, [&](kvs_codec** made) {
        return kvs_codec_create(device.context(), work.format.c_str(), dim, nullptr, made);
      });
      Must(kvs_codec_get_info(codec_.get(), &format));
    }
    pools_ = Copies(work, [&] {
      const Array vectors = device.Random({work.length, dim});
      if (codec_ == nullptr) return vectors.Reshaped({table_.size(), KVS_PAGE_TOKENS, dim});
      const Array records = device.Empty(kU8, {work.length, format.record_bytes});
      Must(kvs_codec_encode(codec_.get(), vectors.get(), records.get(), device.stream()));
      return records.Reshaped({table_.size(), KVS_PAGE_TOKENS, format.record_bytes});
    });
  }

  kvs_entry_pages operator[](int64_t copy) const {
    kvs_entry_pages pages{};
    pages.struct_size = sizeof(pages);
    pages.pages = pools_[copy].get();
    pages.page_table = table_.get();
    pages.codec = codec_.get();
    return pages;
  }
  double bytes() const { return static_cast<double>(pools_[0].bytes()); }

 private:
  Array table_;
  Owned<kvs_codec> codec_{nullptr, kvs_codec_destroy};
  std::vector<Array> pools_;
};

}  // namespace

Result TimeIndexer(Device& device, const Work& work) {
  const EntryPools pools(device, work, kIndexerDim);
  const Array queries = device.Random({work.rows, kHeads, kIndexerDim});
  const Array weights = device.Random({work.rows, kHeads});
  const Array cutoff = device.Integers(std::vector<int32_t>(work.rows, work.length));
  const Array base = cutoff.Rows(0, 1);
  const Array offsets = device.Integers({0, static_cast<int32_t>(work.rows)});
  const Array scores = device.Empty(kF32, {work.rows, 2 * work.length});
  const auto score = [&](int64_t copy, uint64_t flags) {
    const kvs_indexer_rows rows{sizeof(rows),  flags,        queries.get(),
                                weights.get(), cutoff.get(), base.get()};
    const kvs_entry_pages entries = pools[copy];
    Must(kvs_indexer_scores(device.context(), &rows, offsets.get(), &entries, scores.get(),
                            device.stream()));
  };
  Result result{device.Time(work.copies, [&](int64_t copy) { score(copy, 0); })};
  result.bytes = pools.bytes() + static_cast<double>(scores.bytes());
  result.operations = 2.0 * work.rows * kHeads * kIndexerDim * work.length;
  const std::vector<float> found = device.Read(scores.Rows(work.rows - 1, 1));
  score(work.copies - 1, KVS_INDEXER_F32_PRODUCTS);
  result.difference = Difference(found, device.Read(scores.Rows(work.rows - 1, 1)));
  return result;
}

// Each row has its own random entries.
Result TimeLatent(Device& device, const Work& work) {
  const EntryPools pools(device, work, kLatentDim);
  std::vector<int32_t> chosen(work.rows * kChosenEntries);
  std::mt19937 random(1);
  for (int32_t& entry : chosen) entry = static_cast<int32_t>(random() % work.length);
  const Array indices = device.Integers(chosen).Reshaped({work.rows, kChosenEntries});
  const Array queries = device.Random({work.rows, kHeads, kLatentDim});
  const Array offsets = device.Integers({0, static_cast<int32_t>(work.rows)});
  const Array output = device.Empty(kBf16, {work.rows, kHeads, kLatentDim});
  Result result{device.Time(work.copies, [&](int64_t copy) {
    const kvs_entry_pages entries = pools[copy];
    auto keys = Sized<kvs_latent_keys>();
    keys.entries = &entries;
    auto options = Sized<kvs_latent_options>();
    options.indices = indices.get();
    Must(kvs_attention_latent(device.context(), queries.get(), offsets.get(), &keys, &options,
                              output.get(), device.stream()));
  })};
  result.bytes = pools.bytes() / work.length * indices.size() + 2.0 * output.bytes();
  result.operations = 4.0 * indices.size() * kHeads * kLatentDim;
  return result;
}

}  // namespace kvsift::bench
