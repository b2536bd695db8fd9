// Brings the listed tiles into shared memory ahead of their use. Step 2 i is the keys of tile i,
// and step 2 i + 1 its values. NVIDIA's GPUs copy into a ring of slots. AMD's have one slot, and
// hold the next step in registers.
#pragma once

#include "gpu/attention/kernels/tile_list.h"

namespace kvs::gpu {

template <class T>
class TilePipeline {
 public:
  using Tokens = TileTokens<T::kTokens>;

  // Every thread of the block must make each call.
  KVS_DEVICE TilePipeline(const AttentionCall& call, const KeyPass& pass, int tiles)
      : call_(call), pass_(pass), memory_(pass.memory), tiles_(tiles) {
    KVS_NO_UNROLL
    for (int tile = 0; tile < memory_.lead(); ++tile) KeepScale(tile, FindTokens(tile));
    SyncBlock();
    KVS_NO_UNROLL
    for (int step = 0; step < memory_.depth; ++step) Start(step, step);
  }

  KVS_DEVICE Tokens& TokensOf(int tile) const {
    return Shared<Tokens>(memory_.tokens)[tile & memory_.token_mask];
  }

  // Gives the step's bytes, which last until the next call.
  KVS_DEVICE const uint8_t* Take(int step) {
    const int slot = slot_;
    if constexpr (kCopiesAsynchronously) {
      AwaitOldest<TileMemory::kMostDepth - 1>();
      SyncBlock();
      Start(step + memory_.depth, slot == 0 ? memory_.depth : slot - 1);
      slot_ = slot == memory_.depth ? 0 : slot + 1;
    } else {
      SyncBlock();
      ForEachChunk(step, [&](int index, int offset, int, int, bool) {
        Write(held_[index], Slot(0) + offset);
      });
      SyncBlock();
      Start(step + 1, 0);
    }
    return Slot(slot);
  }

  // A thread takes one side of one token. It returns the scale still on its way from memory, and
  // gives it to KeepScale a tile later.
  KVS_DEVICE uint32_t FindTokens(int tile) const {
    if (tile >= tiles_ || T::Thread() >= 2 * T::kTokens) return 0;
    const Job& job = T::job();
    const int side = T::Thread() / T::kTokens;
    const int at = T::Thread() % T::kTokens;
    const int index = ListedTile{T::list()[tile]}.first() + at;
    const int nearest = std::clamp(index, job.begin, job.end - 1);
    const Token token = FindToken(call_, pass_, job, nearest);
    const SourceSide& source = call_.sources[token.source][side];
    const bool found =
        token.found() && index == nearest && (T::kPlain || side == kKeySide || IsSeen(token));
    const uint8_t* row = nullptr;
    if (found || memory_.sides[side].one_run) {
      Token own = token;
      own.slot += index - nearest;
      row = source.rows + own.Offset(source.strides, job.kv_head);
    }
    Tokens& tokens = TokensOf(tile);
    tokens.rows[side][at] = row;
    if (side == kKeySide) {
      tokens.positions[at] = found ? token.position : -1;
    } else {
      tokens.biases[at] = token.bias;
      tokens.sources[at] = static_cast<uint8_t>(token.source);
    }
    return !T::kPlain && found && source.scales != nullptr
               ? ReadScaleBits(source, token, job.kv_head)
               : 0;
  }

  KVS_DEVICE void KeepScale(int tile, uint32_t bits) const {
    if (T::kPlain || T::Thread() >= 2 * T::kTokens) return;
    TokensOf(tile).scales[T::Thread() / T::kTokens][T::Thread() % T::kTokens] =
        ScaleFromBits(pass_, bits);
  }

 private:
  static constexpr int kChunks = T::kTokens * T::kRowChunks / T::kThreads;  // For each thread.

  // A value that a mask tensor hides from every row may be NaN, which no weight would cancel.
  KVS_DEVICE bool IsSeen(const Token& token) const {
    if (!call_.options.mask_tensor.values.given()) return true;
    KVS_NO_UNROLL
    for (int row = T::job().rows.count - 1; row >= 0; --row) {
      if (KeyBias(call_.options, T::terms()[row], token.position) != -kInfinity) return true;
    }
    return false;
  }

  KVS_DEVICE uint8_t* Slot(int slot) const {
    return Shared<uint8_t>(memory_.slots + slot * memory_.slot_bytes);
  }

  template <int kPending>
  KVS_DEVICE void AwaitOldest() const {
    if constexpr (kPending > 0) {
      if (memory_.depth <= kPending) return AwaitOldest<kPending - 1>();
    }
    AwaitCopies<kPending>();
  }

  // Calls visit(index, offset in the slot, token, byte of its row, whether the row has that byte).
  template <class Visit>
  KVS_DEVICE void ForEachChunk(int step, Visit visit) const {
    const SideRoute side = T::route(step & 1);
    if (step >= 2 * tiles_ || (!T::kPlain && !side.staged)) return;
    if (T::kPlain || side.route == Route::kCopy) {
      const int chunk = T::Thread() % T::kRowChunks;
      const bool within = chunk < side.row_chunks;
      KVS_UNROLL
      for (int index = 0; index < kChunks; ++index) {
        const int token = T::Thread() / T::kRowChunks + index * (T::kThreads / T::kRowChunks);
        visit(index, token * T::kPitch + 16 * chunk, token, 16 * chunk, within);
      }
    } else {
      // No code is longer than a byte for each channel.
      KVS_UNROLL
      for (int index = 0; index < kChunks / 2; ++index) {
        const int at = T::Thread() + index * T::kThreads;
        const int token = at >> side.row_shift;
        const int chunk = at - (token << side.row_shift);
        if (token < T::kTokens && chunk < side.row_chunks)
          visit(index, token * side.pitch + 16 * chunk, token, 16 * chunk, true);
      }
    }
  }

  KVS_DEVICE void Start(int step, int slot) {
    const uint8_t* const* rows = TokensOf(step / 2).rows[step & 1];
    uint8_t* const to = Slot(slot);
    KVS_UNROLL
    for (Chunk& chunk : held_) chunk = {};
    ForEachChunk(step, [&](int index, int offset, int token, int byte, bool within) {
      const auto row = reinterpret_cast<uintptr_t>(rows[token]);
      // NOLINTNEXTLINE(performance-no-int-to-ptr): the row may be null.
      const auto* from = reinterpret_cast<const uint8_t*>(row + byte);
      if constexpr (kCopiesAsynchronously) {
        CopyChunkAsync(to + offset, from, within && row != 0);
      } else if (within && row != 0) {
        held_[index] = Read<Chunk>(InGlobalMemory(from));
      }
    });
    CommitCopies();
  }

  const AttentionCall& call_;
  const KeyPass& pass_;
  const TileMemory& memory_;
  int tiles_;
  int slot_ = 0;
  Chunk held_[kCopiesAsynchronously ? 1 : kChunks];
};

}  // namespace kvs::gpu
