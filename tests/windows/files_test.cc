// Windows's paths, sharing modes and access lists, in the library and in the command.
#include <gtest/gtest.h>
#include <windows.h>
// After windows.h, which it needs.
#include <sddl.h>

#include <filesystem>
#include <thread>

#include "core/os/paths.h"
#include "support/errors.h"
#include "support/store.h"
#include "support/system.h"

namespace kvsift::test {
namespace {

using kvs::os::PathOf;
using kvs::os::TextOf;
using Handle = std::unique_ptr<void, decltype(&CloseHandle)>;
using Names = std::vector<std::string>;

constexpr DWORD kShareEverything = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;

// A sharing mode binds this process just as it does another.
Handle Hold(const std::string& path, DWORD access, DWORD sharing) {
  const HANDLE file =
      CreateFileW(PathOf(path).c_str(), access, sharing, nullptr, OPEN_EXISTING, 0, nullptr);
  if (file == INVALID_HANDLE_VALUE) throw std::runtime_error("cannot open " + path);
  return {file, CloseHandle};
}

// The access list, in the system's notation.
std::string AccessOf(const std::string& path) {
  alignas(DWORD) uint8_t security[1024];
  DWORD size = 0;
  char* text = nullptr;
  if (!GetFileSecurityW(PathOf(path).c_str(), DACL_SECURITY_INFORMATION, security, 1024, &size) ||
      !ConvertSecurityDescriptorToStringSecurityDescriptorA(
          security, SDDL_REVISION_1, DACL_SECURITY_INFORMATION, &text, nullptr)) {
    throw std::runtime_error("cannot read the access list of " + path);
  }
  return std::unique_ptr<char, decltype(&LocalFree)>(text, LocalFree).get();
}

class WindowsFiles : public ContextTest {
 protected:
  kvs_error* TrySave(const std::string& path, const kvs_save_options* options = nullptr) const {
    return kvs_sequence_save(sequence_.get(), path.c_str(), options, nullptr);
  }

  static kvs_error* TryOpen(const std::string& path) {
    return MakeAndDestroy(kvs_file_destroy, kvs_file_open, path.c_str());
  }

  const Model model_{context(), {Layer(1, 8)}};
  const Sequence sequence_ = model_.Fed(CountingIds(100));
  const std::string bytes_ = Saved(sequence_);
  const Folder folder_;
  const std::string path_ = folder_ / "a";
};

TEST_F(WindowsFiles, NamesInAnyScriptAreTheNamesThatWindowsShows) {
  Must(TrySave(folder_ / "my сеанс 会話 🙂.kv"));
  const std::filesystem::path shown = PathOf(folder_ / "") / L"my сеанс 会話 \U0001F642.kv";
  EXPECT_EQ(std::filesystem::file_size(shown), bytes_.size());
  EXPECT_EQ(InfoOf(OpenPath(TextOf(shown))).tokens, 100);
}

TEST_F(WindowsFiles, EveryFormOfAPathReachesOneFile) {
  const std::string native = TextOf(PathOf(path_).make_preferred());
  const std::filesystem::path before = std::filesystem::current_path();
  std::filesystem::current_path(PathOf(folder_ / ""));
  for (const std::string& form : Names{path_, native, R"(\\?\)" + native, native.substr(2), "a",
                                       "A", R"(.\x\..\a)", native.substr(0, 2) + "a"}) {
    WriteWholeFile(path_, "old");
    EXPECT_TRUE(Succeeds(TrySave(form))) << form;
    EXPECT_TRUE(ReadWholeFile(path_) == bytes_) << form;
    EXPECT_TRUE(Succeeds(TryOpen(form))) << form;
    EXPECT_EQ(folder_.Names().size(), 1U) << form;
  }
  std::filesystem::current_path(before);
}

TEST_F(WindowsFiles, APathMayPass260Characters) {
  const auto raw = [](const std::string& path) {
    return LR"(\\?\)" + PathOf(path).make_preferred().native();
  };
  const std::string name(200, 'n');
  const std::string deep = folder_ / name;
  ASSERT_TRUE(CreateDirectoryW(raw(deep).c_str(), nullptr));
  for (int round = 0; round < 2; ++round) Must(TrySave(deep + "/" + name));
  EXPECT_EQ(InfoOf(OpenPath(deep + "/" + name)).tokens, 100);
  EXPECT_TRUE(DeleteFileW(raw(deep + "/" + name).c_str()));
  EXPECT_TRUE(RemoveDirectoryW(raw(deep).c_str()));
}

TEST_F(WindowsFiles, NamesThatWindowsCannotStoreAreRefused) {
  for (const char* name : {"12:30.kv", "what?", "a*"})
    EXPECT_TRUE(Invalid(TrySave(folder_ / name), {"forbids"})) << name;
  EXPECT_TRUE(Invalid(TrySave(folder_ / "caf\xE9"), {"UTF-8"}));
  EXPECT_TRUE(Invalid(TryOpen(folder_ / "caf\xE9"), {"UTF-8"}));
  EXPECT_TRUE(Invalid(TrySave("NUL"), {"device"}));
  EXPECT_EQ(folder_.Names(), Names{});
}

TEST_F(WindowsFiles, AFileThatAnotherHoldsIsNamedAndStaysWhole) {
  WriteWholeFile(path_, "old");
  for (const DWORD sharing : {0, FILE_SHARE_READ | FILE_SHARE_WRITE}) {
    const Handle held = Hold(path_, GENERIC_READ, sharing);
    EXPECT_TRUE(Fails(TrySave(path_), KVS_UNAVAILABLE, {"replace", "another process"}));
    if (sharing == 0) EXPECT_TRUE(Fails(TryOpen(path_), KVS_UNAVAILABLE, {"another process"}));
    EXPECT_EQ(folder_.Names(), Names{"a"});
  }
  EXPECT_EQ(ReadWholeFile(path_), "old");
  EXPECT_TRUE(Succeeds(TrySave(path_)));
}

TEST_F(WindowsFiles, AFileThatAnotherSharesIsRead) {
  Must(TrySave(path_));
  const Handle held = Hold(path_, GENERIC_WRITE | DELETE, kShareEverything);
  EXPECT_TRUE(Succeeds(kvs_file_verify(OpenPath(path_).get(), nullptr, nullptr)));
}

TEST_F(WindowsFiles, ASaveOutwaitsAScanner) {
  WriteWholeFile(path_, "old");
  const std::jthread scanner([held = Hold(path_, GENERIC_READ, 0)]() mutable {
    Sleep(20);
    held.reset();
  });
  EXPECT_TRUE(Succeeds(TrySave(path_)));
}

// NTFS replaces it. Other file systems, and Wine 8, cannot.
TEST_F(WindowsFiles, AnOpenFileKeepsItsContentsThroughASave) {
  WriteWholeFile(path_, Saved(model_.Fed({1})));
  const File old = OpenPath(path_);
  kvs_error* error = TrySave(path_);
  EXPECT_EQ(InfoOf(OpenPath(path_)).tokens, error == nullptr ? 100 : 1);
  EXPECT_TRUE(error == nullptr || Fails(error, KVS_UNAVAILABLE, {"open in another process"}));
  EXPECT_TRUE(Succeeds(kvs_file_verify(old.get(), nullptr, nullptr)));
  EXPECT_EQ(folder_.Names(), Names{"a"});
}

TEST_F(WindowsFiles, NewOnesArePrivateAndOthersKeepTheirAccess) {
  Must(TrySave(path_));
  const std::string at_first = AccessOf(path_);
  for (const char* crowd : {";WD)", ";BU)", ";AU)"})
    EXPECT_PRED_FORMAT2(testing::IsNotSubstring, crowd, at_first);

  const std::string all_may_read = at_first + "(A;;FR;;;WD)";
  PSECURITY_DESCRIPTOR security = nullptr;
  ASSERT_TRUE(ConvertStringSecurityDescriptorToSecurityDescriptorA(
      all_may_read.c_str(), SDDL_REVISION_1, &security, nullptr));
  ASSERT_TRUE(SetFileSecurityW(PathOf(path_).c_str(), DACL_SECURITY_INFORMATION, security));
  LocalFree(security);
  const std::string granted = AccessOf(path_);
  ASSERT_PRED_FORMAT2(testing::IsSubstring, ";WD)", granted);
  Must(TrySave(path_));
  EXPECT_EQ(AccessOf(path_), granted);
}

// The child runs this test again from its start, in the parent's folder.
TEST_F(WindowsFiles, AKillDuringASaveLeavesTheOldFileAndNoOther) {
  WriteWholeFile(path_, "old");
  if (_wgetenv(L"KVSIFT_TEST_PATH") == nullptr) SetVariable("KVSIFT_TEST_PATH", path_);
  const std::string path = TextOf(_wgetenv(L"KVSIFT_TEST_PATH"));
  auto options = Sized<kvs_save_options>();
  options.progress = [](void*, int64_t done, int64_t total) -> int32_t {
    return done > total / 2 && TerminateProcess(GetCurrentProcess(), 9);
  };
  EXPECT_EXIT(TrySave(path, &options), testing::ExitedWithCode(9), "");
  SetVariable("KVSIFT_TEST_PATH", "");
  EXPECT_EQ(ReadWholeFile(path_), "old");
  EXPECT_EQ(folder_.Names(), Names{"a"});
}

class Command : public WindowsFiles {
 protected:
  // What it writes to both of its streams.
  std::string Output(const std::string& arguments, DWORD expected_status = 0) const {
    const std::string log = folder_ / "log";
    WriteWholeFile(log, "");
    const Handle stream = Hold(log, GENERIC_WRITE, kShareEverything);
    SetHandleInformation(stream.get(), HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT);
    STARTUPINFOW start{};
    start.cb = sizeof(start);
    start.dwFlags = STARTF_USESTDHANDLES;
    start.hStdOutput = start.hStdError = stream.get();
    std::wstring line = PathOf("kvsift " + arguments);
    PROCESS_INFORMATION child{};
    if (!CreateProcessW(PathOf(KVSIFT_COMMAND).c_str(), line.data(), nullptr, nullptr, TRUE, 0,
                        nullptr, nullptr, &start, &child)) {
      throw std::runtime_error("cannot run the command");
    }
    const Handle process(child.hProcess, CloseHandle);
    CloseHandle(child.hThread);
    WaitForSingleObject(process.get(), INFINITE);
    DWORD status = 0;
    GetExitCodeProcess(process.get(), &status);
    EXPECT_EQ(status, expected_status) << arguments;
    return ReadWholeFile(log);
  }
};

TEST_F(Command, TakesAndPrintsUtf8WithBareLineFeeds) {
  const std::string path = folder_ / "my 会話.kv";
  Must(TrySave(path));
  const std::string report = Output("inspect --json \"" + path + "\"");
  EXPECT_PRED_FORMAT2(testing::IsSubstring, R"(my \u4f1a\u8a71.kv)", report);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "\"tokens\": 100,\n", report);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "ok", Output("verify \"" + path + "\""));
}

TEST_F(Command, SaysWhatIsWrong) {
  WriteWholeFile(path_, bytes_.substr(0, bytes_.size() - 1));
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "cut short", Output("verify \"" + path_ + "\"", 1));
  EXPECT_EQ(Output("info --stepz", 2),
            "kvsift: \"--stepz\" is not an option\nTry 'kvsift --help'.\n");
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "\"--steps\" needs a value", Output("eval --steps", 2));
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "\"-x\" is not", Output("info -qx", 2));
  EXPECT_PRED_FORMAT2(testing::IsSubstring, kvs_instruction_set(0), Output("info"));
}

}  // namespace
}  // namespace kvsift::test
