/**
 * @file
 * @brief Borrowed tensors, laid out as DLPack's `DLTensor`.
 */
#ifndef KVSIFT_TENSOR_H_
#define KVSIFT_TENSOR_H_

#include "kvsift/base.h"

/** @addtogroup tensor
 * @{ */

/** Where memory lives, numbered as in DLPack. */
enum kvs_device_type {
  KVS_DEVICE_CPU = 1,       /**< Host memory. */
  KVS_DEVICE_CUDA = 2,      /**< An NVIDIA GPU. */
  KVS_DEVICE_CUDA_HOST = 3, /**< Host memory that CUDA has pinned. Only a tensor can name it. */
  KVS_DEVICE_HIP = 10,      /**< An AMD GPU. */
  KVS_DEVICE_HIP_HOST = 11  /**< Host memory that HIP has pinned. Only a tensor can name it. */
};

/** Families of element types, numbered as in DLPack. */
enum kvs_type_code {
  KVS_TYPE_INT = 0,           /**< Signed integers. */
  KVS_TYPE_UINT = 1,          /**< Unsigned integers. */
  KVS_TYPE_FLOAT = 2,         /**< IEEE floats: f16 and f32. */
  KVS_TYPE_BFLOAT = 4,        /**< bf16. */
  KVS_TYPE_BOOL = 6,          /**< One byte, zero or not. */
  KVS_TYPE_FLOAT8_E4M3FN = 10 /**< fp8. */
};

/** A device. */
typedef struct kvs_device {
  int32_t type; /**< A #kvs_device_type. */
  int32_t id;   /**< Which device of that type. */
} kvs_device;

/** An element type. */
typedef struct kvs_dtype {
  uint8_t code;   /**< A #kvs_type_code. */
  uint8_t bits;   /**< Bits in one element. */
  uint16_t lanes; /**< Must be 1. */
} kvs_dtype;

/**
 * A view of the caller's memory. A `DLTensor*` can be cast to a pointer to this.
 *
 * "Floats" in this API means f32, f16 or bf16. Elements are aligned to their size, and a vector's
 * elements (the last axis) are adjacent unless a call says otherwise. Other axes may have any
 * stride. An output overlaps neither itself nor an input. Floats are rounded to nearest even, and
 * a result that is too large for its type becomes infinite.
 */
typedef struct kvs_tensor {
  void* data;             /**< May be null only when there are no elements. */
  kvs_device device;      /**< The context's; pinned memory counts as the CPU's. */
  int32_t ndim;           /**< The number of axes. */
  kvs_dtype dtype;        /**< The element type. */
  const int64_t* shape;   /**< `ndim` sizes, in host memory. */
  const int64_t* strides; /**< `ndim` steps in elements, or null for compact row-major. */
  uint64_t byte_offset;   /**< Added to `data`. */
} kvs_tensor;

/** @} */

#endif /* KVSIFT_TENSOR_H_ */
