#include "support/context.h"

#include "support/errors.h"

namespace kvsift::test {

void CheckAndDestroy(kvs_context* context) {
  if (GpuUnderTest() != nullptr) {
    EXPECT_TRUE(Succeeds(kvs_context_check(context, nullptr)));
  }
  kvs_context_destroy(context);
}

Context MakeContext(const kvs_context_options& given) {
  kvs_context_options options = given;
  if (options.device == nullptr) options.device = GpuUnderTest();
  kvs_context* context = nullptr;
  Must(kvs_context_create(&options, &context));
  return Context(context);
}

Context MakeContext(int64_t threads, const char* instruction_set) {
  auto options = Sized<kvs_context_options>();
  options.threads = threads;
  options.instruction_set = instruction_set;
  return MakeContext(options);
}

std::vector<std::string> InstructionSets() {
  if (GpuUnderTest() != nullptr) return {"gpu"};
  std::vector<std::string> names;
  while (const char* name = kvs_instruction_set(std::ssize(names))) names.emplace_back(name);
  return names;
}

}  // namespace kvsift::test
