// What the opaque handles hold.
#pragma once

#include <memory>

#include "backend/backend.h"
#include "cache/sequence.h"
#include "kvsift/kvsift.h"
#include "ops/codec_ops.h"

struct kvs_context {
  std::shared_ptr<kvs::Backend> backend;
};

struct kvs_codec : kvs::BoundCodec {};

struct kvs_cache {
  std::shared_ptr<kvs::Cache> cache;
};

struct kvs_sequence : kvs::Sequence {
  using Sequence::Sequence;
};
