#include "core/os/console.h"

#include <fcntl.h>
#include <io.h>
#include <windows.h>
// After windows.h, which it needs.
#include <shellapi.h>

#include <cstdio>
#include <span>
#include <string>
#include <vector>

#include "core/os/windows/text.h"

namespace kvs::os {
namespace {

// 0 if standard error is no console.
DWORD ErrorConsoleMode() {
  DWORD mode = 0;
  return GetConsoleMode(GetStdHandle(STD_ERROR_HANDLE), &mode) ? mode : 0;
}

// Sets the console to UTF-8 and escape sequences while it lives. The console outlives this program.
class ConsoleSettings {
 public:
  ConsoleSettings() {
    SetConsoleOutputCP(CP_UTF8);
    SetConsoleMode(GetStdHandle(STD_ERROR_HANDLE), mode_ | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
  }
  ConsoleSettings(const ConsoleSettings&) = delete;
  ConsoleSettings& operator=(const ConsoleSettings&) = delete;

  ~ConsoleSettings() {
    std::fflush(nullptr);
    SetConsoleMode(GetStdHandle(STD_ERROR_HANDLE), mode_);
    SetConsoleOutputCP(code_page_);
  }

 private:
  UINT code_page_ = GetConsoleOutputCP();
  DWORD mode_ = ErrorConsoleMode();
};

}  // namespace

int RunMain(int count, char** words, int (*body)(int, char**)) {
  // main() has its words in the legacy code page, which lacks most scripts.
  wchar_t** wide = CommandLineToArgvW(GetCommandLineW(), &count);
  if (wide == nullptr) return EXIT_FAILURE;
  std::vector<std::string> texts;
  for (const wchar_t* word : std::span(wide, count)) texts.push_back(Narrow(word));
  LocalFree(wide);
  std::vector<char*> pointers(count + 1);
  words = pointers.data();
  for (int index = 0; index < count; ++index) words[index] = texts[index].data();

  for (FILE* stream : {stdout, stderr}) _setmode(_fileno(stream), _O_BINARY);
  static const ConsoleSettings settings;  // Static, so that exit() undoes them too.
  return body(count, words);
}

bool ErrorsGoToTerminal() { return (ErrorConsoleMode() & ENABLE_VIRTUAL_TERMINAL_PROCESSING) != 0; }

}  // namespace kvs::os
