// The members of this instruction set's Kernels, which also call each other. kernels.h describes
// them.
#pragma once

#include "cpu/kernels.h"
#include "cpu/simd/simd.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {

void Widen(Type type, const uint8_t* from, int64_t count, float* to);
void Narrow(Type type, const float* from, int64_t count, uint8_t* to);
bool Within(Type type, const uint8_t* values, int64_t count, float limit);
void Rotate(const Rotation& rotation, bool inverse, FloatRows rows, float* scratch);
void Encode(const CpuCodec& codec, EncodeRule rule, FloatRows rows, CodeRows out, float* scratch);
void Attend(const QueryBlock& block, TileSource& source, const AttendBuffers& buffers,
            const PartialState& state);

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
