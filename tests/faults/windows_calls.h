// What a test may set for windows_calls.cc.
#pragma once

namespace kvsift::test {

// Every drive then seems to be a share that cannot write a file which is marked for deletion.
extern bool on_network_drive;

}  // namespace kvsift::test
