// Reads memory, and multiplies and adds, as fast as the machine allows.
#include <pthread.h>
#include <stdint.h>

#if defined(__x86_64__)
#include <immintrin.h>
#else
#include <arm_neon.h>
#endif

enum { kMaxThreads = 1024, kLineWords = 8, kPrefetchLines = 16, kSums = 12 };
enum { kF32, kWords, kBytes };

// ADD_WORDS and ADD_BYTES add the products of two vectors in the fewest instructions that there
// are.
#if defined(__AVX512BW__)
#define VECTOR_BYTES 64
#define X86(operation) _mm512_##operation
typedef __m512i Ints;
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#define X86(operation) _mm256_##operation
typedef __m256i Ints;
#elif defined(__x86_64__)
#define VECTOR_BYTES 16
#define X86(operation) _mm_##operation
typedef __m128i Ints;
#else
#define VECTOR_BYTES 16
typedef int32x4_t Ints;
#endif
typedef float Floats __attribute__((vector_size(VECTOR_BYTES)));

#if defined(__AVX512VNNI__)
#define ADD_WORDS(sum, a, b) X86(dpwssd_epi32)(sum, a, b)
#define ADD_BYTES(sum, a, b) X86(dpbusd_epi32)(sum, a, b)
#elif defined(__x86_64__)
#define ADD_WORDS(sum, a, b) X86(add_epi32)(sum, X86(madd_epi16)(a, b))
#define ADD_BYTES(sum, a, b) X86(add_epi16)(sum, X86(maddubs_epi16)(a, b))
#else
#define ADD_WORDS(sum, a, b)                                                                 \
  vmlal_high_s16(vmlal_s16(sum, vget_low_s16((int16x8_t)(a)), vget_low_s16((int16x8_t)(b))), \
                 (int16x8_t)(a), (int16x8_t)(b))
#if defined(__ARM_FEATURE_DOTPROD)
#define ADD_BYTES(sum, a, b) vdotq_s32(sum, (int8x16_t)(a), (int8x16_t)(b))
#else
#define ADD_BYTES(sum, a, b)                                                                \
  (Ints) vmlal_high_s8(                                                                     \
      vmlal_s8((int16x8_t)(sum), vget_low_s8((int8x16_t)(a)), vget_low_s8((int8x16_t)(b))), \
      (int8x16_t)(a), (int8x16_t)(b))
#endif
#endif
#define ADD_FLOATS(sum, a, b) ((sum) + (a) * (b))

// The compiler must then take the value to be used, and to have changed.
#if defined(__x86_64__)
#define OPAQUE(value) __asm__ volatile("" : "+v"(value))
#else
#define OPAQUE(value) __asm__ volatile("" : "+w"(value))
#endif

#define REPEAT(Vector, ADD, rounds)                              \
  do {                                                           \
    Vector sums[kSums] = {{0}};                                  \
    Vector factor = {1, 2};                                      \
    for (int64_t round = rounds; round > 0; --round) {           \
      _Pragma("GCC unroll 12") for (int i = 0; i < kSums; ++i) { \
        OPAQUE(factor);                                          \
        Vector sum = ADD(sums[i], factor, factor);               \
        OPAQUE(sum);                                             \
        sums[i] = sum;                                           \
      }                                                          \
    }                                                            \
  } while (0)

// One thread's part.
typedef struct {
  const uint64_t* words;
  int64_t count;  // Of lines or of rounds.
  int64_t way;    // The streams, or the arithmetic.
  uint64_t result;
} Share;

// Walks several parts of the share in step: one stream alone leaves the memory system idle.
static void* read_share(void* argument) {
  Share* share = argument;
  const int64_t streams = share->way;
  const int64_t stream_lines = share->count / streams;
  uint64_t sums[kLineWords] = {0};
  for (int64_t line = 0; line < stream_lines; ++line) {
    const int64_t ahead = line + kPrefetchLines < stream_lines ? kPrefetchLines : 0;
    for (int64_t stream = 0; stream < streams; ++stream) {
      const uint64_t* words = share->words + (stream * stream_lines + line) * kLineWords;
      __builtin_prefetch(words + ahead * kLineWords);
      for (int word = 0; word < kLineWords; ++word) sums[word] += words[word];
    }
  }
  for (int word = 0; word < kLineWords; ++word) share->result += sums[word];
  return NULL;
}

static void* multiply_share(void* argument) {
  Share* share = argument;
  if (share->way == kF32) REPEAT(Floats, ADD_FLOATS, share->count);
  if (share->way == kWords) REPEAT(Ints, ADD_WORDS, share->count);
  if (share->way == kBytes) REPEAT(Ints, ADD_BYTES, share->count);
  share->result = share->count * kSums * (VECTOR_BYTES / 4 << share->way);
  return NULL;
}

// Returns the sum of the threads' results, or 0 if one did not start.
static uint64_t run_shares(void* (*run)(void*), Share first, int64_t threads) {
  if (threads < 1 || threads > kMaxThreads) return 0;
  Share shares[kMaxThreads];
  pthread_t workers[kMaxThreads];
  for (int64_t i = 0; i < threads; ++i) {
    shares[i] = first;
    if (first.words != NULL) shares[i].words += i * first.count * kLineWords;
  }
  int64_t started = 1;
  while (started < threads && pthread_create(&workers[started], NULL, run, &shares[started]) == 0) {
    ++started;
  }
  run(&shares[0]);
  uint64_t sum = shares[0].result;
  for (int64_t i = 1; i < started; ++i) {
    pthread_join(workers[i], NULL);
    sum += shares[i].result;
  }
  return started == threads ? sum : 0;
}

// Returns the sum of the words read, which is all of them if `threads * streams` divides the count
// of 64-byte lines.
uint64_t read_memory(const uint64_t* words, int64_t word_count, int64_t threads, int64_t streams) {
  return run_shares(read_share, (Share){words, word_count / kLineWords / threads, streams, 0},
                    threads);
}

// Returns how many products were added.
uint64_t multiply_add(int64_t arithmetic, int64_t rounds, int64_t threads) {
  return run_shares(multiply_share, (Share){NULL, rounds, arithmetic, 0}, threads);
}
