/**
 * @file
 * @brief Encoding and decoding vectors, without a cache.
 *
 * A format is "f32", "f16", "bf16", "fp8" (e4m3fn), a named FibQuant format ("fib1" to "fib6", or
 * "fib8") or "fib(k,N)", which stores one of N codewords for each block of k rotated values. k
 * divides the vector's size and is at most 256; N is 2 to 65,536.
 *
 * A FibQuant record is `dim / k` codes of `ceil(log2 N)` bits, least significant bit first and
 * padded with zeros to a whole byte, then a little-endian bf16 scale.
 *
 * Codecs and entry layers also take DeepSeek's packed formats. Encoding divides each group of
 * values by the least power of two that brings it within range, then rounds to nearest even. An
 * exponent is a byte e that stands for 2^(e - 127).
 *
 * - "fp4": `dim / 2` bytes of e2m1 with even channels in the low half, then an exponent for each 32
 *   channels. 68 bytes at size 128.
 * - "fp8_scaled": `dim` bytes of e4m3fn, then one f32 scale. 132 bytes at size 128.
 * - "fp8_latent": `dim - 64` bytes of e4m3fn, the last 64 channels in bf16, then an exponent for
 *   each 64 e4m3fn channels, padded with zeros to a multiple of 8. 584 bytes at size 512.
 *
 * The size is a multiple of 32 for "fp4", and of 64, from 128, for "fp8_latent".
 */
#ifndef KVSIFT_CODEC_H_
#define KVSIFT_CODEC_H_

#include "kvsift/context.h"
#include "kvsift/tensor.h"

/** @addtogroup codec
 * @{ */

#ifdef __cplusplus
extern "C" {
#endif

/** One format at one vector size. It never changes, so threads may share it. */
typedef struct kvs_codec kvs_codec;

/** What a FibQuant record keeps as its scale. u is the rotated unit vector, c its codewords. */
enum kvs_scale_rule {
  KVS_SCALE_NORM = 0,         /**< `|x|`, as published. */
  KVS_SCALE_UNBIASED = 1,     /**< `|x| / (u.c)`: dot products do not shrink. Pages use this. */
  KVS_SCALE_LEAST_SQUARES = 2 /**< `|x| (u.c) / |c|^2`: the least error. */
};

/** Options of kvs_codec_create(). Only FibQuant formats read them. */
typedef struct kvs_codec_options {
  uint64_t struct_size; /**< `sizeof(kvs_codec_options)`. */
  uint64_t seed;        /**< Chooses the rotation. */
  int32_t scale_rule;   /**< A #kvs_scale_rule. */
  /** If not 0, also encodes u times 0.93 and 1.07 and keeps the best cosine, as pages do for keys.
   */
  int32_t search_gains;
  /** Lloyd-Max restarts for "fib(k,N)": at most 64. By default 4, or fewer where training would
   * take more than seconds (N above about 2,000). */
  int32_t restarts;
  /** Lloyd-Max iterations in each restart: at most 1,000. By default 25, or fewer for a very large
   * N. #KVS_NONE keeps the starting codebook. */
  int32_t iterations;
} kvs_codec_options;

/** What kvs_codec_get_info() reports. */
typedef struct kvs_codec_info {
  uint64_t struct_size; /**< Set by the caller to `sizeof(kvs_codec_info)`. */
  int64_t dim;          /**< Values in a vector. */
  int64_t record_bytes; /**< Bytes in an encoded vector, its scale included. */
  int64_t block_size;   /**< k; 0 unless the format is FibQuant. */
  int64_t codewords;    /**< N; 0 unless the format is FibQuant. */
} kvs_codec_info;

/**
 * Makes a codec. Named formats use built-in tables. "fib(k,N)" trains its codebook, on at least
 * `30 N` samples. Training uses the system's maths library, so the last bits may differ between
 * machines. A process keeps the last 16 codebooks that it trained.
 * @param context The device that encodes and decodes.
 * @param format The format's name.
 * @param dim Values in a vector: 1 to 16,384.
 * @param options Options, or null.
 * @param[out] codec Receives the handle; free it with kvs_codec_destroy().
 * @return Null, or #KVS_INVALID_ARGUMENT.
 * @ownership The caller owns the new handle, which keeps the context alive.
 * @thread_safety Any threads at once.
 */
KVS_API kvs_error* kvs_codec_create(kvs_context* context, const char* format, int64_t dim,
                                    const kvs_codec_options* options, kvs_codec** codec);

/**
 * Frees a codec. It cannot fail.
 * @param codec A codec, or null.
 * @ownership Takes the handle.
 * @thread_safety No other call may be using this handle.
 */
KVS_API void kvs_codec_destroy(kvs_codec* codec);

/**
 * Describes a codec.
 * @param codec A codec.
 * @param[in,out] info Filled up to its `struct_size`.
 * @return Null, or #KVS_INVALID_ARGUMENT.
 * @ownership Borrows its arguments.
 * @thread_safety Any threads at once.
 */
KVS_API kvs_error* kvs_codec_get_info(const kvs_codec* codec, kvs_codec_info* info);

/**
 * Gives a codec's codewords. It cannot fail.
 * @param codec A codec.
 * @return Its `[codewords, block_size]` codebook in host memory, which lives as long as the codec;
 *     null unless the format is FibQuant.
 * @ownership The codebook belongs to the codec.
 * @thread_safety Any threads at once.
 */
KVS_API const float* kvs_codec_codebook(const kvs_codec* codec);

/**
 * Encodes vectors. Named formats give the same bytes on every machine; to that end they find the
 * nearest codeword after rounding each value to about 1 / 8,192 of the largest.
 * @param codec A codec.
 * @param vectors `[count, dim]` floats.
 * @param records Output: `[count, record_bytes]` uint8.
 * @param stream The device's stream, or null.
 * @return Null, or #KVS_INVALID_ARGUMENT, also for a value that is not finite or is too large for
 *     the format: 65,504 for f16, 448 for fp8, 2^100 for FibQuant and the packed formats. A GPU
 *     encodes such a value as 0 instead, and tells kvs_context_check().
 * @ownership Borrows its arguments.
 * @thread_safety Any threads at once, with different outputs.
 */
KVS_API kvs_error* kvs_codec_encode(const kvs_codec* codec, const kvs_tensor* vectors,
                                    const kvs_tensor* records, void* stream);

/**
 * Decodes vectors.
 * @param codec A codec.
 * @param records `[count, record_bytes]` uint8.
 * @param vectors Output: `[count, dim]` floats.
 * @param stream The device's stream, or null.
 * @return Null, or #KVS_INVALID_ARGUMENT, also for a FibQuant record with a code of N or more,
 *     padding that is not zero, or a scale that is negative or not finite. A GPU decodes such a
 *     record as zeros instead, and tells kvs_context_check().
 * @ownership Borrows its arguments.
 * @thread_safety Any threads at once, with different outputs.
 */
KVS_API kvs_error* kvs_codec_decode(const kvs_codec* codec, const kvs_tensor* records,
                                    const kvs_tensor* vectors, void* stream);

/**
 * Applies a FibQuant codec's rotation, which keeps lengths and dot products.
 * @param codec A FibQuant codec.
 * @param vectors `[count, dim]` floats.
 * @param inverse If not 0, undoes the rotation.
 * @param rotated Output: `[count, dim]` floats.
 * @param stream The device's stream, or null.
 * @return Null, or #KVS_INVALID_ARGUMENT.
 * @ownership Borrows its arguments.
 * @thread_safety Any threads at once, with different outputs.
 */
KVS_API kvs_error* kvs_codec_rotate(const kvs_codec* codec, const kvs_tensor* vectors,
                                    int32_t inverse, const kvs_tensor* rotated, void* stream);

#ifdef __cplusplus
}
#endif

/** @} */

#endif /* KVSIFT_CODEC_H_ */
