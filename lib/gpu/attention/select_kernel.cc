#include "gpu/attention/select_kernel.h"

#include <algorithm>

#include "gpu/attention/hopper.h"
#include "gpu/attention/shared_memory.h"
#include "gpu/pages/gpu_codec.h"

namespace kvs::gpu {
namespace {

int PaddedDim(const PlanShape& shape) {
  const int64_t widest = std::max(shape.key_dim, shape.value_dim);
  return widest <= 64 ? 64 : widest <= 128 ? 128 : 256;
}

// f16 or bf16; or f32 if only the general kernel takes the pass.
Type OperandTypeOf(const AttentionCall& call, const KeyPass& pass) {
  if (pass.centred && call.values_centred) return Type::kF32;
  Type type = Type::kF16;
  for (int source = 0; source < kSourceKinds; ++source) {
    for (const int side : {kKeySide, kValueSide}) {
      if (!pass.Has(source)) continue;
      const Encoding encoding = call.sources[source][side].codec.encoding;
      if (!UsesMatrixInstructions({encoding}, side == kKeySide ? call.key_dim : call.value_dim))
        return Type::kF32;
      if (encoding == Encoding::kBf16) type = Type::kBf16;
    }
  }
  return type;
}

// An f32 layer keeps its accuracy whatever the type of its new rows.
bool StaysInF32(const AttentionCall& call, const KeyPass& pass) {
  return pass.Has(kNewRows) &&
         std::ranges::all_of(call.sources[kUnsealedPages], [](const SourceSide& side) {
           return side.codec.given() && side.codec.encoding == Encoding::kF32;
         });
}

// Whether every pass with operands of that type can use prefill's long tiles.
bool AllPassesArePlain(const AttentionRun& run, Type type) {
  // Whether sealed pages have a pass depends on the batch, and a deterministic result must not.
  if (run.shape.deterministic && run.call.sources[kSealedPages][kKeySide].codec.given())
    return false;
  return std::ranges::all_of(run.passes, [&](const KeyPass& pass) {
    return OperandTypeOf(run.call, pass) != type || IsPlain(run.call, pass, type);
  });
}

template <class Params>
bool IsAvailable(const DeviceInfo& device, const Gpu* gpu, KernelFamily family, uint32_t variant) {
  return (device.disabled_kernels & family) == 0 &&
         (gpu == nullptr || gpu->CanLaunch<Params>(variant));
}

// Stands for every address in a typical call. It is never read.
alignas(16) uint8_t typical_data;

SourceSide TypicalSide(const Format& format, int64_t dim) {
  const int64_t bytes = format.RowBytes(dim);
  return {.codec = CodecViewOf(format, dim),
          .rows = &typical_data,
          .strides = {bytes, bytes, bytes},
          .channel_stride = bytes / dim};
}

}  // namespace

KernelChoice SelectKernel(const DeviceInfo& device, const AttentionRun& run, const KeyPass& pass,
                          const Gpu* gpu) {
  using enum KernelKind;
  const AttentionCall& call = run.call;
  TileShape tiles = TilesFor(device, run.shape, run.decode);
  tiles.type = OperandTypeOf(call, pass);
  if (run.shape.naive || call.marked || tiles.type == Type::kF32) return {kGeneral};

  // With more heads than its tile has rows, the decode kernel would read the keys more than once.
  if (const HopperShape hopper{tiles.type, tiles.dim};
      run.wants_hopper && run.passes.size() == 1 && IsHopper(device) &&
      (!run.decode || run.shape.group() > tiles.rows()) &&
      hopper.shared_bytes() <= SharedBytesOf(device) && HopperCanServe(call, pass) &&
      IsAvailable<HopperParams>(device, gpu, kHopperKernels, hopper.variant())) {
    return {kHopper, hopper.variant()};
  }
  if (StaysInF32(call, pass)) return {kGeneral};

  if (run.decode && run.allows_warp_decode && WarpDecodeTakesHeads(device, run.shape) &&
      IsAvailable<WarpDecodeParams>(device, gpu, kDecodeKernels, tiles.dim)) {
    if (const std::optional<WarpMemory> memory = PlanWarpMemory(device, call, pass))
      return {kWarpDecode, static_cast<uint32_t>(tiles.dim), {}, *memory};
  }

  tiles.plain = !run.decode && !tiles.small && AllPassesArePlain(run, tiles.type);
  const bool available =
      run.decode ? IsAvailable<DecodeParams>(device, gpu, kDecodeKernels, tiles.variant())
                 : IsAvailable<PrefillParams>(device, gpu, kPrefillKernels, tiles.variant());
  if (!available) return {kGeneral};
  const TileMemory memory = PlanTileMemory(device, tiles, call, pass);
  if (memory.bytes > SharedBytesOf(device)) return {kGeneral};
  return {run.decode ? kDecode : kPrefill, tiles.variant(), memory};
}

KernelKind SelectKernel(const DeviceInfo& device, const PlanShape& shape, bool decode,
                        const Gpu* gpu) {
  AttentionRun run;
  run.shape = shape;
  run.decode = decode;
  run.wants_hopper = (shape.requested_kernels & kHopperKernels) != 0;
  AttentionCall& call = run.call;
  const Type type = shape.keys.encoding == Encoding::kBf16 ? Type::kBf16 : Type::kF16;
  call.queries = {"", &typical_data, type, 4, {1, 1, 1, shape.key_dim}, {0, 0, 0, SizeOf(type)}};
  call.blocks.group = 1;
  call.options.logits.scale = 1;
  call.key_dim = static_cast<int>(shape.key_dim);
  call.value_dim = static_cast<int>(shape.value_dim);
  call.sources[kSealedPages][kKeySide] = TypicalSide(shape.keys, shape.key_dim);
  call.sources[kSealedPages][kValueSide] = TypicalSide(shape.values, shape.value_dim);
  run.passes = PassesOf(call);
  return SelectKernel(device, run, run.passes.front(), gpu).kind;
}

std::string KernelName(const DeviceInfo& device, KernelKind kind) {
  constexpr const char* kNames[] = {NaiveParams::kName, PrefillParams::kName, DecodeParams::kName,
                                    WarpDecodeParams::kName, HopperParams::kName};
  const bool tiled = kind == KernelKind::kPrefill || kind == KernelKind::kDecode;
  return kNames[static_cast<int>(kind)] +
         std::string(tiled && HasLittleSharedMemory(device) ? "-small" : "");
}

bool UsesMatrixInstructions(const Format& format, int64_t dim) {
  return UnpacksToOperands(format) && dim % 8 == 0 && dim <= 256;
}

bool WarpDecodeTakesHeads(const DeviceInfo& device, const PlanShape& shape) {
  const bool streams =
      shape.keys.encoding == kStreamedEncoding && shape.values.encoding == kStreamedEncoding;
  return HasWarpDecode(device) && (streams || IsNvidia(device)) &&
         shape.key_dim == PaddedDim(shape) && shape.value_dim == shape.key_dim;
}

TileShape TilesFor(const DeviceInfo& device, const PlanShape& shape, bool decode) {
  const int dim = PaddedDim(shape);
  const bool cramped = !IsNvidia(device) || (dim == 128 && HasLittleSharedMemory(device));
  return {MatrixLayoutOf(device), decode, Type::kF16, dim, dim == 256 || (!decode && cramped)};
}

}  // namespace kvs::gpu
