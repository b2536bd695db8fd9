// Files and prefixes of a model whose keys and values follow from its token ids.
#ifndef KVSIFT_TESTS_SUPPORT_STORE_H_
#define KVSIFT_TESTS_SUPPORT_STORE_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "kvsift/file.h"
#include "kvsift/prefix.h"
#include "support/cache.h"

namespace kvsift::test {

using Ids = std::vector<int32_t>;

// `count` ids that count up from `first`.
Ids CountingIds(int64_t count, int32_t first = 0);
Ids Joined(Ids start, const Ids& rest);

// Indexed, windowed, shared, with values in its keys, and compressed at ratio 4.
std::vector<kvs_layer> MixedLayers();

// As in a real model, each token's row depends on every id up to its own. This gives the rows from
// `first` on, with `width` channels if that is not 0. They are the same on every platform.
Tokens TokensOfIds(const kvs_layer& layer, const Ids& ids, int64_t first = 0, int64_t width = 0);

// A cache, with the calls that concern all its layers. Those named Try... return their error.
class Model {
 public:
  Model(kvs_context* context, const std::vector<kvs_layer>& layers,
        const kvs_cache_options& options = Budget());

  const Cache& cache() const { return cache_; }
  int64_t layers() const { return std::ssize(given_); }
  kvs_prefix_usage Stored() const;

  // Brings every layer up to the length of `ids`, or none.
  kvs_error* TryFeed(const Sequence& sequence, const Ids& ids) const;
  // The same for one layer, without a reservation. A shared layer is left alone.
  void FeedLayer(const Sequence& sequence, const Ids& ids, int64_t index) const;
  Sequence Fed(const Ids& ids) const;
  // Every layer's decoded keys and values, or entries, joined.
  std::vector<float> Contents(const Sequence& sequence) const;
  // Whether each row that is held is near what `ids` give, and so is no other prompt's.
  testing::AssertionResult Holds(const Sequence& sequence, const Ids& ids) const;

  // The error, if it fails, comes with a null sequence.
  kvs_error* TryLoad(const kvs_file* file, std::unique_ptr<Sequence>& loaded,
                     const kvs_load_options* options = nullptr) const;
  Sequence Load(const std::string& bytes, const Sequence* onto = nullptr) const;

  Sequence Find(const kvs_prompt& prompt) const;
  int64_t HitLength(const kvs_prompt& prompt) const;
  int64_t Evict(int64_t bytes = INT64_MAX) const;

 private:
  std::vector<kvs_layer> given_;
  std::vector<kvs_layer> routed_;  // A shared layer is replaced by its source.
  Cache cache_;
};

// It borrows `ids`.
kvs_prompt PromptOf(const Ids& ids);
int64_t Publish(const Sequence& sequence, const kvs_prompt& prompt);

using File = std::unique_ptr<kvs_file, Destroyer<kvs_file_destroy>>;

std::string Saved(const Sequence& sequence, const kvs_save_options* options = nullptr);
std::string SavedFrom(const Sequence& sequence, int64_t start, const Ids& ids = {});
// It borrows `bytes`.
File OpenBytes(const std::string& bytes);
File OpenPath(const std::string& path);
kvs_file_info InfoOf(const File& file);

std::string ReadWholeFile(const std::string& path);
void WriteWholeFile(const std::string& path, const std::string& bytes);

// A new folder, which is removed with all that it holds.
class Folder {
 public:
  Folder();
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder();

  std::string operator/(const std::string& name) const { return path_ + "/" + name; }
  // In order.
  std::vector<std::string> Names() const;

 private:
  std::string path_;
};

}  // namespace kvsift::test

#endif  // KVSIFT_TESTS_SUPPORT_STORE_H_
