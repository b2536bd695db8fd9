// Reads the option structs that the attention calls share.
#pragma once

#include "handles.h"
#include "ops/attention/attend_options.h"

namespace kvs {

StatusOr<kvs_attend_options> ReadAttendOptions(const kvs_attend_options* options);
Status ViewOptions(const kvs_attend_options& given, Device device, AttendOptions& options);
Status ReadSparse(const kvs_sparse_options* options, Device device, SparseArgs& sparse);

}  // namespace kvs
