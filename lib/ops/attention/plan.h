// A kernel chosen ahead of time, and the calls that it admits. The public header gives the
// contracts.
#pragma once

#include "backend/backend.h"

namespace kvs {

enum class Support : uint8_t { kNone, kGeneral, kTuned };

StatusOr<Support> SupportOf(const DispatchRules& rules, const DeviceInfo& device,
                            const Format& format, int64_t dim);

class Plan {
 public:
  static StatusOr<Plan> Make(const DispatchRules& rules, DeviceInfo device, const PlanShape& shape);

  const DeviceInfo& device() const { return device_; }
  const PlanShape& shape() const { return shape_; }
  const Dispatch& dispatch() const { return dispatch_; }

  // Checks a call against the plan, and gives it the plan's settings and limits.
  Status Admit(const DeviceInfo& device, AttentionArgs& args, CallerBatch& batch) const;
  StatusOr<Workspace> WorkspaceOf(const Tensor& workspace) const;

 private:
  Plan(DeviceInfo device, const PlanShape& shape, Dispatch dispatch);

  DeviceInfo device_;
  PlanShape shape_;
  Dispatch dispatch_;
  uint64_t tag_;
};

}  // namespace kvs
