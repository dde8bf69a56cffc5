// All that the core asks of the CPU and the operating system, beyond standard C++.
#pragma once

#include <cstdint>

namespace cutaway {

// The instruction sets that both the CPU and the operating system support.
struct Features {
  bool avx2 = false;  // with FMA and F16C
  bool avx_vnni = false;
  bool avx512_vnni = false;
  bool neon_dot = false;
};

Features cpu_features();

// The CPUID results of an x86 CPU. A CPUID leaf that it does not have reads as 0.
struct X86Report {
  uint32_t leaf1_ecx, leaf7_ebx, leaf7_ecx, leaf7_1_eax;
  uint32_t saved_registers;  // XCR0: those that the operating system keeps for each thread
};

Features x86_features(const X86Report& report);

// Tells the CPU that this thread is only waiting.
void spin_once();

}  // namespace cutaway
