// An index's operations. See Backend for the contracts.
#pragma once

#include <string>

#include "gpu/index/scan_params.h"
#include "gpu/runtime/queue.h"

namespace kvs::gpu {

// Tables where the codebook is small, their kernel is built and enabled, and they fit.
uint32_t ScanVariant(const Gpu& gpu, const CodecView& index);
std::string ScanKernelName(const Gpu& gpu, const DeviceCodec& index);
// For `rows` of at most `items` each.
BlockShare ShareOut(const Gpu& gpu, int64_t rows, int64_t items);

// Call this before the stream is put in order, so that it follows the allocation.
StatusOr<std::unique_ptr<DeviceQueries>> AllocateQueries(Backend& backend, const Tensor& queries,
                                                         bool quantise);
Status PrepareQueries(Queue& queue, const DeviceCodec& codec, const Tensor& queries,
                      const DeviceQueries& prepared);
Status ScoreIndex(Queue& queue, const IndexView& index, const DeviceQueries& queries,
                  const Tensor& scores);
Status SearchIndex(Queue& queue, const IndexView& index, const DeviceQueries& queries,
                   const SearchArgs& args);
Status ReadIndex(Queue& queue, const IndexView& index, const IndexReadArgs& args);
Status GramTable(Queue& queue, const DeviceCodec& codec, const Tensor& gram);

// The self-check of kScanKernels.
StatusOr<bool> ScanAgrees(const Gpu& gpu);

}  // namespace kvs::gpu
