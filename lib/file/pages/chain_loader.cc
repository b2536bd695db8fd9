#include "file/pages/chain_loader.h"

#include <algorithm>
#include <cstring>
#include <optional>

namespace kvs {
namespace {

std::optional<Format> IndexFormatOf(const LayerStorage& layer) {
  const DeviceCodec* index = layer.sealed().index;
  return index != nullptr ? std::optional(index->codec().format) : std::nullopt;
}

PageKindIndex KindOfPart(ChainPart part) {
  return part == ChainPart::kUnsealed ? kUnsealed : kSealed;
}

bool HoldsWholePage(const PageChain& chain, int64_t page) {
  return chain.Holds({page * kPageTokens, (page + 1) * kPageTokens});
}

Status Upload(Backend& backend, const DeviceBlocks& blocks, const uint8_t* host, Stream stream) {
  const auto copy = [&](int64_t, std::span<uint8_t> to) {
    std::memcpy(to.data(), host, to.size());
    return OkStatus();
  };
  return backend.FillFromHost({blocks, std::ssize(blocks.addresses), copy}, stream);
}

}  // namespace

ChainLoader::ChainLoader(const PageSource& source, int stored, Cache& cache, Stream stream)
    : source_(source),
      stored_(stored),
      saved_(source.manifest.chains[stored]),
      cache_(cache),
      layer_(cache.stored_layers()[stored]),
      stream_(stream),
      sections_(SectionsOfChain(source.sections, stored)),
      same_index_(IndexFormatOf(*saved_.storage) == IndexFormatOf(layer_.storage)),
      loaded_{saved_.extent, {}, {}} {}

const Section* ChainLoader::SectionOf(ChainPart part) const {
  const auto found = std::ranges::find(sections_, part, &Section::part);
  return found != sections_.end() ? &*found : nullptr;
}

int64_t ChainLoader::PageOf(const Run& run, int64_t at) const {
  return saved_.PageOf(run.section.part, (run.pages.first + at) * saved_.heads);
}

PageKindIndex ChainLoader::KindAt(int64_t page) const {
  const RowRange sealed = loaded_.extent.sealed;
  return page >= sealed.first && page < sealed.first + sealed.count ? kSealed : kUnsealed;
}

void ChainLoader::FollowWindow(const PageChain& prefix) {
  ChainExtent& extent = loaded_.extent;
  const int64_t start = std::min(source_.manifest.start, extent.length);
  const int64_t left_out = saved_.left_out[kUnsealed] + saved_.left_out[kSealed];
  if (left_out == 0 || prefix.LeastLength() > start) return;
  const int64_t sealed_end = extent.sealed.first + extent.sealed.count;
  const FreedPages freed =
      layer_.FreedBefore(std::min(prefix.oldest_page(), extent.freed().PageAfter(left_out)));
  if (freed.end <= extent.oldest_page || (extent.survivors > 0 && sealed_end < freed.end)) return;
  extent.kept_pages = freed.first;
  extent.oldest_page = freed.end;
  extent.sealed = {freed.end, std::max<int64_t>(sealed_end - freed.end, 0)};
}

Status ChainLoader::Plan() {
  divisors_.assign(layer_.storage.key_channels(), 1.0F);
  if (const Section* section = SectionOf(ChainPart::kDivisors))
    KVS_TRY(source_.read_rows(*section, {0, section->rows}, BytesOf(std::span(divisors_)).data()));

  // Uncompressed pages are sealed only for an index, and only FibQuant has divisors.
  ChainExtent& extent = loaded_.extent;
  if (layer_.seals() != source_.layers.stored()[stored_].seals()) {
    const int64_t first = std::max(extent.oldest_page, layer_.ExactPages());
    extent.sealed = {first, std::max<int64_t>(layer_.SealEnd(extent.length) - first, 0)};
  }
  if (layer_.storage.levels_keys() != saved_.storage->levels_keys()) {
    const RowRange fitted = layer_.FitTokens(extent.oldest_page);
    extent.has_divisors =
        layer_.storage.levels_keys() && extent.length >= fitted.first + fitted.count;
  }
  return OkStatus();
}

Status ChainLoader::ReadRuns(const Section& section, absl::FunctionRef<bool(int64_t)> wanted,
                             RunVisitor visit) const {
  const TokenFields fields(*saved_.storage, KindOfPart(section.part));
  const int64_t count = section.rows / saved_.heads;
  const auto kind_of = [&](int64_t at) -> std::optional<PageKindIndex> {
    if (section.part == ChainPart::kSurvivors)
      return wanted(kInt64Max) ? std::optional(kSealed) : std::nullopt;
    const int64_t page = saved_.PageOf(section.part, at * saved_.heads);
    return wanted(page) ? std::optional(KindAt(page)) : std::nullopt;
  };
  std::vector<uint8_t> host;
  for (int64_t first = 0, end = 0; first < count; first = end) {
    const std::optional<PageKindIndex> kind = kind_of(first);
    const int64_t limit = std::min(count, first + fields.batch_pages());
    for (end = first + 1; end < limit && kind_of(end) == kind;) ++end;
    if (!kind) continue;
    host.resize((end - first) * fields.page_bytes());
    KVS_TRY(source_.read_rows(section, {first * saved_.heads, (end - first) * saved_.heads},
                              host.data()));
    KVS_TRY(visit({section, {first, end - first}, *kind}, host.data()));
  }
  return OkStatus();
}

Status ChainLoader::ReadUnshared(const Section& section, Progress& progress,
                                 RunVisitor visit) const {
  return ReadRuns(
      section, [&](int64_t page) { return !loaded_.Shares(page); },
      [&](const Run& run, const uint8_t* host) -> Status {
        KVS_TRY(visit(run, host));
        return progress.Advance(run.pages.count * saved_.heads * section.row_bytes);
      });
}

// Whether the prefix's sealed pages mean the same in this chain.
StatusOr<bool> ChainLoader::DecodesAlike(const PageChain& prefix) const {
  if (!layer_.storage.levels_keys() || !saved_.storage->levels_keys()) return true;
  std::vector<float> theirs(divisors_.size());
  KVS_TRY(prefix.divisors().CopyToHost(0, theirs));
  return theirs == divisors_;
}

void ChainLoader::SharePage(const PageChain& prefix, int64_t page) {
  if (page >= std::ssize(loaded_.shared)) loaded_.shared.resize(page + 1);
  loaded_.shared[page] = prefix.table()[page];
  if (!loaded_.shared[page].sealed()) return;
  loaded_.divisors = prefix.divisors();
  if (!saved_.storage->levels_keys()) loaded_.extent.has_divisors = prefix.divisors().given();
}

Status ChainLoader::ShareLeftOut(const PageChain& prefix, bool decodes_alike) {
  const Section* section = SectionOf(ChainPart::kLeftOut);
  if (section == nullptr) return OkStatus();
  std::vector<int64_t> pages = saved_.LeftOutPages();
  std::vector<uint64_t> digests(pages.size());
  KVS_TRY(source_.read_rows(*section, {0, section->rows}, BytesOf(std::span(digests)).data()));
  const FreedPages freed = loaded_.extent.freed();
  const auto first_freed = std::ranges::lower_bound(pages, freed.first) - pages.begin();
  const auto freed_end = std::ranges::lower_bound(pages, freed.end) - pages.begin();
  pages.erase(pages.begin() + first_freed, pages.begin() + freed_end);
  digests.erase(digests.begin() + first_freed, digests.begin() + freed_end);
  if (pages.empty()) return OkStatus();

  const auto refuse = [&](const char* cause, int64_t page) {
    const int64_t tokens = kPageTokens * std::max<int64_t>(layer_.ratio, 1);
    return FailedPrecondition(
        "onto is not the prefix that it was saved after: %s tokens [%d, %d) of %s", cause,
        page * tokens, (page + 1) * tokens, saved_.name);
  };
  for (const int64_t page : pages) {
    if (!HoldsWholePage(prefix, page)) return refuse("it does not hold", page);
    if (prefix.table()[page].sealed() && !decodes_alike)
      return refuse("it has other divisors for", page);
  }
  KVS_ASSIGN(const std::vector<uint64_t> theirs, PageDigests(cache_, prefix, pages, stream_));

  // Sealing leaves uncompressed tokens as they are, so those pages may be sealed or not.
  RowRange& sealed = loaded_.extent.sealed;
  const int64_t sealable = pages.back() + 1 - sealed.first;
  if (layer_.seals() && !layer_.storage.compresses() && sealable > 0) {
    const RowRange in_prefix = prefix.SealedPages();
    const int64_t reached = std::max<int64_t>(in_prefix.first + in_prefix.count - sealed.first, 0);
    sealed.count = reached < sealable ? reached : std::max(sealed.count, sealable);
  }
  for (size_t at = 0; at < pages.size(); ++at) {
    if (prefix.table()[pages[at]].kind() != KindAt(pages[at]))
      return refuse("only one of the two has sealed", pages[at]);
    if (theirs[at] != digests[at]) return refuse("it has other keys or values in", pages[at]);
    SharePage(prefix, pages[at]);
  }
  return OkStatus();
}

Status ChainLoader::Share(const PageChain& prefix, Progress& progress) {
  KVS_ASSIGN(const bool decodes_alike, DecodesAlike(prefix));
  KVS_TRY(ShareLeftOut(prefix, decodes_alike));
  bool differed = false;  // Once a whole run differs, later pages are not worth reading.
  const auto may_match = [&](int64_t page) {
    return !differed && page < loaded_.extent.length / kPageTokens &&
           HoldsWholePage(prefix, page) && prefix.table()[page].kind() == KindAt(page) &&
           (decodes_alike || KindAt(page) == kUnsealed);
  };
  const auto compare = [&](const Run& run, const uint8_t* host) -> Status {
    const TokenFields fields(*saved_.storage, KindOfPart(run.section.part));
    std::vector<int64_t> pages(run.pages.count);
    for (int64_t at = 0; at < run.pages.count; ++at) pages[at] = PageOf(run, at);
    KVS_ASSIGN(const std::vector<uint64_t> theirs, PageDigests(cache_, prefix, pages, stream_));
    int64_t equal = 0;
    for (int64_t at = 0; at < run.pages.count; ++at) {
      if (theirs[at] != fields.Digest(host + at * fields.page_bytes())) continue;
      SharePage(prefix, pages[at]);
      ++equal;
    }
    differed = equal == 0;
    return progress.Advance(equal * fields.page_bytes());
  };
  for (const Section& section : sections_) {
    differed = false;
    if (section.holds_pages()) KVS_TRY(ReadRuns(section, may_match, compare));
  }
  return OkStatus();
}

Status ChainLoader::Verify(Progress& progress) const {
  const auto discard = [](const Run&, const uint8_t*) { return OkStatus(); };
  for (const Section& section : sections_) {
    if (section.holds_pages()) KVS_TRY(ReadUnshared(section, progress, discard));
  }
  return OkStatus();
}

Status ChainLoader::FillSection(const Section& section, const SavedChain& target,
                                Progress& progress, std::vector<UnindexedPage>& unindexed) const {
  if (source_.file != nullptr && same_index_ && loaded_.shared.empty())
    return source_.file->ReadSection(cache_.backend(), section, target, progress, stream_);
  const PageKindIndex saved_kind = KindOfPart(section.part);
  const TokenFields from(*saved_.storage, saved_kind);
  std::vector<uint8_t> converted;
  return ReadUnshared(section, progress, [&](const Run& run, const uint8_t* host) {
    const TokenFields to(layer_.storage, run.kind);
    if (run.kind != saved_kind || (run.kind == kSealed && !same_index_)) {
      converted.resize(run.pages.count * to.page_bytes());
      for (int64_t at = 0; at < run.pages.count; ++at) {
        from.CopyTo(host + at * from.page_bytes(), to, &converted[at * to.page_bytes()]);
        if (layer_.storage.kinds[run.kind].index == nullptr) continue;
        const int64_t row = (run.pages.first + at) * saved_.heads;
        unindexed.push_back(
            {target.PageAt(section.part, row), saved_.SlotsUsed(section.part, row)});
      }
      host = converted.data();
    }
    const RowRange rows{run.pages.first * saved_.heads, run.pages.count * saved_.heads};
    return Upload(cache_.backend(),
                  {target.Rows(section.part, rows), to.page_bytes() / saved_.heads}, host, stream_);
  });
}

Status ChainLoader::Fill(const PageChain& chain, Progress& progress) const {
  // The source's rows, at their places in the new chain.
  SavedChain target = saved_;
  target.storage = &layer_.storage;
  target.table = &chain.table();
  target.survivors = chain.reopened().survivors.page;
  std::vector<UnindexedPage> unindexed;
  for (const Section& section : sections_) {
    if (section.holds_pages()) KVS_TRY(FillSection(section, target, progress, unindexed));
  }

  Backend& backend = cache_.backend();
  const bool new_divisors = loaded_.extent.has_divisors && !loaded_.divisors.given();
  if (new_divisors && saved_.extent.has_divisors) {
    auto* const address = reinterpret_cast<uint8_t*>(chain.divisors().data());
    const std::span<const uint8_t> bytes = BytesOf(std::span(divisors_));
    KVS_TRY(Upload(backend, {{&address, 1}, std::ssize(bytes)}, bytes.data(), stream_));
  } else if (new_divisors) {
    KVS_TRY(FitHeldDivisors(backend, chain, stream_));
  }
  return BuildIndex(backend, chain, unindexed, stream_);
}

}  // namespace kvs
