// Published prefixes, found by their tokens and evicted least recently used first. Calls need the
// pool's lock.
//
// A trie in a hash table has a node for each page of tokens, and one for a prompt's last partial
// page. A prefix is a Snapshot of a sequence, listed at its "stops": the nodes where a hit can end.
// Without a window, that is every node on its path.
#pragma once

#include <list>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "absl/functional/function_ref.h"
#include "cache/prompt.h"
#include "cache/snapshot.h"

namespace kvs {

class PrefixStore {
 public:
  struct Counts {
    int64_t lookups = 0;
    int64_t tokens_asked = 0;
    int64_t tokens_found = 0;
    int64_t bytes_evicted = 0;
  };

  int64_t size() const { return std::ssize(queue_); }
  const Counts& counts() const { return counts_; }

  // Returns the length of the prompt's hit. `on_sharing` runs once the chains' pages are shared; it
  // may evict, and if it fails nothing is published.
  StatusOr<int64_t> Publish(PagePool& pool, const Prompt& prompt, std::span<const PageChain> chains,
                            absl::FunctionRef<Status()> on_sharing);

  int64_t HitLength(const Prompt& prompt);
  // Gives the hit's pages to empty chains, and returns its length.
  StatusOr<int64_t> Find(Backend& backend, PagePool& pool, const Prompt& prompt,
                         std::span<PageChain> chains);
  // The same, but not counted as a lookup or a use.
  Status Peek(Backend& backend, PagePool& pool, const Prompt& prompt, std::span<PageChain> chains);

  // Returns the bytes that it freed.
  int64_t Evict(PagePool& pool, int64_t bytes) noexcept;
  // Evicts until `bytes` are free, unless they cannot be.
  void MakeRoom(PagePool& pool, int64_t bytes) noexcept;
  void Clear(PagePool& pool) noexcept;

 private:
  struct Prefix;

  struct Node {
    const std::string* key = nullptr;
    Node* parent = nullptr;
    Node* newest_child = nullptr;  // Tried first, to avoid a cache miss in the hash table.
    int64_t length = 0;            // Tokens from the root to the end of this node.
    int64_t children = 0;
    int64_t short_children = 0;  // Those that end within a page.
    uint64_t used = 0;           // The clock at the last hit on a prefix that stops here.
    std::list<Prefix*> prefixes;
  };

  struct Stop {
    Node* node;
    std::list<Prefix*>::iterator place;
  };

  // LRU order, updated lazily: a hit only stamps nodes, and Evict requeues what it finds stamped.
  using Queue = std::multimap<uint64_t, Prefix*>;

  struct Prefix {
    Snapshot snapshot;
    std::vector<Stop> stops;  // Shortest first. The last is its end.
    Queue::iterator place;
    std::list<Prefix>::iterator self;
  };

  Node* Lookup(const std::string& key);
  Node* FindHit(const Prompt& prompt);
  Node& Child(Node* parent, const std::string& key, int64_t length);
  void Prune(Node* node) noexcept;

  Status Insert(PagePool& pool, const Prompt& prompt, Snapshot snapshot, int64_t least_length,
                int64_t length, absl::FunctionRef<Status()> on_sharing);
  void MergeWithStored(PagePool& pool, Prefix& prefix) noexcept;
  void Stamp(const Prefix& prefix, int64_t length) noexcept;
  void Requeue(Prefix& prefix, uint64_t used) noexcept;
  void DropLastStop(Prefix& prefix) noexcept;
  void Remove(PagePool& pool, Prefix& prefix) noexcept;

  std::unordered_map<std::string, Node> nodes_;
  std::list<Prefix> prefixes_;
  Queue queue_;
  uint64_t clock_ = 0;
  Counts counts_;
};

}  // namespace kvs
