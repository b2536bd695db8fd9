// The emulator has teeth: with a deliberate mistake in a real kernel, a case that passed fails.
#include <dlfcn.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <string>

#include "support/emulator.h"
#include "support/errors.h"
#include "support/plan.h"

namespace kvsift::test {
namespace {

class Sabotage : public EmulatorTest {
 protected:
  static Scenario CaseFor(const std::string& kernel) {
    return {{Source::kPaged, "f16", 16},
            {{kernel.ends_with("decode") ? 1 : 70, 650}},
            {.flags = kernel == "hopper" ? uint64_t{KVS_ATTEND_HOPPER} : 0, .splits = 1},
            // A race shows only in some orders of the warps, and each block has one order.
            {kernel == "warp_decode" ? 4 : 1, 1, kernel == "decode" ? 56 : 64},
            {.input_type = Type::kF16}};
  }

  // The self-check has passed by now, so only the case itself can notice. Barriers and waits are
  // removed one at a time, and at least that many of them must each fail it; the rest may serve
  // other formats.
  void ExpectCaught(const std::string& kernel, int barriers, int waits) {
    PlacedCall call(context(), CaseFor(kernel));
    const std::vector<Attended> expected = call.problem.Expected();
    const auto passes = [&](const std::string& sabotage) {
      call.ClearResults();
      const EmulatorVariable variable("SABOTAGE", sabotage);
      MakeContext();
      const bool ran = Succeeds(call.Attend()) && Succeeds(Status());
      const EmulatorVariable none("SABOTAGE", "");
      MakeContext();
      return ran && call.Gave(expected);
    };
    ASSERT_TRUE(passes(""));
    ASSERT_EQ(DeviceOf(context()).failed_kernels, 0U);
    EXPECT_FALSE(passes("fragment:" + kernel));
    if (dlsym(RTLD_DEFAULT, "__asan_init") != nullptr)
      GTEST_SKIP() << "a sanitizer would end the process when a kernel computes with poison";
    const auto needed = [&](const std::string& kind, int enough) {
      int count = 0;
      for (int site = 0; site < 12 && count < enough; ++site)
        count += passes(kind + kernel + ":" + std::to_string(site)) ? 0 : 1;
      return count;
    };
    EXPECT_EQ(needed("barrier:", barriers), barriers);
    EXPECT_EQ(needed("wait:", waits), waits);
  }
};

TEST_F(Sabotage, OfPrefillIsCaught) { ExpectCaught("prefill", 3, 1); }

TEST_F(Sabotage, OfDecodeIsCaught) { ExpectCaught("decode", 3, 1); }

TEST_F(Sabotage, OfWarpDecodeIsCaught) {
  if (DeviceOf(context()).type != KVS_DEVICE_CUDA) GTEST_SKIP() << "it is not NVIDIA's";
  ExpectCaught("warp_decode", 3, 1);
}

TEST_F(Sabotage, OfHopperIsCaught) {
  if (DeviceOf(context()).architecture != std::string("sm_90")) GTEST_SKIP() << "it is no Hopper";
  ExpectCaught("hopper", 3, 8);
}

// A device is checked once in a process, so this takes one that no other test opens.
TEST_F(Sabotage, MakesTheSelfCheckSwitchAFamilyOff) {
  const EmulatorVariable devices("DEVICES", "9");
  const EmulatorVariable sabotage("SABOTAGE", "fragment:prefill");
  const std::string name = GpuUnderTest() + std::string(":8");
  auto options = Sized<kvs_context_options>();
  options.device = name.c_str();
  const Context spoilt = MakeContext(options);
  const kvs_device_info info = DeviceOf(spoilt.get());
  EXPECT_EQ(info.failed_kernels, KVS_KERNELS_PREFILL);
  const std::string kernel = Plan(info, TightShape(CaseFor("prefill"))).Info().kernel;
  EXPECT_NE(kernel.find("naive"), std::string::npos) << kernel;
}

TEST_F(Sabotage, OfHopperIsFoundWhenItIsFirstAskedFor) {
  if (DeviceOf(context()).architecture != std::string("sm_90")) GTEST_SKIP() << "it is no Hopper";
  const EmulatorVariable devices("DEVICES", "9");
  const EmulatorVariable sabotage("SABOTAGE", "fragment:hopper");
  auto options = Sized<kvs_context_options>();
  options.device = "cuda:7";
  const Context spoilt = MakeContext(options);
  EXPECT_EQ(DeviceOf(spoilt.get()).failed_kernels, 0U);

  // The queries are the keys too. Values of 1 give an output of 1, which is 0x3C00 in f16.
  const std::vector<uint16_t> ones(size_t{64} * 64, 0x3C00);
  std::vector<uint16_t> found(ones.size());
  const int64_t bytes = 2 * std::ssize(ones);
  kvs_buffer* buffer = nullptr;
  Must(kvs_buffer_create(spoilt.get(), 2 * bytes, &buffer));
  const std::unique_ptr<kvs_buffer, Destroyer<kvs_buffer_destroy>> owner(buffer);
  UseCpu on_cpu;
  Tensor shape({1, 64, 1, 64}, Type::kF16);
  kvs_tensor input = *shape.get();
  input.device = {KVS_DEVICE_CUDA, 7};
  input.data = kvs_buffer_data(buffer);
  input.byte_offset = 0;
  kvs_tensor output = input;
  output.data = static_cast<uint8_t*>(input.data) + bytes;
  Must(kvs_copy_to_device(spoilt.get(), ones.data(), bytes, input.data, nullptr));
  auto keys = Sized<kvs_keys>();
  keys.keys = keys.values = &input;
  auto asked = Sized<kvs_attend_options>();
  asked.flags = KVS_ATTEND_HOPPER;
  Must(kvs_attention(spoilt.get(), &input, nullptr, &keys, &asked, &output, nullptr));
  Must(kvs_copy_to_host(spoilt.get(), output.data, bytes, found.data(), nullptr));
  EXPECT_EQ(found, ones);

  const kvs_device_info info = DeviceOf(spoilt.get());
  EXPECT_EQ(info.failed_kernels, KVS_KERNELS_HOPPER);
  EXPECT_STREQ(Plan(info, TightShape(CaseFor("hopper"))).Info().kernel, "sm_90 prefill f16 f16");
}

}  // namespace
}  // namespace kvsift::test
