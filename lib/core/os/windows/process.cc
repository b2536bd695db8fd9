#include "core/os/process.h"

#include <windows.h>

#include <cstdlib>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/os/os.h"
#include "core/os/windows/text.h"

namespace kvs::os {
namespace {

// As the C runtime splits a command line: backslashes are doubled only before a quote. The quotes
// also hide cmd.exe's operators and separators from it.
std::string QuoteWord(const std::string& word) {
  if (!word.empty() && word.find_first_of(" \t\r\n\v\"&|<>^(),;=") == std::string::npos)
    return word;
  std::string quoted = "\"";
  size_t backslashes = 0;
  for (const char letter : word) {
    if (letter == '"') quoted.append(backslashes + 1, '\\');
    backslashes = letter == '\\' ? backslashes + 1 : 0;
    quoted += letter;
  }
  return quoted.append(backslashes, '\\') + '"';
}

StatusOr<std::string> CommandLine(std::vector<std::string> words) {
  absl::c_replace(words[0], '/', '\\');
  const bool is_batch_file =
      absl::EndsWithIgnoreCase(words[0], ".bat") || absl::EndsWithIgnoreCase(words[0], ".cmd");
  for (std::string& word : words) {
    if (is_batch_file && word.find_first_of("\"%\r\n") != std::string::npos)
      return Invalid("a batch file cannot be given a quote, a %% or a line break, as in %s", word);
    word = QuoteWord(word);
  }
  const std::string line = absl::StrJoin(words, " ");
  if (!is_batch_file) return line;
  const std::string shell = Environment("ComSpec").value_or("cmd.exe");
  return absl::StrCat(QuoteWord(shell), " /d /v:off /s /c \"", line, "\"");
}

// The program shares the console, so it hears each event too, and this process ends when it does.
// Returning from a close, a logoff or a shutdown would end both at once.
BOOL WINAPI LeaveEventToProgram(DWORD event) {
  if (event != CTRL_C_EVENT && event != CTRL_BREAK_EVENT) Sleep(INFINITE);
  return TRUE;
}

// The job's one handle closes when this process ends, so killing this kills the program.
void TieToThisProcess(HANDLE program) {
  JOBOBJECT_EXTENDED_LIMIT_INFORMATION limits{};
  limits.BasicLimitInformation.LimitFlags =
      JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | JOB_OBJECT_LIMIT_SILENT_BREAKAWAY_OK;
  HANDLE job = CreateJobObjectW(nullptr, nullptr);
  SetInformationJobObject(job, JobObjectExtendedLimitInformation, &limits, sizeof(limits));
  AssignProcessToJobObject(job, program);
}

}  // namespace

void SetEnvironment(const std::string& name, const std::string& value) {
  const std::wstring wide = Wide(value);
  if (!SetEnvironmentVariableW(Wide(name).c_str(), value.empty() ? nullptr : wide.c_str()) &&
      !value.empty())
    throw std::bad_alloc();
}

std::string ModuleFileName(const std::string& name) { return LibraryFileName(name); }

// Windows looks for a module's libraries on PATH, and not beside it. A program that reads a name
// with getenv() loses the characters outside its code page, so such a module is put on PATH too.
std::string OfferModule(const std::string& path, const std::string& library_folder) {
  const bool is_ascii = absl::c_all_of(path, absl::ascii_isascii);
  const size_t name = path.find_last_of("/\\") + 1;
  SetEnvironment("PATH",
                 absl::StrCat(library_folder, ";", is_ascii ? "" : path.substr(0, name) + ";",
                              Environment("PATH").value_or("")));
  return is_ascii ? path : path.substr(name);
}

Status ReplaceProcess(std::vector<std::string> words) {
  KVS_ASSIGN(const std::string line, CommandLine(std::move(words)));
  std::wstring wide_line = Wide(line);
  STARTUPINFOW startup;
  GetStartupInfoW(&startup);
  startup.dwFlags |= STARTF_USESTDHANDLES;
  startup.hStdInput = GetStdHandle(STD_INPUT_HANDLE);
  startup.hStdOutput = GetStdHandle(STD_OUTPUT_HANDLE);
  startup.hStdError = GetStdHandle(STD_ERROR_HANDLE);
  PROCESS_INFORMATION program{};
  if (!CreateProcessW(nullptr, wide_line.data(), nullptr, nullptr, TRUE, CREATE_SUSPENDED, nullptr,
                      nullptr, &startup, &program))
    return FailedPrecondition("%s", ErrorText(GetLastError()));
  SetConsoleCtrlHandler(LeaveEventToProgram, TRUE);
  TieToThisProcess(program.hProcess);
  ResumeThread(program.hThread);
  WaitForSingleObject(program.hProcess, INFINITE);
  DWORD status = 1;
  GetExitCodeProcess(program.hProcess, &status);
  std::exit(static_cast<int>(status));
}

}  // namespace kvs::os
