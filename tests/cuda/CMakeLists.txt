# tests/cuda/NAME.c is a GLib test program, which ctest runs on the emulated module. Beside the real one it runs on a GPU.
if(NOT TARGET cuda_host OR NOT CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  add_test(NAME cuda/all COMMAND sh -c "echo 'These need GCC and the CUDA toolkit: see scripts/install-cuda'; exit 77")
  set_tests_properties(cuda/all PROPERTIES SKIP_RETURN_CODE 77)
  return()
endif()

# What runs on fibers cannot have the usual sanitizers.
function(add_emulated name)
  add_library(${name} OBJECT ${ARGN})
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
  target_include_directories(${name} BEFORE PRIVATE emulation/include)
  target_compile_options(${name} PRIVATE -fno-sanitize=all -fno-strict-aliasing -ffp-contract=off -fcf-protection=none)
  target_link_libraries(${name} PUBLIC cuda_host)
endfunction()

file(GLOB emulation CONFIGURE_DEPENDS emulation/*.cc)
add_emulated(cuda_emulation ${emulation})
target_compile_options(cuda_emulation PRIVATE -O3)

# See emulation/accesses.cc for the thread sanitizer.
function(add_emulated_kernels name)
  set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX)
  add_emulated(${name} ${ARGN})
  target_compile_options(${name} PRIVATE -O1 -xc++ "SHELL:-include cuda_runtime.h" -Wno-unknown-pragmas
                         -fsanitize=thread,alignment -fno-sanitize-recover=all
                         --param=tsan-instrument-func-entry-exit=0)
endfunction()
file(GLOB kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/trainer/device/cuda/*.cu)
add_emulated_kernels(cuda_emulated_kernels ${kernels})
# Where the CPU can, they fuse multiplications and additions as under nvcc. GCC's -O1 alone does not, and the
# linter does not know the flag that makes it.
file(STRINGS /proc/cpuinfo has_fma REGEX " fma " LIMIT_COUNT 1)
list(FILTER kernels EXCLUDE REGEX "/exact\\.cu$")
if(has_fma)
  set_source_files_properties(${kernels} PROPERTIES COMPILE_OPTIONS
                              "-mfma;-ffp-contract=fast;-fexpensive-optimizations;-Wno-ignored-optimization-argument")
endif()

function(add_emulated_module name)
  add_library(${name} MODULE ${ARGN})
  target_link_libraries(${name} PRIVATE cuda_host cuda_emulation)
  target_link_options(${name} PRIVATE -fsanitize=alignment)
endfunction()
add_emulated_module(cuda_emulated $<TARGET_OBJECTS:cuda_emulated_kernels>)
set_target_properties(cuda_emulated PROPERTIES OUTPUT_NAME spin-cuda)
add_custom_command(TARGET cuda_emulated POST_BUILD COMMAND ${CMAKE_COMMAND} -E create_symlink libspin-cuda.so libnccl.so.2)

# libfaulty_NAME.so is the module with one mistake in NAME.cu, which the self-test has to find.
function(add_faulty_module name right wrong)
  set(source ${PROJECT_SOURCE_DIR}/trainer/device/cuda/${name}.cu)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
  file(READ ${source} sound)
  string(REPLACE "${right}" "${wrong}" faulty "${sound}")
  if(faulty STREQUAL sound)
    message(FATAL_ERROR "${name}.cu no longer has `${right}`: plant another fault in it.")
  endif()
  file(CONFIGURE OUTPUT faulty_${name}.cu CONTENT "@faulty@" @ONLY)
  add_emulated_kernels(faulty_${name}_kernels ${CMAKE_CURRENT_BINARY_DIR}/faulty_${name}.cu)
  add_emulated_module(faulty_${name} $<TARGET_OBJECTS:faulty_${name}_kernels>
                      "$<FILTER:$<TARGET_OBJECTS:cuda_emulated_kernels>,EXCLUDE,/${name}\\.cu>")
  add_dependencies(faulty_${name} cuda_emulated_kernels)
endfunction()
add_faulty_module(rope "args.backward ? -turn.sine : turn.sine" "turn.sine")
add_faulty_module(norm "d.at[i] -= through_mean + " "d.at[i] -= 0 * through_mean + ")
add_faulty_module(attention "value *= shrinkage[half]" "value *= 1")
add_faulty_module(exact "int rank = 1; rank < terms.world_size" "int rank = 2; rank < terms.world_size")

file(GLOB programs CONFIGURE_DEPENDS *.c)
foreach(program ${programs})
  cmake_path(GET program STEM name)
  add_executable(cuda_${name} ${program})
  target_link_libraries(cuda_${name} PRIVATE trainer_test_support)
  add_dependencies(cuda_${name} cuda_emulated)
  add_test(NAME cuda/${name} COMMAND cuda_${name})
  set_tests_properties(cuda/${name} PROPERTIES SKIP_REGULAR_EXPRESSION "# SKIP" TIMEOUT 300 ENVIRONMENT
                       "G_TEST_SRCDIR=${PROJECT_SOURCE_DIR}/tests;SPIN_CUDA_MODULE=$<TARGET_FILE:cuda_emulated>;SPIN_CUDA_LIBRARIES=${CMAKE_CURRENT_BINARY_DIR}")
endforeach()
if(TARGET spin-cuda)
  set_property(TEST cuda/refusals APPEND PROPERTY ENVIRONMENT SPIN_REAL_MODULE=$<TARGET_FILE:spin-cuda>
               SPIN_REAL_CUBLASLT=$<TARGET_PROPERTY:spin-cuda,CUBLASLT>)
endif()

add_library(no_cublas MODULE ../gpu/no_cublas.c)
target_include_directories(no_cublas SYSTEM PRIVATE $<TARGET_PROPERTY:cuda_host,INTERFACE_INCLUDE_DIRECTORIES>)

add_emulated_kernels(cuda_mistaken_kernels mistakes.cu)
add_executable(cuda_mistakes)
target_link_libraries(cuda_mistakes PRIVATE cuda_mistaken_kernels cuda_emulation)
target_link_options(cuda_mistakes PRIVATE -fsanitize=alignment)
add_test(NAME cuda/mistakes COMMAND cuda_mistakes)
