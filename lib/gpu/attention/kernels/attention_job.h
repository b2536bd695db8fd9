// A block's share of an attention call: its rows, and where its tokens lie.
#pragma once

#include "gpu/attention/kernels/attention_rows.h"

namespace kvs::gpu {

struct RowPlace {
  int64_t query;  // Within the request.
  int head;
};

struct BlockRows {
  KVS_DEVICE RowPlace At(const RowBlocks& blocks, int row) const {
    const int place = first_in_span + row;
    return {first_query + place / blocks.span, BlockY() * blocks.span + place % blocks.span};
  }

  int request;  // Its place among the requests.
  int count;    // 0 if the block has nothing to do.
  int64_t first_query;
  int first_in_span;
};

// Each row block is cut into `pieces` of `piece_rows`, one for each x.
KVS_DEVICE BlockRows RowsOfBlock(const RowBlocks& blocks, int pieces, int piece_rows) {
  // Under a causal mask the last rows have most to do, so they start first.
  const int x = GridX() - 1 - BlockX();
  const int item = x / pieces;
  const RowBlock block = blocks.listed != nullptr
                             ? blocks.listed[item]
                             : RowBlock{item / blocks.per_request, item % blocks.per_request};
  if (block.request < 0) return {};
  const int64_t queries = blocks.requests[block.request].queries.count;
  if (!blocks.Takes(queries)) return {};
  int64_t first = int64_t{block.block} * blocks.rows;
  int64_t end = queries * blocks.span;
  if (blocks.by_query) {
    const int per_query = (blocks.span + blocks.rows - 1) / blocks.rows;
    const int64_t query = block.block / per_query;
    first = query * blocks.span + int64_t{block.block % per_query} * blocks.rows;
    end = std::min(end, (query + 1) * blocks.span);
  }
  end = std::min(end, first + blocks.rows);
  first += int64_t{x % pieces} * piece_rows;
  const int64_t query = first / blocks.span;
  return {block.request, static_cast<int>(std::clamp<int64_t>(end - first, 0, piece_rows)), query,
          static_cast<int>(first - query * blocks.span)};
}

// It lies in shared memory, to spare registers.
struct Job {
  AttentionRequest request;
  BlockRows rows;
  int kv_head;
  int part;
  int begin;  // The tokens of its present run: positions, or entries of its list.
  int end;
  int split_end;    // Of its last run.
  int32_t offset;   // The run's. Queries are turned back by it.
  bool kept;        // Whether its tokens are the first ones that a window keeps.
  int clear_begin;  // Positions that every row sees without a bias.
  int clear_end;
  int left_out_begin;
  int left_out_end;
  const uint8_t* positions;
  const float* biases;
};
static_assert(sizeof(Job) <= TileShape::kJobBytes);

// This block's pass, and which of its splits it has.
KVS_DEVICE int PassIndex(const AttentionCall& call, int& split) {
  int index = 0;
  for (split = BlockZ(); split >= call.passes[index].splits; ++index)
    split -= call.passes[index].splits;
  return index;
}

// Splits depend on the range alone, as long as the launch has enough of them.
KVS_DEVICE Visible SplitOf(Visible range, int split, int splits, bool forced) {
  if (range.size() == 0) return {0, 0};
  const auto first = static_cast<int>(range.begin / kPageTokens);
  const int pages = static_cast<int>(CeilDiv(range.end, kPageTokens)) - first;
  const int used =
      forced ? splits : std::clamp(static_cast<int>(range.size() / kLeastSplitTokens), 1, splits);
  const auto edge = [&](int at) {
    return (int64_t{first} + int64_t{at} * (pages / used) + std::min(at, pages % used)) *
           kPageTokens;
  };
  return split < used ? range.Within({edge(split), edge(split + 1)}) : Visible{0, 0};
}

KVS_DEVICE Visible OpenList(const TokenLists& lists, Job& job) {
  const Tensor& positions = lists.positions;
  const int64_t row =
      lists.by_request ? job.rows.request : job.request.queries.first + job.rows.first_query;
  const int list = positions.shape[1] == 1 ? 0 : BlockY();
  job.positions = positions.At(row, list);
  job.biases =
      lists.bias.given() ? reinterpret_cast<const float*>(lists.bias.At(row, list)) : nullptr;
  if (lists.counts == nullptr) return {0, positions.shape[2]};
  return {0, std::min<int64_t>(lists.counts[row * positions.shape[1] + list], positions.shape[2])};
}

KVS_DEVICE Mask RuleOf(const AttentionCall& call, const Job& job) {
  return job.kept ? call.options.mask.OfKeptTokens() : call.options.mask;
}

// Whether a tensor may bias or hide keys that come before the queries. A tree masks only its
// drafts.
KVS_DEVICE bool BiasesPastKeys(const DeviceOptions& options) {
  return options.slopes.given() || (!options.mask.tree && options.mask_tensor.values.given());
}

// True only if those positions are all in sealed pages, which are another pass's.
KVS_DEVICE bool IsLeftToSealedPass(const KeyPass& pass, const AttentionRequest& request,
                                   Visible range) {
  const RowRange sealed = request.sealed;
  return !pass.Has(kSealedPages) && !pass.listed && request.gaps.entries == 0 &&
         range.begin >= sealed.first * kPageTokens &&
         range.end <= std::min((sealed.first + sealed.count) * kPageTokens, request.paged_tokens);
}

// A piece of a shared span comes before all its rows' queries.
KVS_DEVICE Visible OpenPiece(const AttentionCall& call, const KeyPass& pass, Job& job) {
  const Visible range{job.request.first_held, job.request.paged_tokens};
  if (!BiasesPastKeys(call.options)) job.clear_end = kLastPosition;
  return IsLeftToSealedPass(pass, job.request, range) ? Visible{0, 0} : range;
}

KVS_DEVICE Visible OpenPositions(const AttentionCall& call, const KeyPass& pass, Job& job) {
  if (call.members != nullptr) return OpenPiece(call, pass, job);
  const AttentionRequest& request = job.request;
  const Mask rule = RuleOf(call, job);
  const int64_t first = job.rows.first_query;
  const int64_t last = job.rows.At(call.blocks, job.rows.count - 1).query;
  const int shared = pass.shares ? call.shared[job.rows.request].count : 0;
  const Visible held{pass.sources == 1 << kNewRows ? request.paged_tokens : shared,
                     pass.Has(kNewRows) ? request.tokens() : request.paged_tokens};
  const Visible range =
      request.Reach(rule, first, last).Within(Unpadded(call.options, request)).Within(held);
  if (!BiasesPastKeys(call.options)) {
    job.clear_begin = AsPosition(rule.Begin(request.QueryPosition(last)));
    job.clear_end =
        AsPosition(rule.tree ? std::min(request.QueryPosition(0), rule.layer_end)
                             : rule.End(request.QueryPosition(first), request.tokens()));
  }
  if (call.left_out != nullptr && call.left_out[job.rows.request].budget != 0) {
    const RowRange pages = call.left_out[job.rows.request].pages;
    job.left_out_begin = AsPosition(pages.first * kPageTokens);
    job.left_out_end = AsPosition((pages.first + pages.count) * kPageTokens);
  }
  return range;
}

// Moves the job on to the run that begins at its `end`. By one thread.
//
// A cache's offsets never rise along its table, and a draw lists its positions in order, so the
// run's end can be searched for. New rows have no offset.
KVS_DEVICE void NextRun(const AttentionCall& call, const KeyPass& pass, Job& job) {
  const int32_t* offsets = job.request.marks.offsets;
  const int paged_end =
      pass.listed ? job.split_end
                  : AsPosition(std::min<int64_t>(job.split_end, job.request.paged_tokens));
  job.begin = job.end;
  job.end = job.split_end;
  job.offset = 0;
  if (offsets == nullptr || call.marked || job.begin >= paged_end) return;
  if (call.any_offsets) {
    int64_t entry = job.begin / call.page_tokens;
    job.offset = offsets[entry++];
    while (entry * call.page_tokens < paged_end && offsets[entry] == job.offset) ++entry;
    job.end = static_cast<int>(std::min<int64_t>(entry * call.page_tokens, paged_end));
    return;
  }
  const auto offset_at = [&](int index) {
    return offsets[(pass.listed ? reinterpret_cast<const int32_t*>(job.positions)[index] : index) /
                   kPageTokens];
  };
  const int32_t offset = offset_at(job.begin);
  int inside = offset_at(paged_end - 1) == offset ? paged_end - 1 : job.begin;
  int outside = paged_end;
  while (outside - inside > 1) {
    const int middle = inside + (outside - inside) / 2;
    (offset_at(middle) == offset ? inside : outside) = middle;
  }
  job.end = outside;
  job.offset = offset;
}

// By the whole block, once it has attended the job's run. False if that was the last.
KVS_DEVICE bool StartNextRun(const AttentionCall& call, const KeyPass& pass, Job& job) {
  if (job.end == job.split_end) return false;
  SyncBlock();
  if (ThreadIndex() == 0) NextRun(call, pass, job);
  SyncBlock();
  return true;
}

// ThreadIndex(), for work outside the loop over tiles. Since it seems to depend on the run,
// nothing that derives from it is hoisted out of the loop over runs, where it would spill
// registers.
KVS_DEVICE int ThreadOfRun(const Job& job) { return ThreadIndex() + (job.begin >> 31); }

// Leaves it on its first run. By one thread.
KVS_DEVICE void OpenJob(const AttentionCall& call, const KeyPass& pass, int split,
                        const BlockRows& rows, Job& job) {
  job.request = call.blocks.requests[rows.request];
  job.rows = rows;
  job.kv_head = BlockY() * call.blocks.span / call.blocks.group;
  job.part = pass.first_part + split;
  job.clear_begin = job.clear_end = job.left_out_begin = job.left_out_end = 0;
  const int splits = pass.splits - (pass.keeps_first ? 1 : 0);
  job.kept = split == splits;
  const Visible range = pass.listed ? OpenList(call.lists, job) : OpenPositions(call, pass, job);
  const Visible own = job.kept ? range : SplitOf(range, split, splits, call.options.splits > 0);
  job.end = own.size() > 0 ? static_cast<int>(own.begin) : 0;
  job.split_end = own.size() > 0 ? static_cast<int>(own.end) : 0;
  NextRun(call, pass, job);
}

KVS_DEVICE RowTerms TermsOfRow(const AttentionCall& call, const KeyPass& pass, const Job& job,
                               int row) {
  if (row >= job.rows.count) return {nullptr, 0, 0, 0, 0, 0, kLastPosition, 0, 0};
  const RowPlace place = job.rows.At(call.blocks, row);
  const AttentionRequest* request = call.blocks.requests + job.rows.request;
  int64_t query = place.query;
  if (call.members != nullptr) {
    const MemberQuery& member = call.member_queries[job.request.queries.first + query];
    request = call.members + member.request;
    query = member.query;
  }
  return TermsOf(call.options, RuleOf(call, job), *request, query, place.head, pass.listed);
}

KVS_DEVICE const uint8_t* QueryOfRow(const AttentionCall& call, const Job& job, int row) {
  const RowPlace place = job.rows.At(call.blocks, row);
  int64_t batch = job.request.index;
  int64_t own = job.request.queries.first + place.query;
  if (call.members != nullptr) {
    batch = call.member_queries[own].batch;
    own = call.member_queries[own].row;
  }
  return call.queries.At(batch, own, place.head);
}

// For the block's KV head; null for 1s.
KVS_DEVICE const float* DivisorsOfJob(const AttentionCall& call, const Job& job) {
  return DivisorsOfHead(job.request.divisors, job.kv_head, call.key_dim);
}

struct Token {
  KVS_DEVICE bool found() const { return position >= 0; }
  KVS_DEVICE int64_t Offset(const int64_t (&strides)[3], int head) const {
    return page * strides[0] + slot * strides[1] + head * strides[2];
  }

  int position = -1;
  int source = 0;
  int page = 0;  // Or the entry of a batch axis.
  int64_t slot = 0;
  float bias = 0;
};

// -1 for padding, and with a fault for a bad entry.
KVS_DEVICE int ListedPosition(const AttentionCall& call, const Job& job, int entry, float& bias) {
  const Type type = call.lists.positions.type;
  const int64_t position = ReadInteger(type, job.positions + entry * SizeOf(type));
  if (position == -1) return -1;
  const bool held = job.request.Holds(call.options.mask, position);
  const float natural = job.biases != nullptr ? job.biases[entry] : 0;
  if (!held || !(natural < kInfinity))
    Report(call.options.faults, held ? Fault::kValue : Fault::kPosition,
           static_cast<int>(job.request.index));
  if (!held || !IsFinite(natural)) return -1;
  bias = fminf(fmaxf(natural * kLog2E, -kF32Max), kF32Max);
  return static_cast<int>(position);
}

// It is not found if it is outside the job, or in another pass. It ignores the request's marks.
KVS_DEVICE Token FindToken(const AttentionCall& call, const KeyPass& pass, const Job& job,
                           int64_t index) {
  if (index < job.begin || index >= job.end) return {};
  Token token{static_cast<int>(index)};
  if (pass.listed) token.position = ListedPosition(call, job, token.position, token.bias);
  const int position = token.position;
  if (position < 0) return {};
  const AttentionRequest& request = job.request;
  if (position >= job.left_out_begin && position < job.left_out_end &&
      (request.gaps.entries == 0 || request.table[position / kPageTokens].sealed()))
    return {};
  if (position >= request.paged_tokens) {
    token.source = kNewRows;
    token.page = static_cast<int>(request.index);
    token.slot = request.new_rows.first + (position - request.paged_tokens);
  } else {
    const auto slots = static_cast<int>(call.page_tokens);
    const int entry = call.page_shift >= 0 ? position >> call.page_shift : position / slots;
    const PageRef page = request.table[entry];
    if (!page.exists()) return {};
    token.source = page.sealed() ? kSealedPages : kUnsealedPages;
    token.page = static_cast<int>(page.id());
    token.slot = position - entry * slots;
  }
  return pass.Has(token.source) ? token : Token();
}

// How many of a run's first and last tokens FindToken finds. Within a page, 0 means none is found.
KVS_DEVICE int EndsFound(const AttentionCall& call, const KeyPass& pass, const Job& job,
                         int64_t first, int count) {
  const Visible run = Visible{first, first + count}.Within({job.begin, job.end});
  if (run.size() == 0) return 0;
  if (pass.listed) return 1;
  return (FindToken(call, pass, job, run.begin).found() ? 1 : 0) +
         (FindToken(call, pass, job, run.end - 1).found() ? 1 : 0);
}

// Whether a run needs no masking: every row sees every token, without a bias.
KVS_DEVICE bool IsClear(const Job& job, int64_t first, int count) {
  return first >= std::max(job.begin, job.clear_begin) &&
         first + count <= std::min(job.end, job.clear_end);
}

// The mean of the sealed page that holds `key`, which is at that position.
KVS_DEVICE const uint8_t* MeanBeside(const AttentionCall& call, const uint8_t* key, int position) {
  return key + (call.mean_offset -
                (position % kPageTokens) * call.sources[kSealedPages][kKeySide].strides[1]);
}

// Starts loading a token's scale. Only ScaleFromBits waits for the load.
KVS_DEVICE uint32_t ReadScaleBits(const SourceSide& side, const Token& token, int head) {
  const uint8_t* scale = side.scales + token.Offset(side.scale_strides, head);
  return token.source == kSealedPages ? Read<uint16_t>(scale) : Read<uint32_t>(scale);
}

KVS_DEVICE float ScaleFromBits(const KeyPass& pass, uint32_t bits) {
  return std::bit_cast<float>(pass.first_source == kSealedPages ? bits << 16 : bits);
}

}  // namespace kvs::gpu
