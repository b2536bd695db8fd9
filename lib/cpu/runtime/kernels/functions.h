// The members of this instruction set's Kernels, which also call each other. kernels.h describes
// them.
#pragma once

#include "cpu/runtime/kernels.h"
#include "cpu/runtime/prefetch.h"
#include "cpu/simd/simd.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {

void Widen(Type type, const uint8_t* from, int64_t count, float* to);
void Narrow(Type type, const float* from, int64_t count, uint8_t* to);
bool Within(Type type, const uint8_t* values, int64_t count, float limit);
void Rotate(const Rotation& rotation, bool inverse, FloatRows rows, float* scratch);
void Encode(const CpuCodec& codec, EncodeRule rule, FloatRows rows, CodeRows out, float* scratch);
void LoadQuery(Type type, const uint8_t* query, float scale, const QuerySet& queries, int64_t row);
void RotateQueries(const CpuCodec& codec, const QuerySet& queries, float* temporary);
void CodeQueries(const CpuCodec& codec, bool tables, const QuerySet& queries, float* temporary);
void Attend(TileSource& source, const LogitRule& logits, const AttendBuffers& buffers);
void AttendInBytes(TileSource& source, const LogitRule& logits, const AttendBuffers& buffers,
                   const PrefillBuffers& prefill);
void AttendFused(TileSource& source, const LogitRule& logits, const AttendBuffers& buffers);
void AdjustLogits(const LogitRule& rule, float* scores, int64_t count);
void Score(TileSource& source, const QuerySet& queries, const ScoreBuffers& buffers,
           const ScoreOutput& output);
bool ScanNibbles(const IndexBlocks& index, const QuerySet& queries, const NibbleOutput& output);
void WeighSpan(std::span<float* const> rows, int64_t count, uint32_t* packed, SpanWeight* weights);
void SumWeights(const uint32_t* packed, int64_t stride, std::span<const float> factors,
                int64_t count, float* weights);
Tally TallyWeights(const float* weights, int64_t count, float certain_from);
void JoinQueries(float* weights, int64_t stride, std::span<const float> factors, int64_t count);
int64_t Walk(const float* weights, int64_t count, float factor, uint64_t seed, int32_t* taken,
             float* biases);
void FoldMaxima(const float* scores, int64_t count, float* maxima);
int64_t FindAtLeast(const float* scores, int64_t count, float threshold, int32_t* found);
void AddProducts(const MatrixPanel& panel, FloatRows x, float scale, FloatRows y);
void ExpandEntry(const CpuCodec& codec, EntryRef entry, float* values);
void PoolRows(FloatRows values, FloatRows logits, int64_t dim, float* pooled);
void CodeHead(const IndexerShape& shape, const float* values, float weight, int64_t head,
              IndexerQuery& query, const IndexerBuffers& buffers);
void ScoreEntries(const IndexerShape& shape, std::span<const EntryRef> entries,
                  std::span<const IndexerRow> rows, const IndexerBuffers& buffers);
void AttendInWords(const LatentQueries& queries, LatentKeys& keys, const LatentWordBuffers& buffers,
                   const PartialState& state);

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
