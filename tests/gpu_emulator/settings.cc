#include "gpu_emulator/settings.h"

#include <charconv>
#include <cstdlib>
#include <string_view>

#include "gpu_emulator/pages.h"

namespace kvs::emulator {
namespace {

// The first of each layout is its default.
constexpr Architecture kArchitectures[] = {
    {"sm_90", Layout::kMma, 32, 232'448, false},  {"sm_80", Layout::kMma, 32, 166'912, false},
    {"sm_89", Layout::kMma, 32, 101'376, false},  {"sm_100", Layout::kMma, 32, 232'448, false},
    {"sm_120", Layout::kMma, 32, 101'376, false}, {"gfx942", Layout::kMfma, 64, 65'536, false},
    {"gfx90a", Layout::kMfma, 64, 65'536, true},  {"gfx1100", Layout::kWmma, 32, 65'536, false},
};

std::string_view Variable(const std::string& name) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe)
  const char* value = std::getenv(("KVSIFT_EMULATOR_" + name).c_str());
  return value == nullptr ? "" : value;
}

// An empty text leaves the number as it is.
template <class T>
bool ParseNumber(std::string_view text, T least, T* number) {
  if (text.empty()) return true;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), *number);
  return error == std::errc() && end == text.end() && *number >= least;
}

std::string_view TakeField(std::string_view* text) {
  const std::string_view field = text->substr(0, text->find(':'));
  text->remove_prefix(std::min(field.size() + 1, text->size()));
  return field;
}

bool ParseSabotage(std::string_view text, Sabotage* sabotage) {
  if (text.empty()) return true;
  const std::string_view kind = TakeField(&text);
  if (kind == "barrier") sabotage->kind = Sabotage::kBarrier;
  if (kind == "wait") sabotage->kind = Sabotage::kWait;
  if (kind == "fragment") sabotage->kind = Sabotage::kFragment;
  sabotage->kernel = TakeField(&text);
  return sabotage->kind != Sabotage::kNone && ParseNumber(text, 0, &sabotage->site);
}

const Architecture* FindArchitecture(Layout layout, std::string_view name) {
  for (const Architecture& known : kArchitectures) {
    if (known.layout == layout && (name.empty() || name == known.name)) return &known;
  }
  return nullptr;
}

}  // namespace

std::string ReadSettings(Layout layout, Settings* settings) {
  std::string wrong;
  const auto check = [&](const std::string& name, auto parse) {
    const std::string_view text = Variable(name);
    if (!parse(text)) wrong = "KVSIFT_EMULATOR_" + name + " cannot be " + std::string(text);
  };
  const auto number = [&]<class T>(const char* name, int least, T* to) {
    check(name, [&](std::string_view text) { return ParseNumber<T>(text, least, to); });
  };
  check("ARCHITECTURE", [&](std::string_view text) {
    settings->architecture = FindArchitecture(layout, text);
    return settings->architecture != nullptr;
  });
  if (layout != Layout::kMma) settings->granule_bytes = settings->pools = 0;
  number("POOLS", 0, &settings->pools);
  number("PINNED", 0, &settings->pinned);
  number("DEVICES", 0, &settings->devices);
  number("PROCESSORS", 1, &settings->processors);
  number("SEED", 0, &settings->seed);
  number("MEMORY", 0, &settings->memory_bytes);
  check("GRANULE", [&](std::string_view text) {
    return ParseNumber<int64_t>(text, 0, &settings->granule_bytes) &&
           settings->granule_bytes % PageBytes() == 0;
  });
  check("SABOTAGE",
        [&](std::string_view text) { return ParseSabotage(text, &settings->sabotage); });
  settings->launch_log = Variable("LAUNCH_LOG");
  settings->copy_log = Variable("COPY_LOG");
  settings->mapping_log = Variable("MAPPING_LOG");
  return wrong;
}

}  // namespace kvs::emulator
