// A sequence's salt and contents as metadata, which must be text though they may be any bytes.
#pragma once

#include <string>
#include <vector>

#include "cache/prompt.h"

namespace kvs {

// In hexadecimal.
std::string SaltText(const std::string& salt);
Status ParseSalt(const std::string& text, std::string& salt);

// "first:count:hash" for each, with commas between. The hash is in hexadecimal.
std::string ContentsText(std::span<const Content> contents);
Status ParseContents(const std::string& text, std::vector<Content>& contents);

}  // namespace kvs
