// The window compressor. Each entry is made from raw rows alone, so chunking cannot change it.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "cpu/deepseek/entries.h"
#include "cpu/deepseek/entry_reader.h"
#include "cpu/deepseek/transform.h"
#include "cpu/pages/vectors.h"

namespace kvs::cpu {
namespace {

struct CompressRequest {
  RowRange rows;
  int64_t length;  // The tokens before its rows.
  int64_t ring;
};

struct ClosedWindow {
  int64_t request;
  int64_t entry;
};

struct CompressBuffers {
  CompressBuffers(Arena& arena, const CompressArgs& args)
      : sources(args.values.width() / args.dim * args.ratio),
        stride(OddLines(args.dim)),
        values(arena.Take<float>(sources * stride)),
        logits(arena.Take<float>(sources * stride)),
        bias(arena.Take<float>(args.dim)),
        entry(arena, args.dim),
        transformer(arena, args.transform, args.dim) {}

  int64_t sources;
  int64_t stride;
  float* values;  // [sources, stride]
  float* logits;
  float* bias;
  VectorBuffers entry;
  VectorTransformer transformer;
};

class Compressor {
 public:
  Compressor(Machine machine, const CompressArgs& args)
      : machine_(machine), kernels_(machine.kernels), args_(args), width_(args.values.width()) {}

  Status Plan() {
    KVS_ASSIGN(const std::vector<RowRange> ranges,
               RequestRows(args_.step, args_.row_offsets, args_.lengths.width(), args_.values));
    for (int64_t index = 0; index < std::ssize(ranges); ++index) {
      const CompressRequest& request = requests_.emplace_back(
          CompressRequest{ranges[index], IntegerAt(args_.lengths, index),
                          args_.ring_ids.given() ? IntegerAt(args_.ring_ids, index) : index});
      if (request.rows.count == 0) continue;
      if (args_.entries.given()) KVS_TRY(CheckRoom(index));
      const int64_t end = (request.length + request.rows.count) / args_.ratio;
      for (int64_t entry = request.length / args_.ratio; entry < end; ++entry)
        closed_.push_back({index, entry});
    }
    return args_.ring_ids.given() ? CheckRingIds() : OkStatus();
  }

  // With f16 pages an entry may overflow, so all are computed and checked before any is stored.
  Status CheckEntries() {
    if (!args_.entries.given() || args_.entries.codec->codec().format.encoding != Encoding::kF16)
      return OkStatus();
    made_.resize(closed_.size() * args_.dim);
    const Workload work{std::ssize(closed_), PoolingNanoseconds(),
                        BytesFor<CompressBuffers>(args_)};
    machine_.executor.ForEach(work, [&](int64_t item, Arena arena) {
      const CompressBuffers buffers(arena, args_);
      MakeEntry(item, buffers);
      std::copy_n(buffers.entry.floats, args_.dim, &made_[item * args_.dim]);
    });
    const auto bad =
        std::ranges::find_if(made_, [](float value) { return !(std::fabs(value) <= kF16Max); });
    if (bad == made_.end()) return OkStatus();
    const ClosedWindow& window = closed_[(bad - made_.begin()) / args_.dim];
    return Invalid(
        "entry %d of request %d would hold %g, which is too large: f16 pages hold magnitudes up to "
        "%g, and bf16 holds more",
        window.entry, window.request, *bad, kF16Max);
  }

  // The rings are overwritten only once every entry has read them.
  void Run() const {
    const int64_t rings = args_.rings.given() ? std::ssize(requests_) : 0;
    const Workload work{std::max<int64_t>(std::ssize(closed_), rings),
                        PoolingNanoseconds() + rings * width_,
                        closed_.empty() ? 0 : BytesFor<CompressBuffers>(args_)};
    machine_.executor.ForEachInPasses(work, rings > 0 ? 2 : 1,
                                      [&](int pass, int64_t item, Arena arena) {
                                        if (pass == 0 && item < std::ssize(closed_))
                                          Close(item, CompressBuffers(arena, args_));
                                        if (pass == 1 && item < rings) UpdateRing(requests_[item]);
                                      });
  }

 private:
  int64_t PoolingNanoseconds() const { return std::ssize(closed_) * args_.ratio * width_ * 2; }

  Status CheckRoom(int64_t index) const {
    const CompressRequest& request = requests_[index];
    const EntryReader reader(args_.entries, index);
    const int64_t most = (reader.capacity() + 1) * args_.ratio - 1 - request.rows.count;
    if (request.length < 0 || request.length > most) {
      return OutOfRange(
          "lengths[%d] is %d; with %d new rows it must be 0 to %d, since page_table has room for "
          "%d "
          "entries",
          index, request.length, request.rows.count, most, reader.capacity());
    }
    return reader.CheckPages(request.length / args_.ratio,
                             (request.length + request.rows.count) / args_.ratio);
  }

  Status CheckRingIds() const {
    std::vector<int64_t> ids;
    for (size_t index = 0; index < requests_.size(); ++index) {
      if (requests_[index].rows.count == 0) continue;
      ids.push_back(requests_[index].ring);
      if (ids.back() >= 0 && ids.back() < args_.rings.shape[0]) continue;
      return OutOfRange(
          "state_ids[%d] is %d; it must be at least 0 and below the %d rings in state", index,
          ids.back(), args_.rings.shape[0]);
    }
    std::sort(ids.begin(), ids.end());
    const auto twice = std::adjacent_find(ids.begin(), ids.end());
    if (twice == ids.end()) return OkStatus();
    return Invalid("state_ids has %d twice; each request needs a state of its own", *twice);
  }

  float* RingRow(const CompressRequest& request, int64_t position) const {
    return reinterpret_cast<float*>(args_.rings.At(request.ring, position % args_.rings.shape[1]));
  }

  // Columns [column, column + dim) of one token's raw rows.
  void LoadToken(int64_t index, int64_t position, int64_t column, float* values,
                 float* gates) const {
    const CompressRequest& request = requests_[index];
    if (position >= request.length) {
      const int64_t row = request.rows.first + position - request.length;
      kernels_.widen(args_.values.type, args_.values.At(row, column), args_.dim, values);
      kernels_.widen(args_.gates.type, args_.gates.At(row, column), args_.dim, gates);
    } else if (args_.rings.given()) {
      std::copy_n(RingRow(request, position) + column, args_.dim, values);
      std::copy_n(RingRow(request, position) + width_ + column, args_.dim, gates);
    } else {
      const PageLayout& layout = args_.state->unsealed().layout;
      const PageRef page = args_.state_chains[index].table[position / kPageTokens];
      const uint8_t* row = args_.state->HeadBlock(page, 0) +
                           (position % kPageTokens * width_ + column) * sizeof(float);
      std::memcpy(values, row + layout.keys.rows, args_.dim * sizeof(float));
      std::memcpy(gates, row + layout.values.rows, args_.dim * sizeof(float));
    }
  }

  // The result is in buffers.entry.
  void MakeEntry(int64_t item, const CompressBuffers& buffers) const {
    const auto [index, entry] = closed_[item];
    const int64_t own = entry * args_.ratio;
    const int64_t end = own + args_.ratio;
    const int64_t first = std::max<int64_t>(end - buffers.sources, 0);
    const FloatRows values{buffers.values, buffers.stride, static_cast<int>(end - first)};
    const FloatRows logits{buffers.logits, buffers.stride, values.count};
    for (int64_t position = first; position < end; ++position) {
      const int64_t column = position >= own ? width_ - args_.dim : 0;
      float* gates = logits.Row(position - first);
      LoadToken(index, position, column, values.Row(position - first), gates);
      if (!args_.bias.given()) continue;
      kernels_.widen(args_.bias.type, args_.bias.At(position % args_.ratio, column), args_.dim,
                     buffers.bias);
      for (int64_t i = 0; i < args_.dim; ++i) gates[i] += buffers.bias[i];
    }
    float* pooled = buffers.entry.floats;
    kernels_.pool_rows(values, logits, args_.dim, pooled);
    buffers.transformer.MoveTo(own);
    buffers.transformer.Apply(kernels_, pooled);
  }

  void Close(int64_t item, const CompressBuffers& buffers) const {
    if (made_.empty()) {
      MakeEntry(item, buffers);
    } else {
      std::copy_n(&made_[item * args_.dim], args_.dim, buffers.entry.floats);
    }
    if (!args_.entries.given())
      return kernels_.narrow(Type::kF32, buffers.entry.floats, args_.dim, args_.closed.At(item));
    const auto [index, entry] = closed_[item];
    const EntryReader reader(args_.entries, index);
    EncodeRows(kernels_, reader.codec(), kEntryRule, 1, buffers.entry, reader.Locate(entry));
  }

  void UpdateRing(const CompressRequest& request) const {
    const int64_t count = request.rows.count;
    for (int64_t i = std::max<int64_t>(count - args_.rings.shape[1], 0); i < count; ++i) {
      const int64_t row = request.rows.first + i;
      float* kept = RingRow(request, request.length + i);
      kernels_.widen(args_.values.type, args_.values.At(row), width_, kept);
      kernels_.widen(args_.gates.type, args_.gates.At(row), width_, kept + width_);
    }
  }

  Machine machine_;
  const Kernels& kernels_;
  const CompressArgs& args_;
  int64_t width_;
  std::vector<CompressRequest> requests_;
  std::vector<ClosedWindow> closed_;
  std::vector<float> made_;  // [closed, dim], if CheckEntries made them.
};

}  // namespace

Status Compress(Machine machine, const CompressArgs& args) {
  Compressor compressor(machine, args);
  KVS_TRY(compressor.Plan());
  KVS_TRY(compressor.CheckEntries());
  compressor.Run();
  return OkStatus();
}

}  // namespace kvs::cpu
