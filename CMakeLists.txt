cmake_minimum_required(VERSION 3.18)
project(cutaway LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
find_package(Threads REQUIRED)

nanobind_add_module(_core NOMINSIZE
  csrc/attention.cpp
  csrc/experts.cpp
  csrc/linear.cpp
  csrc/module.cpp
  csrc/pool.cpp
  csrc/rowwise.cpp
  csrc/kernels/choice.cpp
  csrc/kernels/portable.cpp)
target_link_libraries(_core PRIVATE Threads::Threads)

if(NOT MSVC)
  # A multiply and an add are fused only where the source says so. Otherwise a row's result could
  # depend on which tile computed it.
  target_compile_options(_core PRIVATE -Wall -Wextra -ffp-contract=off)
endif()

# Only this file is compiled for AVX2, and it is entered only on a CPU that has it.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64" AND NOT MSVC)
  target_sources(_core PRIVATE csrc/kernels/avx2.cpp)
  set_source_files_properties(csrc/kernels/avx2.cpp PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma;-mf16c")
  target_compile_definitions(_core PRIVATE CUTAWAY_AVX2)
endif()

install(TARGETS _core LIBRARY DESTINATION cutaway/backends/native)
