# The core's own tests, with no Python. scripts/test-core builds and runs them in every way.
cmake_minimum_required(VERSION 3.18)
project(core_tests LANGUAGES CXX)
option(EMULATE "Also test, through SIMDe, the x86 sets that this CPU may lack")

add_subdirectory(../../csrc core)
target_compile_options(core PUBLIC -Werror)
add_executable(core_tests main.cpp attention.cpp features.cpp kernels.cpp ops.cpp pool.cpp recurrence.cpp)
target_include_directories(core_tests PRIVATE ../../csrc)
target_compile_options(core_tests PRIVATE -O0)  # they take longer to optimise than to run
target_link_libraries(core_tests PRIVATE core)

if(EMULATE)
  # The same source files, with another immintrin.h and other names.
  add_library(emulated OBJECT ../../csrc/sets/avxvnni.cpp ../../csrc/sets/avx512vnni.cpp)
  target_include_directories(emulated SYSTEM BEFORE PRIVATE emulation)
  target_compile_options(emulated PRIVATE -mavx2 -mfma -mf16c -Wno-psabi)
  target_compile_definitions(emulated PRIVATE
    CUTAWAY_ROLLED avxvnni_kernels=emulated_avxvnni avx512vnni_kernels=emulated_avx512vnni)
  target_link_libraries(emulated PRIVATE core)
  target_link_libraries(core_tests PRIVATE emulated)
  target_compile_definitions(core_tests PRIVATE EMULATE)
endif()
