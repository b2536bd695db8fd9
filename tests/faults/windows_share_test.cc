// Saves to a network drive. Wine has none, so the system's answers are replaced.
#include <gtest/gtest.h>
#include <windows.h>
// After windows.h, which it needs.
#include <sddl.h>

#include "core/os/paths.h"
#include "core/os/windows/access.h"
#include "faults/windows_calls.h"
#include "support/errors.h"
#include "support/store.h"

namespace kvsift::test {
namespace {

class NetworkDrive : public ContextTest {
 protected:
  NetworkDrive() { on_network_drive = true; }
  ~NetworkDrive() override { on_network_drive = false; }

  const Folder folder_;
  const std::string path_ = folder_ / "a";
};

TEST_F(NetworkDrive, ASaveSucceedsAndOneThatIsCancelledLeavesNothing) {
  const Model model(context(), {Layer(1, 8)});
  const Sequence sequence = model.Fed(CountingIds(100));
  ASSERT_TRUE(Succeeds(kvs_sequence_save(sequence.get(), path_.c_str(), nullptr, nullptr)));

  auto options = Sized<kvs_save_options>();
  options.progress = [](void*, int64_t done, int64_t total) -> int32_t { return done > total / 2; };
  EXPECT_TRUE(Fails(kvs_sequence_save(model.Fed({1}).get(), path_.c_str(), &options, nullptr),
                    KVS_CANCELLED, {}));
  EXPECT_TRUE(ReadWholeFile(path_) == Saved(sequence));
  EXPECT_EQ(folder_.Names(), std::vector<std::string>{"a"});
}

TEST_F(NetworkDrive, ANewFileIsOpenToWhoeverTheServerMakesItsOwner) {
  using kvs::os::PathOf;
  auto access = kvs::os::AccessFor(PathOf(path_).native(), PathOf(folder_ / "").native());
  char* text = nullptr;
  ASSERT_TRUE(ConvertSecurityDescriptorToStringSecurityDescriptorA(
      access.data(), SDDL_REVISION_1, DACL_SECURITY_INFORMATION, &text, nullptr));
  const std::string list = std::unique_ptr<char, decltype(&LocalFree)>(text, LocalFree).get();
  EXPECT_TRUE(list.ends_with("(A;;FA;;;OW)") || list.ends_with("(A;;FA;;;S-1-3-4)")) << list;
}

}  // namespace
}  // namespace kvsift::test
