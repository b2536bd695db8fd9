#include "gpu_emulator/async_proxy.h"

#include <cstring>
#include <vector>

#include "gpu_emulator/block.h"
#include "gpu_emulator/launch.h"
#include "gpu_emulator/pages.h"

namespace kvs::emulator {
namespace {

std::vector<uint8_t> proxy_view;  // Empty until a block needs it.
bool proxy_fenced = false;        // Since the view was last brought up to date.

int64_t OffsetInView(const char* instruction, uint32_t address) {
  const int64_t offset = int64_t{address} - kSharedWindowStart;
  CheckShared(instruction, position.shared + offset, 16, 16);
  if (proxy_view.empty()) {
    proxy_view.resize(running.shared_bytes);
    Poison(proxy_view.data(), running.shared_bytes);
  }
  return offset;
}

}  // namespace

void FenceAsyncProxy() { proxy_fenced = true; }

void WriteByAsyncProxy(uint32_t address, const void* chunk) {
  const int64_t offset = OffsetInView("a box copy", address);
  std::memcpy(position.shared + offset, chunk, 16);
  std::memcpy(&proxy_view[offset], chunk, 16);
}

const uint8_t* ReadByAsyncProxy(uint32_t address) {
  const int64_t offset = OffsetInView("wgmma", address);
  if (proxy_fenced) std::memcpy(proxy_view.data(), position.shared, running.shared_bytes);
  proxy_fenced = false;
  if (std::memcmp(position.shared + offset, &proxy_view[offset], 16) != 0)
    Fail("wgmma reads byte %td of shared memory, which was stored with no proxy fence after",
         offset);
  return position.shared + offset;
}

void ResetAsyncProxy() {
  proxy_view.clear();
  proxy_fenced = false;
}

}  // namespace kvs::emulator
