// Computes a flash-attention node with kvsift, from a plan.
#pragma once

#include "page_store.h"
#include "plan.h"
#include "rope.h"

namespace kvs_ggml {

struct AttendArgs {
  kvs_context* context;
  const ggml_tensor& node;
  const Mask& mask;
  const Plan& plan;
  PageStore& store;
  const Rope* rope;  // Null until a K-shift.
  int layer;
  double budget;
  kvs_precision precision;
  int threads;
};

// Returns false, and computes nothing, if a query sees a slot that is not usable.
bool Attend(const AttendArgs& args);

}  // namespace kvs_ggml
