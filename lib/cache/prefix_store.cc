#include "cache/prefix_store.h"

#include <algorithm>
#include <limits>

#include "absl/cleanup/cleanup.h"

namespace kvs {
namespace {

// A hit never ends inside a sealed page, whose mean would leak the publisher's later keys.
int64_t LosslessLength(std::span<const PageChain> chains, int64_t length) {
  const bool sealed = std::ranges::any_of(chains, [&](const PageChain& chain) {
    const RowRange pages = chain.SealedPages();
    return length / kPageTokens >= pages.first && length / kPageTokens < pages.first + pages.count;
  });
  return sealed ? RoundDown(length, kPageTokens) : length;
}

}  // namespace

PrefixStore::Node* PrefixStore::Lookup(const std::string& key) {
  const auto found = nodes_.find(key);
  return found == nodes_.end() ? nullptr : &found->second;
}

PrefixStore::Node* PrefixStore::FindHit(const Prompt& prompt) {
  PromptKeys keys(prompt);
  Node* node = Lookup(keys.OfNames());
  while (node != nullptr && node->length + kPageTokens <= prompt.length()) {
    const std::string& key = keys.OfRun(node, node->length, node->length + kPageTokens);
    Node* next = node->newest_child;
    if (next == nullptr || *next->key != key) next = Lookup(key);
    if (next == nullptr) break;
    node = next;
  }
  for (; node != nullptr; node = node->parent) {
    const int64_t longest = std::min(prompt.length(), node->length + kPageTokens - 1);
    for (int64_t end = longest; node->short_children > 0 && end > node->length; --end) {
      if (Node* child = Lookup(keys.OfRun(node, node->length, end))) return child;
    }
    if (!node->prefixes.empty()) break;
  }
  return node;
}

int64_t PrefixStore::HitLength(const Prompt& prompt) {
  const Node* hit = FindHit(prompt);
  return hit == nullptr ? 0 : hit->length;
}

StatusOr<int64_t> PrefixStore::Find(Backend& backend, PagePool& pool, const Prompt& prompt,
                                    std::span<PageChain> chains) {
  const Node* hit = FindHit(prompt);
  const int64_t length = hit == nullptr ? 0 : hit->length;
  if (hit != nullptr) {
    const Prefix& prefix = *hit->prefixes.front();
    KVS_TRY(prefix.snapshot.ShareInto(backend, pool, chains, length));
    Stamp(prefix, length);
  }
  ++counts_.lookups;
  counts_.tokens_asked += prompt.length();
  counts_.tokens_found += length;
  return length;
}

Status PrefixStore::Peek(Backend& backend, PagePool& pool, const Prompt& prompt,
                         std::span<PageChain> chains) {
  const Node* hit = FindHit(prompt);
  if (hit == nullptr) return OkStatus();
  return hit->prefixes.front()->snapshot.ShareInto(backend, pool, chains, hit->length);
}

StatusOr<int64_t> PrefixStore::Publish(PagePool& pool, const Prompt& prompt,
                                       std::span<const PageChain> chains,
                                       absl::FunctionRef<Status()> on_sharing) {
  const int64_t length = LosslessLength(chains, prompt.length());
  int64_t least_length = 1;
  for (const PageChain& chain : chains) {
    if (!chain.KeepsAll(length)) least_length = std::max(least_length, chain.LeastLength());
  }
  const Node* hit = FindHit(prompt);
  const int64_t known = hit == nullptr ? 0 : hit->length;
  if (length >= least_length && length > known) {
    KVS_TRY(Insert(pool, prompt, Snapshot(chains, length), least_length, length, on_sharing));
    return length;
  }
  if (hit != nullptr) Stamp(*hit->prefixes.front(), known);
  return known;
}

PrefixStore::Node& PrefixStore::Child(Node* parent, const std::string& key, int64_t length) {
  const auto [place, added] = nodes_.try_emplace(key);
  Node& node = place->second;
  if (!added) return node;
  node.key = &place->first;
  node.parent = parent;
  node.length = length;
  if (parent == nullptr) return node;
  parent->newest_child = &node;
  ++parent->children;
  if (length % kPageTokens != 0) ++parent->short_children;
  return node;
}

void PrefixStore::Prune(Node* node) noexcept {
  while (node != nullptr && node->children == 0 && node->prefixes.empty()) {
    Node* parent = node->parent;
    if (parent != nullptr) {
      --parent->children;
      if (node->length % kPageTokens != 0) --parent->short_children;
      if (parent->newest_child == node) parent->newest_child = nullptr;
    }
    nodes_.erase(nodes_.find(*node->key));
    node = parent;
  }
}

Status PrefixStore::Insert(PagePool& pool, const Prompt& prompt, Snapshot snapshot,
                           int64_t least_length, int64_t length,
                           absl::FunctionRef<Status()> on_sharing) {
  std::list<Prefix> made(1);
  Prefix& prefix = made.front();
  prefix.stops.reserve((length - least_length) / kPageTokens + 2);
  // Last in the queue, where `on_sharing` cannot evict it.
  prefix.place = queue_.emplace(std::numeric_limits<uint64_t>::max(), &prefix);
  prefix.self = made.begin();
  prefixes_.splice(prefixes_.end(), made);
  prefix.snapshot = std::move(snapshot);
  prefix.snapshot.Keep(pool);

  Node* node = nullptr;
  absl::Cleanup undo = [&] {
    Prune(node);
    Remove(pool, prefix);
  };
  PromptKeys keys(prompt);
  for (node = &Child(nullptr, keys.OfNames(), 0); node->length < length;) {
    const int64_t end = std::min(length, node->length + kPageTokens);
    node = &Child(node, keys.OfRun(node, node->length, end), end);
    if (end >= least_length)
      prefix.stops.push_back({node, node->prefixes.insert(node->prefixes.end(), &prefix)});
  }
  KVS_TRY(on_sharing());
  std::move(undo).Cancel();

  MergeWithStored(pool, prefix);
  Stamp(prefix, length);
  Requeue(prefix, clock_);
  return OkStatus();
}

// Makes a new prefix share the store's pages for the same tokens, and removes the prefixes that it
// extends, so that publishing after every chunk leaves one and not many.
void PrefixStore::MergeWithStored(PagePool& pool, Prefix& prefix) noexcept {
  bool deduplicated = false;
  for (auto stop = prefix.stops.rbegin(); stop != prefix.stops.rend(); ++stop) {
    Prefix& other = *stop->node->prefixes.front();
    if (&other == &prefix) continue;
    if (!std::exchange(deduplicated, true))
      prefix.snapshot.Deduplicate(pool, other.snapshot, stop->node->length);
    const bool covered = other.stops.back().node == stop->node &&
                         other.stops.front().node->length >= prefix.stops.front().node->length;
    if (covered) Remove(pool, other);
  }
}

void PrefixStore::Stamp(const Prefix& prefix, int64_t length) noexcept {
  ++clock_;
  for (const Stop& stop : prefix.stops) {
    if (stop.node->length > length) break;
    stop.node->used = clock_;
  }
}

void PrefixStore::Requeue(Prefix& prefix, uint64_t used) noexcept {
  Queue::node_type entry = queue_.extract(prefix.place);
  entry.key() = used;
  prefix.place = queue_.insert(std::move(entry));
}

void PrefixStore::DropLastStop(Prefix& prefix) noexcept {
  const Stop stop = prefix.stops.back();
  prefix.stops.pop_back();
  stop.node->prefixes.erase(stop.place);
  Prune(stop.node);
}

void PrefixStore::Remove(PagePool& pool, Prefix& prefix) noexcept {
  while (!prefix.stops.empty()) DropLastStop(prefix);
  prefix.snapshot.Truncate(pool, 0);
  queue_.erase(prefix.place);
  prefixes_.erase(prefix.self);
}

int64_t PrefixStore::Evict(PagePool& pool, int64_t bytes) noexcept {
  const int64_t before = pool.bytes_used();
  const Prefix* measured = nullptr;
  int64_t length_in_use = 0;
  while (before - pool.bytes_used() < bytes && pool.bytes_evictable() > 0) {
    const auto [used, prefix] = *queue_.begin();
    const Node& end = *prefix->stops.back().node;
    if (end.used > used) {
      Requeue(*prefix, end.used);
      continue;
    }
    if (std::exchange(measured, prefix) != prefix)
      length_in_use = prefix->snapshot.LengthInUse(pool);
    if (end.prefixes.size() == 1 && end.length <= length_in_use) {
      Requeue(*prefix, ++clock_);  // Live sequences hold all its pages: it is in use now.
    } else if (end.prefixes.size() > 1 || prefix->stops.size() == 1) {
      Remove(pool, *prefix);
    } else {
      DropLastStop(*prefix);
      prefix->snapshot.Truncate(pool, prefix->stops.back().node->length);
    }
  }
  counts_.bytes_evicted += before - pool.bytes_used();
  return before - pool.bytes_used();
}

void PrefixStore::MakeRoom(PagePool& pool, int64_t bytes) noexcept {
  const int64_t missing = bytes - pool.bytes_free();
  if (missing > 0 && missing <= pool.bytes_evictable()) Evict(pool, missing);
}

void PrefixStore::Clear(PagePool& pool) noexcept {
  for (Prefix& prefix : prefixes_) prefix.snapshot.Truncate(pool, 0);
  prefixes_.clear();
  queue_.clear();
  nodes_ = {};
}

}  // namespace kvs
