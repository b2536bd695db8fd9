// Turns a batch that the caller describes into requests.
#pragma once

#include "gpu/attention/attention_params.h"

namespace kvs::gpu {

struct RequestsParams {
  static constexpr char kName[] = "requests";

  CallerBatch batch;
  DeviceOptions options;
  int64_t query_rows;
  int64_t key_rows;  // Of a tensor of keys, or of each page.
  int64_t pages;
  bool find_sealed;
  bool listed;  // Then any entry may be read.
  AttentionRequest* requests;
};

}  // namespace kvs::gpu
