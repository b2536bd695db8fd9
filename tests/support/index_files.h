// Saving and loading indexes, with calls that must succeed.
#ifndef KVSIFT_TESTS_SUPPORT_INDEX_FILES_H_
#define KVSIFT_TESTS_SUPPORT_INDEX_FILES_H_

#include <string>

#include "support/errors.h"
#include "support/index.h"
#include "support/store.h"

namespace kvsift::test {

inline std::string SavedIndex(const Index& index) {
  int64_t size = 0;
  Must(kvs_index_save_to_memory(index.get(), nullptr, 0, nullptr, nullptr, &size));
  std::string bytes(size, '?');
  Must(kvs_index_save_to_memory(index.get(), bytes.data(), size, nullptr, nullptr, &size));
  return bytes;
}

inline Index LoadedIndex(kvs_context* context, const File& file) {
  kvs_index* index = nullptr;
  Must(kvs_index_load(context, file.get(), nullptr, nullptr, &index));
  return Index(index);
}

}  // namespace kvsift::test

#endif  // KVSIFT_TESTS_SUPPORT_INDEX_FILES_H_
