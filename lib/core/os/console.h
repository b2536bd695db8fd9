// A program's arguments and standard streams.
#pragma once

namespace kvs::os {

// Returns body(count, words). On Windows, the words and the console are then UTF-8, and the
// standard streams pass bytes unchanged, as they do elsewhere.
int RunMain(int count, char** words, int (*body)(int, char**));

// Whether standard error is a terminal that takes escape sequences.
bool ErrorsGoToTerminal();

}  // namespace kvs::os
