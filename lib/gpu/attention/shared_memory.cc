#include "gpu/attention/shared_memory.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"

namespace kvs::gpu {
namespace {

constexpr int64_t kH100SharedBytes = 232'448;
constexpr int64_t kA100SharedBytes = 166'912;
constexpr int64_t kL4SharedBytes = 101'376;
constexpr int64_t kAmdSharedBytes = 65'536;

// The most that a block may take if `residents` blocks share a processor.
int64_t SharedBytesOfBlock(const DeviceInfo& device, int residents) {
  const int64_t reserved = IsNvidia(device) ? 1024 : 0;  // By the driver, for each block.
  return (SharedBytesOf(device) + reserved) / residents - reserved;
}

// Whether every row of the pass is of that type, and can be copied in chunks of 16 bytes.
bool RowsLieInChunks(const AttentionCall& call, const KeyPass& pass, int side, Type type) {
  for (int kind = 0; kind < kSourceKinds; ++kind) {
    const SourceSide& source = call.sources[kind][side];
    const auto placing = reinterpret_cast<uintptr_t>(source.rows) | source.strides[0] |
                         source.strides[1] | source.strides[2];
    const bool fits =
        source.codec.type() == type && source.channel_stride == SizeOf(type) && placing % 16 == 0;
    if (pass.Has(kind) && !fits) return false;
  }
  return true;
}

SideRoute RouteOf(const TileShape& shape, const AttentionCall& call, const KeyPass& pass,
                  int side) {
  const CodecView& codec = call.sources[pass.first_source][side].codec;
  const int dim = side == kKeySide ? call.key_dim : call.value_dim;
  const bool f16 = shape.type == Type::kF16;
  SideRoute route;
  int row_bytes = dim;
  if (codec.fib()) {
    const bool direct = shape.decode && f16 && codec.encoding == Encoding::kFib4 &&
                        dim == shape.dim && shape.layout != MatrixLayout::kWmma;
    route.route = direct ? Route::kRegisters : Route::kTable;
    row_bytes = codec.row_bytes;
  } else if (RowsLieInChunks(call, pass, side, shape.type)) {
    return {.row_chunks = dim / 8, .pitch = shape.pitch()};
  } else if (f16 && dim % 16 == 0 && RowsLieInChunks(call, pass, side, Type::kFp8)) {
    route.route = Route::kFp8;
  } else {
    return {Route::kConvert, false};
  }
  route.pitch = row_bytes;
  if (row_bytes % 16 == 0) {
    route.row_chunks = row_bytes / 16;
    route.row_shift = std::bit_width(static_cast<unsigned>(route.row_chunks - 1));
    // The lanes that read values together take every second token.
    if (route.route == Route::kRegisters && side == kValueSide) route.pitch += 16;
  } else if (pass.listed) {
    route.staged = false;
  } else {
    route.one_run = true;
    route.row_chunks = shape.tokens() * row_bytes / 16;
    route.row_shift = 16;
  }
  return route;
}

// `memory` has its routes and its depth. A codebook may take `table_bytes`.
TileMemory LayOutTiles(const TileShape& shape, const AttentionCall& call, const KeyPass& pass,
                       TileMemory memory, int slots, int table_bytes) {
  int end = shape.fixed_bytes();
  const auto place = [&end](int bytes) {
    const auto first = static_cast<int>(RoundUp(end, 16));
    end = first + bytes;
    return first;
  };
  memory.token_mask = static_cast<int>(std::bit_ceil(static_cast<unsigned>(memory.lead() + 1))) - 1;
  memory.tokens = place((memory.token_mask + 1) * shape.tokens() * TileShape::kTokenBytes);
  if (pass.centred) memory.mean_scores = place(4 * shape.rows() * (shape.mean_tiles() + 1));
  const SourceSide* sources = call.sources[pass.first_source];
  for (const int side : {kKeySide, kValueSide}) {
    SideRoute& route = memory.sides[side];
    const CodecView& codec = sources[side].codec;
    if (route.staged) memory.slot_bytes = std::max(memory.slot_bytes, shape.tokens() * route.pitch);
    if (route.route != Route::kCopy && route.route != Route::kRegisters && memory.unpacked == 0)
      memory.unpacked = place(shape.tokens() * shape.pitch());
    if (!codec.fib()) continue;
    const int words = TableWords(codec.codewords, codec.block_size);
    route.table_shift =
        std::clamp<int>(std::bit_width(static_cast<unsigned>(table_bytes / words)) - 1, 4, 7);
    const bool shared = side == kValueSide && codec.encoding == sources[kKeySide].codec.encoding;
    route.table = shared ? memory.sides[kKeySide].table : place(words << route.table_shift);
  }
  memory.slots = place(slots * memory.slot_bytes);
  memory.bytes = std::max(end, shape.fixed_bytes() + TileShape::kLeastSpareBytes);
  return memory;
}

// Returns the offset of its end. For codes of under a byte the codebook is aligned to its own size,
// so that a lookup can join a code to its address without a carry.
int PlaceCodebook(const CodecView& codec, int first, WarpSide& side) {
  if (!codec.fib()) return first;
  const int bytes = codec.codewords * WarpShape::kEntryBytes;
  if (codec.code_bits < 8) side.table_alignment = bytes;
  side.table = first + side.table_alignment - 16;
  return side.table + bytes;
}

bool WarpsCanCopy(const AttentionCall& call, const KeyPass& pass, int side) {
  const CodecView& codec = call.sources[pass.first_source][side].codec;
  if (codec.fib()) return !pass.listed || codec.row_bytes % 16 == 0;
  return RowsLieInChunks(call, pass, side, codec.type());
}

}  // namespace

int ComputeCapability(const DeviceInfo& device) {
  absl::string_view name = device.architecture;
  int capability = 0;
  absl::ConsumeSuffix(&name, "a");
  return absl::ConsumePrefix(&name, "sm_") && absl::SimpleAtoi(name, &capability) ? capability : 0;
}

int64_t SharedBytesOf(const DeviceInfo& device) {
  if (device.shared_bytes > 0) return device.shared_bytes;
  if (!IsNvidia(device)) return kAmdSharedBytes;
  const int capability = ComputeCapability(device);
  if (capability == 90 || capability / 10 == 10) return kH100SharedBytes;
  return capability == 80 || capability == 87 ? kA100SharedBytes : kL4SharedBytes;
}

bool HasLittleSharedMemory(const DeviceInfo& device) {
  return !IsNvidia(device) || SharedBytesOf(device) < kA100SharedBytes;
}

bool IsPlain(const AttentionCall& call, const KeyPass& pass, Type type) {
  const auto plain = [&](int side) {
    return call.sources[pass.first_source][side].scales == nullptr &&
           RowsLieInChunks(call, pass, side, type);
  };
  return !call.options.mask_tensor.values.given() && plain(kKeySide) && plain(kValueSide);
}

TileMemory PlanTileMemory(const DeviceInfo& device, const TileShape& shape,
                          const AttentionCall& call, const KeyPass& pass) {
  struct Choice {
    int depth;
    int table_bytes;
  };
  // Best first. Prefill computes for long enough that two steps in flight hide any latency.
  constexpr Choice kChoices[] = {{5, 32768}, {4, 32768}, {3, 32768}, {4, 16384}, {3, 16384},
                                 {2, 32768}, {2, 16384}, {3, 8192},  {2, 8192},  {1, 32768},
                                 {1, 16384}, {1, 8192},  {1, 0}};
  const bool nvidia = IsNvidia(device);
  const int deepest = !nvidia ? 1 : shape.decode ? TileMemory::kMostDepth : 2;
  const int64_t whole = SharedBytesOf(device);
  TileMemory routes{{RouteOf(shape, call, pass, kKeySide), RouteOf(shape, call, pass, kValueSide)}};
  for (int residents = shape.Residents(whole); residents > 0; --residents) {
    const int64_t budget = SharedBytesOfBlock(device, residents);
    for (const Choice choice : kChoices) {
      if (choice.depth > deepest) continue;
      routes.depth = choice.depth;
      const TileMemory memory =
          LayOutTiles(shape, call, pass, routes, nvidia ? choice.depth + 1 : 1, choice.table_bytes);
      if (memory.bytes <= budget) return memory;
    }
  }
  // The widest heads, on the least memory, are read where they lie.
  for (SideRoute& route : routes.sides) {
    if (route.route == Route::kRegisters) route.route = Route::kTable;
    if (route.route == Route::kCopy) route.route = Route::kConvert;
    route.staged = route.one_run = false;
  }
  return LayOutTiles(shape, call, pass, routes, 0, 0);
}

std::optional<WarpMemory> PlanWarpMemory(const DeviceInfo& device, const AttentionCall& call,
                                         const KeyPass& pass) {
  const WarpShape shape{call.key_dim};
  if (!WarpsCanCopy(call, pass, kKeySide) || !WarpsCanCopy(call, pass, kValueSide))
    return std::nullopt;
  const CodecView& keys = call.sources[pass.first_source][kKeySide].codec;
  const CodecView& values = call.sources[pass.first_source][kValueSide].codec;
  WarpMemory memory;
  memory.streamed = IsWholePages(pass) && keys.encoding == kStreamedEncoding &&
                    values.encoding == kStreamedEncoding;
  if (!memory.streamed && !IsNvidia(device)) return std::nullopt;
  const int head_bytes = WarpShape::kRoomHeadBytes + (pass.centred ? WarpShape::kLogitsBytes : 0);
  int tile_bytes = 0;
  for (const int side : {kKeySide, kValueSide}) {
    WarpSide& staged = memory.sides[side];
    staged.encoding = (side == kKeySide ? keys : values).encoding;
    staged.rows = StagedRows::Of(side, staged.encoding, shape.dim);
    staged.chunk_inverse = static_cast<int>(CeilDiv(16 << 16, staged.rows.row_bytes));
    staged.tile = head_bytes + tile_bytes;
    tile_bytes += staged.rows.bytes();
  }
  if (memory.streamed) {
    tile_bytes *= IsNvidia(device) ? WarpShape::kStages : 0;
  } else if (values.fib()) {
    tile_bytes += 16;  // A lane may read a word past its codes.
  }
  memory.room_bytes = head_bytes + tile_bytes;

  WarpSide& key_side = memory.sides[kKeySide];
  WarpSide& value_side = memory.sides[kValueSide];
  memory.rooms = PlaceCodebook(
      keys, pass.centred ? shape.tables_offset() : shape.mean_terms_offset(), key_side);
  value_side.table = key_side.table;
  if (values.encoding == keys.encoding) {
    value_side.table_alignment = key_side.table_alignment;
  } else {
    memory.rooms = PlaceCodebook(values, memory.rooms, value_side);
  }

  // As many blocks share a processor as gives it the most warps.
  int64_t most = 0;
  for (int residents = shape.Residents(SharedBytesOf(device)); residents > 0; --residents) {
    const int64_t bytes = SharedBytesOfBlock(device, residents);
    const int64_t warps = std::min({(bytes - memory.rooms) / memory.room_bytes,
                                    (bytes - shape.queries_offset()) / shape.sums_bytes(),
                                    int64_t{WarpShape::kMostWarps}});
    if (residents * warps <= most) continue;
    most = residents * warps;
    memory.warps = static_cast<int>(warps);
  }
  memory.bytes =
      std::max(memory.rooms + std::max(memory.warps * memory.room_bytes, shape.rotation_bytes()),
               shape.queries_offset() + memory.warps * shape.sums_bytes());
  return memory.warps >= 2 ? std::optional(memory) : std::nullopt;
}

}  // namespace kvs::gpu
