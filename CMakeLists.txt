cmake_minimum_required(VERSION 3.21)
project(tfrt LANGUAGES CXX)

option(TFRT_EMULATE_AVX512 "Build the 16-lane primitives from AVX2 instructions, to test them on any x86-64" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_package(Threads REQUIRED)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS native/host/*.cc native/executor/*.cc native/collectives/*.cc native/records/*.cc
     native/direct/*.cc native/bindings/*.cc)
nanobind_add_module(_native NOMINSIZE ${sources} native/cpu/primitive.cc)
target_include_directories(_native PRIVATE native src/tfrt/include)
target_include_directories(_native SYSTEM PRIVATE ${Python_NumPy_INCLUDE_DIRS})
target_compile_definitions(_native PRIVATE TFRT_EMULATE_AVX512=$<BOOL:${TFRT_EMULATE_AVX512}>)
target_compile_options(_native PRIVATE -Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off)
target_link_libraries(_native PRIVATE Threads::Threads)

# The primitives have one source, compiled for each instruction set; primitive.cc chooses among them at run time.
function(add_instruction_set name lanes)
  add_library(${name} OBJECT native/cpu/primitives.cc)
  target_include_directories(${name} PRIVATE native)
  target_compile_definitions(${name} PRIVATE TFRT_SET=${name}_set TFRT_SET_NAME="${name}" TFRT_LANES=${lanes})
  target_compile_options(${name} PRIVATE -Wall -Wextra -Wno-psabi -ffp-contract=fast -fno-math-errno -fwrapv ${ARGN})
  target_link_libraries(_native PRIVATE ${name})
endfunction()

add_instruction_set(baseline 4)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_instruction_set(avx2 8 -mavx2 -mfma -mtune=haswell)
  if(TFRT_EMULATE_AVX512)
    add_instruction_set(avx512 16 -mavx2 -mfma)
  else()
    add_instruction_set(avx512 16 -mavx512f -mavx512dq -mavx512vl -mavx512bw -mfma -mprefer-vector-width=512)
  endif()
endif()

install(TARGETS _native LIBRARY DESTINATION tfrt)
