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

const KernelList<UploadKernel> kUploadKernels;

}  // namespace
}  // namespace kvs::gpu
