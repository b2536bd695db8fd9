// What the calls over the caller's memory share.
#pragma once

#include "handles.h"
#include "ops/attention/attend_keys.h"

struct kvs_page_format {
  kvs::PageFormat format;
};

namespace kvs {

struct KeysArguments {
  kvs_context* context;
  const kvs_tensor* queries;
  const kvs_tensor* offsets;
  const kvs_keys* keys;
  const kvs_attend_options* options;
  const kvs_tensor* output;
  void* stream;
};

// `extend` adds the arguments of one kind of call.
kvs_error* AttendToKeys(const KeysArguments& arguments,
                        absl::FunctionRef<Status(KeysCall&, Device)> extend);

}  // namespace kvs
