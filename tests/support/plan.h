// Owning plans, and runs of a scenario's call through one.
#ifndef KVSIFT_TESTS_SUPPORT_PLAN_H_
#define KVSIFT_TESTS_SUPPORT_PLAN_H_

#include <memory>

#include "kvsift/plan.h"
#include "support/placed_call.h"

namespace kvsift::test {

kvs_device_info DeviceOf(kvs_context* context);
// The least limits that admit the scenario, whose text the result borrows.
kvs_plan_shape TightShape(const Scenario& scenario);

class Plan {
 public:
  Plan(const kvs_device_info& device, const kvs_plan_shape& shape);

  const kvs_plan* get() const { return handle_.get(); }
  kvs_plan_info Info() const;

 private:
  std::unique_ptr<kvs_plan, Destroyer<kvs_plan_destroy>> handle_;
};

// Its workspace has exactly the size that the plan asks for, is misaligned, and has guard bytes.
class PlannedCall {
 public:
  PlannedCall(PlacedCall& call, const kvs_device_info& device, const kvs_plan_shape& shape);
  explicit PlannedCall(PlacedCall& call);

  kvs_error* Run(void* stream = nullptr) const;
  kvs_error* Begin() const;
  kvs_error* RunPart(int64_t part) const;

  Plan plan;
  Tensor workspace;

 private:
  PlacedCall& call_;
};

}  // namespace kvsift::test

#endif  // KVSIFT_TESTS_SUPPORT_PLAN_H_
