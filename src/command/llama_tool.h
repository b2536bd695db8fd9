// What one of llama.cpp's tools needs in order to keep its cache in kvsift.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace kvs::command {

struct ToolPlan {
  std::vector<std::string> words;                // The command line, with the flags that it lacked.
  std::map<std::string, std::string> variables;  // To add to the environment.
  std::string notice;                            // How the user's settings leave kvsift idle.
  bool loads_plugin = true;
};

// `words` are the tool and its arguments. No setting in them or in the environment is overridden.
ToolPlan PlanTool(const std::vector<std::string>& words, bool has_profile);

}  // namespace kvs::command
