// A warp's scores for one tile, on their way from products to logits.
#pragma once

#include "gpu/attention/kernels/tile_means.h"

namespace kvs::gpu {

template <class T>
struct TileScores {
  using Tokens = TileTokens<T::kTokens>;

  // Calls visit(row tile, slot) for each of this lane's rows.
  template <class Visit>
  static KVS_DEVICE void ForEachRow(Visit visit) {
    KVS_UNROLL
    for (int row = 0; row < T::kRowTiles * kLaneRows; ++row)
      visit(row / kLaneRows, row % kLaneRows);
  }

  // Calls visit(score, column) along one of them.
  template <class Visit>
  KVS_DEVICE void Along(int row_tile, int slot, Visit visit) {
    KVS_UNROLL
    for (int tile = 0; tile < T::kColumnTiles; ++tile) {
      KVS_UNROLL
      for (int element = 0; element < kLaneSums; ++element) {
        if (RowSlot(element) == slot)
          visit(sums[row_tile][tile].values[element], T::Column(tile, element));
      }
    }
  }

  KVS_DEVICE void Scale(const AttentionCall& call, const KeyPass& pass, const Tokens& tokens,
                        int tile) {
    const bool scaled = T::IsScaled(call, pass, kKeySide);
    const bool listed = T::kDecode && pass.listed;
    if (!scaled) {
      ForEachRow([&](int row_tile, int slot) {
        const float factor = T::terms()[T::Row(row_tile, slot)].factor;
        Along(row_tile, slot, [&](float& score, int) { score *= factor; });
      });
    } else {
      ForEachRow([&](int row_tile, int slot) {
        const int row = T::Row(row_tile, slot);
        const float factor = T::terms()[row].factor;
        const float mean = pass.centred && !listed && row < T::job().rows.count
                               ? MeanScores<T>::At(pass, row, tile % MeanScores<T>::kCount)
                               : 0;
        Along(row_tile, slot, [&](float& score, int column) {
          score = fmaf(score, factor * tokens.scales[kKeySide][column], mean);
        });
      });
    }
    if (listed && pass.centred) {
      ForEachRow([&](int row_tile, int slot) {
        Along(row_tile, slot, [&](float& score, int column) {
          score += MeanScores<T>::At(pass, RowAt(slot), column);
        });
      });
    }
    const LogitRule& rule = call.options.logits;
    if (!rule.adjusts()) return;
    ForEachRow([&](int row_tile, int slot) {
      Along(row_tile, slot, [&](float& score, int) { score = AdjustLogit(rule, score); });
    });
  }

  // For a tile that is not clear, and starts at the token `first`.
  KVS_DEVICE void Mask(const DeviceOptions& options, const KeyPass& pass, const Tokens& tokens,
                       int first) {
    const Tensor& tensor = options.mask_tensor.values;
    const bool listed = T::kDecode && pass.listed;
    if (listed) {
      ForEachRow([&](int row_tile, int slot) {
        Along(row_tile, slot, [&](float& score, int column) { score += tokens.biases[column]; });
      });
    }
    if constexpr (T::kPlain) {  // NOLINT(bugprone-branch-clone): the others are not compiled then.
      MaskByPositions(tokens);
    } else if (options.mask.tree &&
               (listed || first + (T::kTokens - 1) >= T::terms()[0].first_draft)) {
      MaskOneByOne(options, tokens);
    } else if (options.mask.tree || !tensor.given()) {
      MaskByPositions(tokens);
    } else if (tensor.type == Type::kBool) {
      MaskByTensor<uint8_t>(options, tokens,
                            [](uint8_t shown) { return shown != 0 ? 0 : -kInfinity; });
    } else if (tensor.type == Type::kF32) {
      MaskByTensor<float>(options, tokens, [](float term) { return term; });
    } else {
      MaskByTensor<uint16_t>(options, tokens, [&tensor](uint16_t bits) {
        return tensor.type == Type::kF16 ? WidenF16(bits) : FromBf16(bits);
      });
    }
  }

  Sums sums[T::kRowTiles][T::kColumnTiles];

 private:
  KVS_DEVICE void MaskByPositions(const Tokens& tokens) {
    ForEachRow([&](int row_tile, int slot) {
      const RowTerms& row = T::terms()[T::Row(row_tile, slot)];
      const int begin = std::max(row.low, row.begin);
      const int end = std::min(row.high, row.end);
      const int place = row.place;
      const float slope = -row.slope;
      Along(row_tile, slot, [&](float& score, int column) {
        const int key = tokens.positions[column];
        const float biased = fmaf(slope, fabsf(static_cast<float>(place - key)), score);
        score = key >= begin && key < end ? biased : -kInfinity;
      });
    });
  }

  template <class Element, class Widen>
  KVS_DEVICE void MaskByTensor(const DeviceOptions& options, const Tokens& tokens, Widen widen) {
    const int64_t stride = options.mask_tensor.values.strides[3];
    const bool reveals = sizeof(Element) == 1 && options.mask.tensor_reveals;
    int bad = 0;
    ForEachRow([&](int row_tile, int slot) {
      const RowTerms row = T::terms()[T::Row(row_tile, slot)];
      Along(row_tile, slot, [&](float& score, int column) {
        const int key = tokens.positions[column];
        const float term = widen(row.MaySee(key) ? Read<Element>(row.mask + key * stride) : 0);
        bad |= term < kInfinity ? 0 : 1;
        score = row.MaySee(key) ? WithBias(score, PlaceBias(row, reveals, key, term)) : -kInfinity;
      });
    });
    if (bad != 0) Report(options.faults, Fault::kValue);
  }

  // For drafts. A loop keeps the code short, and choosing the score keeps it in a register.
  KVS_DEVICE void MaskOneByOne(const DeviceOptions& options, const Tokens& tokens) {
    ForEachRow([&](int row_tile, int slot) {
      KVS_NO_UNROLL
      for (int at = 0; at < T::kColumnTiles * kLaneSums; ++at) {
        if (RowSlot(at % kLaneSums) != slot) continue;
        const int own = T::Column(at / kLaneSums, at % kLaneSums);
        const float bias =
            KeyBias(options, T::terms()[T::Row(row_tile, slot)], tokens.positions[own]);
        Along(row_tile, slot, [&](float& score, int column) {
          score = column == own ? WithBias(score, bias) : score;
        });
      }
    });
  }
};

}  // namespace kvs::gpu
