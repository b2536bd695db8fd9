// Stands in for a tool. It writes its arguments, "--", and its variables, each in UTF-8 and ended
// by a zero byte. With WAIT set, it waits for Ctrl-C instead. It exits with STATUS.
#include <fcntl.h>
#include <io.h>
#include <stdio.h>
#include <stdlib.h>
#include <windows.h>

static HANDLE interrupted;

static BOOL WINAPI note_interrupt(DWORD event) {
  return event == CTRL_C_EVENT && SetEvent(interrupted);
}

static void write_text(const wchar_t* wide) {
  static char text[1 << 17];
  fwrite(text, 1, WideCharToMultiByte(CP_UTF8, 0, wide, -1, text, sizeof(text), NULL, NULL),
         stdout);
}

int wmain(int count, wchar_t** words, wchar_t** variables) {
  _setmode(_fileno(stdout), _O_BINARY);
  if (getenv("WAIT") != NULL) {
    interrupted = CreateEventW(NULL, TRUE, FALSE, NULL);
    SetConsoleCtrlHandler(note_interrupt, TRUE);
    puts("waiting");
    fflush(stdout);
    if (WaitForSingleObject(interrupted, 60000) == WAIT_OBJECT_0) Sleep(300);  // It cleans up.
    puts("finished");
  } else {
    for (int index = 1; index < count; ++index) write_text(words[index]);
    write_text(L"--");
    for (; *variables != NULL; ++variables) write_text(*variables);
  }
  return getenv("STATUS") != NULL ? atoi(getenv("STATUS")) : 0;
}
