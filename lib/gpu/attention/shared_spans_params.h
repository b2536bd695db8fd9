// Finds a batch's shared prefixes on the device, where a graph's and a caller's page tables lie.
//
// A span is a range of positions that some requests, its members, hold in the same pages. Spans
// nest as in backend/shared_prefixes.h. Each is cut into pieces, by its keys and by its members'
// queries. A piece is a request that one block attends, from `first_held` to `paged_tokens`. The
// launch over the pieces is then the same whatever is shared: unused ones have no queries.
#pragma once

#include "gpu/attention/attention_params.h"

namespace kvs::gpu {

// What one block of the kernel may make.
struct SpanRoom {
  int piece_queries;  // The most in a piece.
  int key_pieces;     // The most into which a span's keys are cut.
  int wanted_pieces;  // That would fill the device.
  int pieces;
  int rows;  // The pieces' queries.
};

// A block takes kRequests adjacent requests, and finds what those share among themselves.
// Their tables have no slot masks.
struct FindSpansParams {
  static constexpr char kName[] = "find_spans";
  static constexpr int kRequests = 512;

  const AttentionRequest* requests;
  int64_t count;
  DeviceOptions options;
  int page_tokens;
  int member_queries;      // A request with more shares nothing.
  uint32_t least_members;  // In a span.
  SpanRoom room;

  SharedTokens* shared = nullptr;      // [count]
  AttentionRequest* pieces = nullptr;  // [blocks, room.pieces]
  MemberQuery* rows = nullptr;         // [blocks, room.rows]
};

}  // namespace kvs::gpu
