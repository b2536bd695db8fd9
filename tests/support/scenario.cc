#include "support/scenario.h"

#include <sstream>

namespace kvsift::test {

std::string Describe(const Scenario& scenario) {
  constexpr const char* kSources[] = {"dense", "packed", "paged", "mixed", "cache"};
  const auto& [storage, prompts, scoring, heads, form, distribution] = scenario;
  std::ostringstream text;
  text << kSources[static_cast<int>(storage.source)] << " " << storage.format << " "
       << heads.kv_heads << "x" << heads.group << "x" << heads.key_dim << "/" << heads.value_dim;
  const auto note = [&](const char* name, auto value) {
    if (value != decltype(value){}) text << ", " << name << " " << static_cast<int64_t>(value);
  };
  note("values", heads.values);
  note("slots", storage.source == Source::kPaged ? storage.slots : 0);
  note("layout", storage.layout);
  note("scales", storage.scales);
  note("fresh", storage.fresh);
  note("layer window", storage.window);
  note("slot masks", storage.marks.slot_masks);
  note("run", storage.marks.run);
  note("interleaved", storage.marks.interleaved);
  note("flags", scoring.flags);
  note("window", scoring.window);
  note("chunk", scoring.chunk);
  note("padded", scoring.padded);
  if (!scoring.mask.empty()) {
    text << (scoring.mask_type == Type::kBool ? ", bool mask " : ", added mask ") << scoring.mask;
  }
  note("alibi", scoring.alibi);
  note("sinks", scoring.sinks);
  note("softcap", scoring.softcap);
  note("splits", scoring.splits);
  note("precision", scoring.precision);
  note("batch axis", form.batch_axis);
  note("query layout", form.layout);
  note("distribution", distribution);
  return text.str();
}

}  // namespace kvsift::test
