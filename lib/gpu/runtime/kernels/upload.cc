#include "gpu/runtime/upload_params.h"

#include "gpu/primitives/kernel.h"

namespace kvs::gpu {
namespace {

struct UploadKernel : KernelOf<UploadParams, 128> {
  static KVS_DEVICE void Run(const Params& params) {
    for (int word = ThreadIndex(); word < params.count; word += kThreads)
      params.to[word] = params.words[word];
  }
};

struct ScatterKernel : KernelOf<ScatterParams, ScatterParams::kThreads> {
  static KVS_DEVICE void Run(const Params& params) {
    const Params::Copy copy = params.copies[BlockY()];
    for (int64_t word = int64_t{BlockX()} * kThreads + ThreadIndex(); word < copy.words;
         word += int64_t{GridX()} * kThreads) {
      copy.to[word / copy.row_words * copy.to_stride + word % copy.row_words] =
          copy.from != nullptr ? copy.from[word] : 0;
    }
  }
};

const KernelList<UploadKernel, ScatterKernel> kUploadKernels;

}  // namespace
}  // namespace kvs::gpu
