#include "core/os/console.h"

#include <unistd.h>

namespace kvs::os {

int RunMain(int count, char** words, int (*body)(int, char**)) { return body(count, words); }

bool ErrorsGoToTerminal() { return isatty(STDERR_FILENO) != 0; }

}  // namespace kvs::os
