#include "cpu/attention/select_kernel.h"

namespace kvs::cpu {

const SpecialisedKernel* SelectKernel(const PlanShape& shape) {
  return shape.naive ? &kNaiveKernel : nullptr;
}

std::string KernelName(const std::string& instruction_set, const PlanShape& shape) {
  if (const SpecialisedKernel* kernel = SelectKernel(shape)) {
    return Formatted("%s %s %s %s", instruction_set, kernel->name, shape.keys.name(),
                     shape.values.name());
  }
  const char* phase = shape.max_queries == 0 ? "" : shape.max_queries == 1 ? "decode " : "prefill ";
  return Formatted("%s %s%s %s", instruction_set, phase, KernelName(shape.keys),
                   KernelName(shape.values));
}

std::string KernelName(const Format& format) {
  constexpr const char* kArithmetic[] = {"f32", "int8", "int16"};
  return format.name() + ":" + kArithmetic[static_cast<int>(ArithmeticOf(format.encoding))];
}

}  // namespace kvs::cpu
