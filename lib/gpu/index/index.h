// An index's operations. See Backend for the contracts.
#pragma once

#include <string>

#include "gpu/index/scan_params.h"
#include "gpu/runtime/queue.h"

namespace kvs::gpu {

// Picks the table scan if the codebook is small and its kernel is built, enabled and fits.
uint32_t ScanVariant(const Gpu& gpu, const CodecView& index);
std::string ScanKernelName(const Gpu& gpu, const DeviceCodec& index);
// Chooses how many blocks work on each of `rows` rows, of at most `items` items each.
BlockShare ShareOut(const Gpu& gpu, int64_t rows, int64_t items);

// Call this before StreamOrder::Run, which then makes the stream wait for the allocation.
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

}  // namespace kvs::gpu
