// Reads a buffer once, as fast as the machine allows.
#include <pthread.h>
#include <stdint.h>

enum { kMaxThreads = 1024, kLineWords = 8, kPrefetchLines = 16 };

typedef struct {
  const uint64_t* words;
  int64_t lines;
  int64_t streams;
  uint64_t sum;
} Share;

// Walks several parts of the share in step: one stream alone leaves the memory system idle.
static void* read_share(void* argument) {
  Share* share = argument;
  const int64_t stream_lines = share->lines / share->streams;
  uint64_t sums[kLineWords] = {0};
  for (int64_t line = 0; line < stream_lines; ++line) {
    const int64_t ahead = line + kPrefetchLines < stream_lines ? kPrefetchLines : 0;
    for (int64_t stream = 0; stream < share->streams; ++stream) {
      const uint64_t* words = share->words + (stream * stream_lines + line) * kLineWords;
      __builtin_prefetch(words + ahead * kLineWords);
      for (int word = 0; word < kLineWords; ++word) sums[word] += words[word];
    }
  }
  for (int word = 0; word < kLineWords; ++word) share->sum += sums[word];
  return NULL;
}

// Returns the sum of the words read, which is all of them if `threads * streams` divides the
// count of 64-byte lines and every thread starts.
uint64_t read_memory(const uint64_t* words, int64_t word_count, int64_t threads, int64_t streams) {
  if (threads < 1 || threads > kMaxThreads) return 0;
  Share shares[kMaxThreads];
  pthread_t workers[kMaxThreads];
  const int64_t lines = word_count / kLineWords / threads;
  for (int64_t i = 0; i < threads; ++i) {
    shares[i] = (Share){words + i * lines * kLineWords, lines, streams, 0};
  }
  int64_t started = 1;
  while (started < threads &&
         pthread_create(&workers[started], NULL, read_share, &shares[started]) == 0) {
    ++started;
  }
  read_share(&shares[0]);
  uint64_t sum = shares[0].sum;
  for (int64_t i = 1; i < started; ++i) {
    pthread_join(workers[i], NULL);
    sum += shares[i].sum;
  }
  return sum;
}
