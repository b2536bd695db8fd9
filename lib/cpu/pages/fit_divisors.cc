#include "cpu/pages/write_pages.h"

#include <algorithm>
#include <bit>
#include <vector>

#include "cpu/pages/channel_meter.h"
#include "cpu/pages/page_part.h"

namespace kvs::cpu {
namespace {

constexpr int kNoChannel = -1;

struct FitBuffers {
  FitBuffers(Arena& arena, int dim)
      : meter(arena, dim), bytes(arena.Take<uint8_t>(dim * SizeOf(Type::kF32))) {}

  ChannelMeter meter;
  uint8_t* bytes;
};

ChannelSpreads MeasureChannels(const Kernels& kernels, const WriteArgs& args, const DivisorFit& fit,
                               int64_t head, FitBuffers buffers) {
  const LayerStorage& layer = *args.layer;
  const int dim = layer.key_dim;
  const Type unsealed = layer.unsealed().keys->codec().format.type();
  ChannelMeter& meter = buffers.meter;
  meter.Reset();
  const Turn turn(layer.rope, -fit.offset);
  for (int sample = 0; sample < fit.samples(); ++sample) {
    const PageWrite page = fit.Sample(sample);
    const SlotBits slots = fit.Slots(sample);
    for (SlotBits left = slots; left != 0; left &= left - 1) {
      const int slot = std::countr_zero(left);
      if (slot < page.kept) {
        kernels.widen(unsealed, Part(layer, page.source, head, Side::kKeys).Row(slot), dim,
                      meter.key());
      } else {
        LoadAsUnsealed(kernels, unsealed, args.keys, page.first_row + slot - page.kept, head,
                       buffers.bytes, meter.key(), turn);
      }
      meter.AddKey();
    }
    meter.EndPage(std::popcount(slots));
  }
  return meter.Spreads();
}

}  // namespace

Status FitDivisors(Machine machine, const WriteArgs& args) {
  if (args.fits.empty()) return OkStatus();
  const int heads = args.layer->heads;
  const int dim = args.layer->key_dim;
  const int64_t items = std::ssize(args.fits) * heads;
  std::vector<int> outliers(items, kNoChannel);
  const Workload work{items, items * args.fits[0].samples() * kPageTokens * dim,
                      BytesFor<FitBuffers>(dim)};
  machine.executor.ForEach(work, [&](int64_t item, Arena arena) {
    const DivisorFit& fit = args.fits[item / heads];
    const int64_t head = item % heads;
    const ChannelSpreads channels =
        MeasureChannels(machine.kernels, args, fit, head, FitBuffers(arena, dim));
    for (int i = dim - 1; i >= 0; --i) {
      if (fit.divisors != nullptr) {
        fit.divisors[head * dim + i] = channels.Divisor(i, args.layer->rope.Partner(i));
      } else if (channels.NeedsDivisor(i)) {
        outliers[item] = i;
      }
    }
  });
  const auto found = std::ranges::find_if(outliers, [](int i) { return i != kNoChannel; });
  if (found == outliers.end()) return OkStatus();
  const int64_t item = found - outliers.begin();
  return Invalid(
      "in page %d, channel %d of key head %d is an outlier: its standard deviation is over %g "
      "times the keys' median magnitude; make the page format with divisors from "
      "kvs_pages_fit_divisors",
      args.fits[item / heads].page_id, *found, item % heads, kMostUnlevelledSpread);
}

}  // namespace kvs::cpu
