// Loads one stored layer of a sequence. It shares the pages that a prefix already holds, and builds
// or drops an index if the source and the cache differ by one.
#pragma once

#include <span>
#include <vector>

#include "file/pages/token_fields.h"
#include "file/saved_file.h"
#include "index/build_index.h"

namespace kvs {

// A file, or a sequence of another cache described as one.
struct PageSource {
  const Manifest& manifest;
  const LayerSet& layers;
  int64_t in_place;  // See Sequence::TokensInPlace.
  std::span<const Section> sections;
  absl::FunctionRef<Status(const Section&, RowRange, uint8_t* host)> read_rows;
  const SavedFile* file = nullptr;
};

// The calls come in the order of their declarations, and only Fill writes to the cache. Between
// them, Share and either of Verify and Fill read every row once and report it as progress.
class ChainLoader {
 public:
  ChainLoader(const PageSource& source, int stored, Cache& cache, Stream stream);

  // Gives up those left-out pages that the window of `prefix` has freed, if it is still a prefix at
  // the file's start: no query sees them, and they were held only for a truncation. Before Plan.
  void FollowWindow(const PageChain& prefix);
  // Reads the divisors, and works out which pages and divisors the chain will have.
  Status Plan();
  // Takes the pages that the file leaves out from `prefix`, which must have them, and any others
  // that `prefix` has with the same bytes. It adds no reference to them.
  Status Share(const PageChain& prefix, Progress& progress);
  const LoadedChain& loaded() const { return loaded_; }
  Status Verify(Progress& progress) const;
  // `chain` was allocated from loaded().
  Status Fill(const PageChain& chain, Progress& progress) const;

 private:
  // Adjacent pages of one section, counted within it, that become pages of one kind.
  struct Run {
    const Section& section;
    RowRange pages;
    PageKindIndex kind;
  };
  using RunVisitor = absl::FunctionRef<Status(const Run& run, const uint8_t* host)>;

  const Section* SectionOf(ChainPart part) const;
  int64_t PageOf(const Run& run, int64_t at) const;
  PageKindIndex KindAt(int64_t page) const;
  // Reads those of the section's pages that are wanted to the host, a run at a time.
  Status ReadRuns(const Section& section, absl::FunctionRef<bool(int64_t page)> wanted,
                  RunVisitor visit) const;
  Status ReadUnshared(const Section& section, Progress& progress, RunVisitor visit) const;

  StatusOr<bool> DecodesAlike(const PageChain& prefix) const;
  Status ShareLeftOut(const PageChain& prefix, bool decodes_alike);
  void SharePage(const PageChain& prefix, int64_t page);

  Status FillSection(const Section& section, const SavedChain& target, Progress& progress,
                     std::vector<UnindexedPage>& unindexed) const;

  const PageSource& source_;
  int stored_;
  const SavedChain& saved_;
  Cache& cache_;
  const Layer& layer_;  // The cache's.
  Stream stream_;
  std::span<const Section> sections_;
  bool same_index_;
  std::vector<float> divisors_;  // The source's; all 1s if it has none.
  LoadedChain loaded_;
};

}  // namespace kvs
