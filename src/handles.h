// What the opaque handles hold.
#pragma once

#include <memory>

#include "backend/backend.h"
#include "cache/sequence.h"
#include "kvsift/kvsift.h"
#include "ops/codec_ops.h"
#include "ops/index_ops.h"
#include "ops/step/step.h"

struct kvs_context {
  std::shared_ptr<kvs::Backend> backend;
};

struct kvs_codec : kvs::BoundCodec {};

struct kvs_cache {
  std::shared_ptr<kvs::Cache> cache;
};

// Shared with the views of its indexes.
struct kvs_sequence {
  std::shared_ptr<kvs::Sequence> sequence;
};

struct kvs_step {
  std::unique_ptr<kvs::Step> step;
};

struct kvs_index {
  kvs::Index index;
  kvs::SequenceNames names{};  // Of the file that it came from.
};

struct kvs_query {
  kvs::Queries queries;
};

namespace kvs {

StatusOr<std::unique_ptr<kvs_codec>> CodecHandle(const std::shared_ptr<Backend>& backend,
                                                 Codec codec, EncodeRule rule);
std::unique_ptr<kvs_sequence> EmptySequence(const std::shared_ptr<Cache>& cache);

}  // namespace kvs
