// Pins the binary layout that bindings and older programs rely on.
#include <gtest/gtest.h>

#include <cstddef>
#include <string>

#include "kvsift/kvsift.h"

#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#endif

namespace kvsift::test {
namespace {

TEST(Abi, VersionMatchesTheHeaders) {
  EXPECT_EQ(kvs_version(), std::to_string(KVS_VERSION_MAJOR) + "." +
                               std::to_string(KVS_VERSION_MINOR) + "." +
                               std::to_string(KVS_VERSION_PATCH));
}

TEST(Abi, TensorHasThePublishedDlpackLayout) {
  EXPECT_EQ(sizeof(kvs_tensor), 48U);
  EXPECT_EQ(offsetof(kvs_tensor, data), 0U);
  EXPECT_EQ(offsetof(kvs_tensor, device.type), 8U);
  EXPECT_EQ(offsetof(kvs_tensor, device.id), 12U);
  EXPECT_EQ(offsetof(kvs_tensor, ndim), 16U);
  EXPECT_EQ(offsetof(kvs_tensor, dtype.code), 20U);
  EXPECT_EQ(offsetof(kvs_tensor, dtype.bits), 21U);
  EXPECT_EQ(offsetof(kvs_tensor, dtype.lanes), 22U);
  EXPECT_EQ(offsetof(kvs_tensor, shape), 24U);
  EXPECT_EQ(offsetof(kvs_tensor, strides), 32U);
  EXPECT_EQ(offsetof(kvs_tensor, byte_offset), 40U);
}

TEST(Abi, TensorAgreesWithTheInstalledDlpackHeader) {
#if __has_include(<dlpack/dlpack.h>)
  EXPECT_EQ(sizeof(kvs_tensor), sizeof(DLTensor));
  EXPECT_EQ(offsetof(kvs_tensor, data), offsetof(DLTensor, data));
  EXPECT_EQ(offsetof(kvs_tensor, device.type), offsetof(DLTensor, device.device_type));
  EXPECT_EQ(offsetof(kvs_tensor, device.id), offsetof(DLTensor, device.device_id));
  EXPECT_EQ(offsetof(kvs_tensor, ndim), offsetof(DLTensor, ndim));
  EXPECT_EQ(offsetof(kvs_tensor, dtype.code), offsetof(DLTensor, dtype.code));
  EXPECT_EQ(offsetof(kvs_tensor, dtype.bits), offsetof(DLTensor, dtype.bits));
  EXPECT_EQ(offsetof(kvs_tensor, dtype.lanes), offsetof(DLTensor, dtype.lanes));
  EXPECT_EQ(offsetof(kvs_tensor, shape), offsetof(DLTensor, shape));
  EXPECT_EQ(offsetof(kvs_tensor, strides), offsetof(DLTensor, strides));
  EXPECT_EQ(offsetof(kvs_tensor, byte_offset), offsetof(DLTensor, byte_offset));
  EXPECT_EQ(int{KVS_DEVICE_CPU}, int{kDLCPU});
  EXPECT_EQ(int{KVS_DEVICE_CUDA}, int{kDLCUDA});
  EXPECT_EQ(int{KVS_DEVICE_HIP}, int{kDLROCM});
  EXPECT_EQ(int{KVS_TYPE_INT}, int{kDLInt});
  EXPECT_EQ(int{KVS_TYPE_UINT}, int{kDLUInt});
  EXPECT_EQ(int{KVS_TYPE_FLOAT}, int{kDLFloat});
  EXPECT_EQ(int{KVS_TYPE_BFLOAT}, int{kDLBfloat});
#else
  GTEST_SKIP() << "dlpack/dlpack.h is not installed";
#endif
}

// Structs only grow, so each one's last field as first released stays where it is.
TEST(Abi, ReleasedFieldsDoNotMove) {
  EXPECT_EQ(offsetof(kvs_context_options, parallel_for_data), 40U);
  EXPECT_EQ(offsetof(kvs_codec_options, iterations), 28U);
  EXPECT_EQ(offsetof(kvs_codec_info, codewords), 32U);
  EXPECT_EQ(offsetof(kvs_layer, source_layer), 64U);
  EXPECT_EQ(offsetof(kvs_cache_options, seed), 56U);
  EXPECT_EQ(offsetof(kvs_cache_usage, sequences), 40U);
  EXPECT_EQ(offsetof(kvs_layer_info, kernel), 56U);
  EXPECT_EQ(offsetof(kvs_attend_options, splits), 48U);
  EXPECT_EQ(offsetof(kvs_index_options, layer), 40U);
  EXPECT_EQ(offsetof(kvs_index_info, kernel), 96U);
  EXPECT_EQ(offsetof(kvs_sparse_options, probabilities), 80U);
}

}  // namespace
}  // namespace kvsift::test
