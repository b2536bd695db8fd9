// What kernels call in the emulator, whatever their lane layout.
#pragma once

#include <cstdint>

namespace kvs::emulator {

// A line of a kernel's source.
struct Site {
  static constexpr Site Here(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
    return {file, line};
  }

  const char* file;
  int line;
};

// Where the running thread is. One thread runs at a time in the whole process.
struct Position {
  int thread;
  int block[3];
  int grid[3];
  uint8_t* shared;
};
extern Position position;

// What one lane brings to an instruction of its warp. It takes `word` back.
struct Operands {
  uint64_t word;
  void* result;
  const void* a;
  const void* b;
};

struct WarpInstruction {
  const char* name;
  void (*run)(Operands* lanes, int count);
};

// Waits for the warp's other lanes. The last to come runs the instruction for all.
uint64_t Meet(const WarpInstruction& instruction, uint64_t word = 0, void* result = nullptr,
              const void* a = nullptr, const void* b = nullptr);

extern const WarpInstruction kSyncWarp;
extern const WarpInstruction kShuffle;  // `word` has the source lane above the value.
extern const WarpInstruction kBallot;
extern const WarpInstruction kLoadMatrices;  // `word` tells whether to transpose.
// `word` is the operands' Type.
extern const WarpInstruction kMma;
extern const WarpInstruction kMfma;
extern const WarpInstruction kWmma;

void SyncThreads(Site site);
uint32_t AddressInShared(const void* shared);

void StartChunkCopy(void* shared, const void* global, bool valid);
void CommitChunkCopies();
void AwaitChunkCopies(int pending, Site site);

float WidenHalf(uint16_t bits);
uint32_t PackHalves(float low, float high);
uint32_t PackBrainFloats(float low, float high);
uint32_t MultiplyAddHalves(uint32_t a, uint32_t b, uint32_t c);
float FlushedExp2(float x);

}  // namespace kvs::emulator
