cmake_minimum_required(VERSION 3.26)
project(jaxops LANGUAGES CXX)

# Kernels are built once for each instruction set; handlers, and what only calls kernels, once.
set(cpu_kernels src/boxes/cpu/nms.cc src/boxes/cpu/roi_align.cc src/boxes/cpu/soft_nms.cc src/image/cpu/nearest.cc
                src/image/cpu/normalize.cc src/image/cpu/resample.cc src/pooling/cpu/fold.cc src/pooling/cpu/gather.cc
                src/pooling/cpu/runs.cc src/pooling/cpu/scatter.cc src/pooling/cpu/unpool.cc src/slicing/cpu/csr.cc
                src/slicing/cpu/dense.cc)
set(cpu_handlers src/boxes/cpu/handlers.cc src/image/cpu/handlers.cc src/pooling/cpu/handlers.cc
                 src/pooling/cpu/pool.cc src/pooling/cpu/sparse.cc src/slicing/cpu/handlers.cc)
set(cuda_kernels src/boxes/cuda/nms.cu src/boxes/cuda/roi_direct.cu src/boxes/cuda/roi_listed.cu
                 src/boxes/cuda/roi_tiles.cu src/boxes/cuda/soft_nms.cu src/image/cuda/nearest.cu src/image/cuda/normalize.cu
                 src/image/cuda/resample.cu src/image/cuda/transpose.cu src/pooling/cuda/long_windows.cu
                 src/pooling/cuda/sparse.cu src/pooling/cuda/unpool.cu src/pooling/cuda/unpool_tiles.cu
                 src/pooling/cuda/walk.cu src/slicing/cuda/csr.cu src/slicing/cuda/dense.cu)
set(cuda_handlers src/boxes/cuda/handlers.cc src/image/cuda/handlers.cc src/pooling/cuda/handlers.cc
                  src/slicing/cuda/handlers.cc)

# NMS must round every step alike on every device, so it may not fuse multiplications with additions.
set_source_files_properties(src/boxes/cpu/nms.cc PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
set_source_files_properties(src/boxes/cuda/nms.cu PROPERTIES COMPILE_OPTIONS "--fmad=false;-ftz=true")
# Soft-NMS agrees only to rounding, so it takes the hardware's quick division. Its loops must still round alike.
set_source_files_properties(src/boxes/cuda/soft_nms.cu PROPERTIES COMPILE_OPTIONS "--use_fast_math;--fmad=false")
# It reorders values as words of their size, whatever their type.
set_source_files_properties(src/image/cpu/normalize.cc PROPERTIES COMPILE_OPTIONS -fno-strict-aliasing)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_package(Python 3.12 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "import jaxlib; print(jaxlib.__path__[0])"
  OUTPUT_VARIABLE jaxlib_dir OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

add_library(settings INTERFACE)
target_include_directories(settings INTERFACE src)
target_include_directories(settings SYSTEM INTERFACE "${jaxlib_dir}/include")
target_compile_options(settings INTERFACE "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra>")

function(add_extension name)
  nanobind_add_module(${name} STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS ${ARGN})
  target_link_libraries(${name} PRIVATE settings)
  install(TARGETS ${name} LIBRARY DESTINATION jaxops)
endfunction()

function(add_cpu_kernels isa)
  add_library(kernels_${isa} STATIC ${cpu_kernels})
  target_compile_definitions(kernels_${isa} PRIVATE JAXOPS_ISA=${isa})
  target_compile_options(kernels_${isa} PRIVATE -fno-trapping-math ${ARGN})  # So that conditionals vectorize.
  target_link_libraries(kernels_${isa} PRIVATE settings)
  target_link_libraries(_cpu PRIVATE kernels_${isa})
endfunction()

# Keep this order. Of an inline function that several objects share, the linker takes the first copy, which must be
# the one that asks least of the processor. The kernels are static libraries because CMake would put object libraries
# ahead of the handlers and nanobind.
add_extension(_cpu src/cpu/module.cc ${cpu_handlers})
add_cpu_kernels(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_cpu_kernels(avx2 -march=x86-64-v3)
  add_cpu_kernels(avx512 -march=x86-64-v4)
endif()

string(TOUPPER "${JAXOPS_CUDA}" cuda_choice)
if(NOT cuda_choice MATCHES "^(AUTO|ON|OFF)$")
  message(FATAL_ERROR "JAXOPS_CUDA must be AUTO, ON or OFF, got '${JAXOPS_CUDA}'")
endif()
if(NOT cuda_choice STREQUAL "OFF")
  include(CheckLanguage)
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    enable_language(CUDA)
    find_package(CUDAToolkit 12.4)
  endif()
  if(NOT CUDAToolkit_FOUND AND cuda_choice STREQUAL "ON")
    message(FATAL_ERROR "JAXOPS_CUDA=ON needs nvcc 12.4 or later. Put it on PATH or name it in CUDACXX.")
  elseif(NOT CUDAToolkit_FOUND)
    message(STATUS "Found no nvcc 12.4 or later: building for CPU only")
  endif()
endif()

if(CUDAToolkit_FOUND)
  string(REGEX MATCHALL "[0-9]+" architectures "${JAXOPS_CUDA_ARCHITECTURES}")
  if(CUDAToolkit_VERSION VERSION_LESS 12.8)  # It knows no Blackwell, which then runs the PTX.
    list(REMOVE_ITEM architectures 100 120)
  endif()
  if(NOT architectures)
    message(FATAL_ERROR "JAXOPS_CUDA_ARCHITECTURES must list compute capabilities that this nvcc knows, such as "
                        "'80;90', got '${JAXOPS_CUDA_ARCHITECTURES}'")
  endif()
  list(SORT architectures COMPARE NATURAL)
  list(JOIN architectures "," architecture_list)
  # Machine code for each, and the oldest's PTX, which the driver can compile for any other GPU after it.
  list(GET architectures 0 oldest)
  list(TRANSFORM architectures APPEND -real)

  add_extension(_cuda src/cuda/module.cc ${cuda_handlers} ${cuda_kernels})
  set_target_properties(_cuda PROPERTIES CUDA_ARCHITECTURES "${architectures};${oldest}-virtual" CUDA_STANDARD 20
                                         CUDA_VISIBILITY_PRESET hidden)
  target_compile_definitions(_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:JAXOPS_ARCHITECTURES=${architecture_list}>")
  target_compile_options(_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;--threads=0>")
  target_link_libraries(_cuda PRIVATE CUDA::cudart_static)
endif()
