// ggml's backend interface has no stable ABI: operation numbers and struct layouts change even
// within one API version. So a plug-in fits only the llama.cpp whose headers built it.
#pragma once

namespace kvs_ggml {

// Throws a Failure that says how to rebuild, unless the ggml in this process matches.
void CheckHost();

}  // namespace kvs_ggml
