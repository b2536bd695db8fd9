// The emulated device, as the KVSIFT_EMULATOR_* environment variables describe it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace kvs::emulator {

enum class Layout { kMma, kMfma, kWmma };

struct Architecture {
  bool IsHopper() const { return std::string_view(name) == "sm_90"; }
  bool IsAmd() const { return layout != Layout::kMma; }

  const char* name;
  Layout layout;
  int lanes;
  int64_t shared_bytes;
  bool flushes_subnormals;  // In matrix instructions.
};

// A deliberate mistake, to show that the tests and the self-check would notice a real one.
struct Sabotage {
  enum Kind { kNone, kBarrier, kWait, kFragment };

  Kind kind = kNone;
  std::string kernel;  // Only in kernels whose names start with this.
  int site = -1;       // Skip only this barrier or wait, counted as a launch first meets them.
};

struct Settings {
  const Architecture* architecture = nullptr;  // ARCHITECTURE
  int devices = 1;                             // DEVICES
  int processors = 4;                          // PROCESSORS
  uint64_t seed = 1;                           // SEED
  int64_t memory_bytes = int64_t{4} << 30;     // MEMORY
  int64_t granule_bytes = 64 << 10;            // GRANULE; 0 for no reserved addresses, as on AMD.
  int pools = 1;            // POOLS; 0 for no memory in a stream's order, as on AMD.
  int pinned = 1;           // PINNED; 0 for no pinned host memory.
  Sabotage sabotage;        // SABOTAGE: barrier|wait|fragment[:kernel[:site]]
  std::string launch_log;   // LAUNCH_LOG: a file that gets each launched kernel's name.
  std::string mapping_log;  // MAPPING_LOG: one that gets a line for each Map and Unmap.
  std::string copy_log;  // COPY_LOG: one that gets the bytes of each kernel's asynchronous copies.
};

// Gives what is wrong with the variables, or nothing.
std::string ReadSettings(Layout layout, Settings* settings);

}  // namespace kvs::emulator
