#include <cstddef>

#include "borrowed.h"
#include "handles.h"
#include "structs.h"

using kvs::Cache;
using kvs::NotNull;
using kvs::Status;
using kvs::StatusOr;

namespace {

static_assert(sizeof(kvs_content) == sizeof(kvs::Content) &&
              offsetof(kvs_content, hash) == offsetof(kvs::Content, hash));

StatusOr<kvs::Prompt> PromptOf(const kvs_prompt* prompt) {
  KVS_TRY(NotNull(prompt, "prompt"));
  KVS_ASSIGN(const kvs_prompt given, kvs::ReadStruct(prompt, "prompt"));
  kvs::Prompt result;
  KVS_ASSIGN(result.token_ids, kvs::ArrayOf(given.token_ids, "token_ids", given.token_count,
                                            "token_count", kvs::kMaxTokens));
  KVS_ASSIGN(result.names[kvs::kModelName], kvs::TextOf(given.model, "model", kvs::kMaxNameBytes));
  KVS_ASSIGN(result.names[kvs::kAdapterName],
             kvs::TextOf(given.adapter, "adapter", kvs::kMaxNameBytes));
  KVS_ASSIGN(result.names[kvs::kSaltName], kvs::TextOf(given.salt, "salt", kvs::kMaxNameBytes));
  KVS_ASSIGN(result.contents,
             kvs::ArrayOf(reinterpret_cast<const kvs::Content*>(given.contents), "contents",
                          given.content_count, "content_count", kvs::kMaxTokens));
  KVS_TRY(kvs::CheckContents(result.contents));
  return result;
}

kvs_error* WithStore(const kvs_cache* cache,
                     absl::FunctionRef<Status(kvs::PrefixStore&, kvs::PagePool&)> body) {
  return kvs::Guard([&]() -> Status {
    KVS_TRY(NotNull(cache, "cache"));
    const Cache::LockedPool pool(*cache->cache);
    return body(cache->cache->prefixes(), *pool);
  });
}

}  // namespace

kvs_error* kvs_prefix_publish(kvs_sequence* sequence, const kvs_prompt* prompt, int64_t* length) {
  return kvs::Guard([&]() -> Status {
    KVS_TRY(NotNull(sequence, "sequence"));
    KVS_ASSIGN(const kvs::Prompt given, PromptOf(prompt));
    KVS_ASSIGN(const int64_t hit, sequence->sequence->Publish(given));
    if (length != nullptr) *length = hit;
    return kvs::OkStatus();
  });
}

kvs_error* kvs_prefix_find(kvs_cache* cache, const kvs_prompt* prompt, int64_t* length,
                           kvs_sequence** sequence) {
  return kvs::Guard([&]() -> Status {
    if (sequence != nullptr) *sequence = nullptr;
    KVS_TRY(NotNull(cache, "cache"));
    KVS_TRY(NotNull(length, "length"));
    KVS_ASSIGN(const kvs::Prompt given, PromptOf(prompt));
    if (sequence == nullptr) {
      const Cache::LockedPool pool(*cache->cache);
      *length = cache->cache->prefixes().HitLength(given);
      return kvs::OkStatus();
    }
    auto made = kvs::EmptySequence(cache->cache);
    KVS_ASSIGN(*length, made->sequence->ResumeFromPrefix(given));
    *sequence = made.release();
    return kvs::OkStatus();
  });
}

kvs_error* kvs_prefix_evict(kvs_cache* cache, int64_t bytes, int64_t* freed) {
  return WithStore(cache, [&](kvs::PrefixStore& store, kvs::PagePool& pool) -> Status {
    if (bytes < 0) return kvs::Invalid("bytes is %d; it must not be negative", bytes);
    const int64_t evicted = store.Evict(pool, bytes);
    if (freed != nullptr) *freed = evicted;
    pool.Trim();
    return kvs::OkStatus();
  });
}

kvs_error* kvs_prefix_clear(kvs_cache* cache) {
  return WithStore(cache, [](kvs::PrefixStore& store, kvs::PagePool& pool) {
    store.Clear(pool);
    pool.Trim();
    return kvs::OkStatus();
  });
}

kvs_error* kvs_prefix_get_usage(const kvs_cache* cache, kvs_prefix_usage* usage) {
  return WithStore(cache, [&](const kvs::PrefixStore& store, const kvs::PagePool& pool) {
    return kvs::WriteStruct({.struct_size = 0,
                             .prefixes = store.size(),
                             .bytes_stored = pool.bytes_kept(),
                             .bytes_evictable = pool.bytes_evictable(),
                             .lookups = store.counts().lookups,
                             .tokens_asked = store.counts().tokens_asked,
                             .tokens_found = store.counts().tokens_found,
                             .bytes_evicted = store.counts().bytes_evicted},
                            usage, "usage");
  });
}
