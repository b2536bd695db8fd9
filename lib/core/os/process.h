// Starting another program. Only the command does, while it has one thread.
#pragma once

#include <string>
#include <vector>

#include "core/status.h"

namespace kvs::os {

// An empty value removes the variable.
void SetEnvironment(const std::string& name, const std::string& value);

// The file of a module, which is loaded but never linked to: "m" is libm.so, on macOS too, or
// m.dll.
std::string ModuleFileName(const std::string& name);

// Lets the next program load the module at the absolute `path`, which needs libraries that lie in
// `library_folder`. Returns the name to give it for that.
std::string OfferModule(const std::string& path, const std::string& library_folder);

// Runs words[0], which is looked for as a shell would, in place of this program: it gets the
// standard streams and the interrupts, and gives the exit status. Returns only if it cannot start.
Status ReplaceProcess(std::vector<std::string> words);

}  // namespace kvs::os
