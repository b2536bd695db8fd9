// kvsift.dll among other DLLs: its backends, the host's OpenMP, and being unloaded.
#include <gtest/gtest.h>
#include <windows.h>

#include <filesystem>

#include "core/os/paths.h"
#include "core/os/windows/modules.h"
#include "kvsift/kvsift.h"
#include "support/attention_case.h"
#include "support/errors.h"
#include "support/process.h"
#include "support/store.h"
#include "support/system.h"

// GCC's runtime, which this program imports.
extern "C" int omp_get_max_threads();
extern "C" void omp_set_num_threads(int threads);
extern "C" void GOMP_parallel(void (*body)(void*), void* data, unsigned threads, unsigned flags);

namespace kvsift::test {
namespace {

using kvs::os::Export;
using kvs::os::PathOf;

// The function of that name in another copy of kvsift.dll.
#define IN_COPY(copy, function) Export<decltype(function)>(copy, #function)

HMODULE Load(const std::string& path) {
  return LoadLibraryW(PathOf(path).make_preferred().c_str());
}

bool RunsOnThreads(const Context& context) {
  return MatchesReference(context.get(),
                          {.layer = Layer(1, 64), .members = {{4000, 1, 1}, {300, 70, 70}}});
}

TEST(Backends, LoadFromBesideTheDllOrFromTheNamedFolder) {
  const Folder folder;
  std::filesystem::copy_file(PathOf(KVSIFT_DLL), PathOf(folder / "kvsift.dll"));
  std::filesystem::copy_file(PathOf(KVSIFT_GUEST), PathOf(folder / "kvsift_cuda.dll"));
  WriteWholeFile(folder / "kvsift_hip.dll", "damaged");
  const auto refusal = [](HMODULE copy, const char* device) {
    auto options = Sized<kvs_context_options>();
    options.device = device;
    kvs_context* context = nullptr;
    kvs_error* error = IN_COPY(copy, kvs_context_create)(&options, &context);
    const std::string message = IN_COPY(copy, kvs_error_message)(error);
    IN_COPY(copy, kvs_error_destroy)(error);
    return message;
  };
  const HMODULE original = GetModuleHandleW(L"kvsift.dll");
  const HMODULE copy = Load(folder / "kvsift.dll");
  ASSERT_NE(copy, original);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "the guest has no GPU", refusal(copy, "cuda"));
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "kvsift_hip.dll: ", refusal(copy, "hip"));
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "did not load", refusal(original, "cuda"));
  const ScopedVariable named("KVSIFT_BACKEND_PATH", folder / "");
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "the guest has no GPU", refusal(original, "cuda"));
  FreeLibrary(copy);
}

HMODULE GuestWithWorkers() {
  const HMODULE guest = Load(KVSIFT_GUEST);
  Context context = MakeContext(2);
  const int64_t before = ThreadCount();
  if (!RunsOnThreads(context) || ThreadCount() <= before) std::abort();
  Export<void(kvs_context*, decltype(&kvs_context_destroy))>(guest, "Hold")(context.release(),
                                                                            kvs_context_destroy);
  return guest;
}

// These run in a child, since a mistake would hang or kill the process.
TEST(Unloading, APlugInEndsItsContextUnderTheLoadersLock) {
  EXPECT_EXIT(std::exit(FreeLibrary(GuestWithWorkers()) ? 7 : 1), testing::ExitedWithCode(7), "");
}

TEST(Unloading, APlugInEndsItsContextAfterTheProcessKilledTheWorkers) {
  EXPECT_EXIT(std::exit(GuestWithWorkers() != nullptr ? 7 : 1), testing::ExitedWithCode(7), "");
}

TEST(Unloading, TheDllStaysOnlyIfItHasStartedThreads) {
  const Folder folder;
  std::filesystem::copy_file(PathOf(KVSIFT_DLL), PathOf(folder / "copy.dll"));
  for (const int64_t threads : {1, 2}) {
    const HMODULE copy = Load(folder / "copy.dll");
    auto options = Sized<kvs_context_options>();
    options.threads = threads;
    kvs_context* context = nullptr;
    ASSERT_EQ(IN_COPY(copy, kvs_context_create)(&options, &context), nullptr);
    Tensor rows(Array({512, 2, 64}));
    Tensor output(Shape{512, 2, 64});
    auto keys = Sized<kvs_keys>();
    keys.keys = rows.get();
    ASSERT_EQ(IN_COPY(copy, kvs_attention)(context, rows.get(), nullptr, &keys, nullptr,
                                           output.get(), nullptr),
              nullptr);
    IN_COPY(copy, kvs_context_destroy)(context);
    FreeLibrary(copy);
    EXPECT_EQ(GetModuleHandleW(L"copy.dll") != nullptr, threads > 1);
  }
}

// The host's team is running already, so any new thread would be a built-in worker.
void ExpectNoNewThreads(kvs_thread_count_fn count) {
  const Context context = MakeContext(3);
  Must(kvs_context_use_openmp(context.get(), count));
  ASSERT_EQ(kvs_context_threads(context.get()), std::min(count(), 3));
  const int64_t before = ThreadCount();
  EXPECT_TRUE(RunsOnThreads(context));
  EXPECT_LE(ThreadCount(), before);
}

TEST(HostOpenMp, GccsIsFoundAmongTheImports) {
  omp_set_num_threads(3);
  GOMP_parallel([](void*) {}, nullptr, 3, 0);
  ExpectNoNewThreads([] { return omp_get_max_threads(); });
}

TEST(HostOpenMp, MicrosoftsRunsTheWork) {
  const HMODULE runtime = LoadLibraryW(L"vcomp140.dll");
  ASSERT_NE(runtime, nullptr);
  Export<void(int)>(runtime, "omp_set_num_threads")(3);
  Export<void(BOOL, int, void (*)(), ...)>(runtime, "_vcomp_fork")(TRUE, 0, [] {});
  ExpectNoNewThreads(Export<int()>(runtime, "omp_get_max_threads"));
}

TEST(HostOpenMp, LlvmsInterfaceRunsTheWork) {
  const HMODULE guest = Load(KVSIFT_GUEST);
  ExpectNoNewThreads(Export<int()>(guest, "omp_get_max_threads"));
  const int members = Export<int()>(guest, "MembersRun")();
  EXPECT_GT(members, 0);
  EXPECT_EQ(members % 3, 0);
}

TEST(Processors, TheDefaultFollowsTheProcessAndNotAPinnedThread) {
  DWORD_PTR allowed = 0;
  DWORD_PTR present = 0;
  ASSERT_TRUE(GetProcessAffinityMask(GetCurrentProcess(), &allowed, &present));
  const DWORD_PTR first = allowed & -allowed;
  SetThreadAffinityMask(GetCurrentThread(), first);
  EXPECT_GE(kvs_context_threads(MakeContext(0).get()), std::popcount(allowed));
  SetProcessAffinityMask(GetCurrentProcess(), first);
  EXPECT_EQ(kvs_context_threads(MakeContext(0).get()), 1);
  SetProcessAffinityMask(GetCurrentProcess(), allowed);
}

}  // namespace
}  // namespace kvsift::test
