cmake_minimum_required(VERSION 3.20)
project(memory CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib)

find_package(GTest REQUIRED)
find_package(Threads REQUIRED)
find_package(Vulkan)
find_package(CUDAToolkit)

add_library(cases OBJECT memory/memory_test.cc)
target_link_libraries(cases PUBLIC GTest::gtest_main)

# A shared library that implements memory.h, and the test cases linked against it.
function(add_backend name)
  add_library(memory_${name} SHARED memory/${name}.cc)
  target_link_libraries(memory_${name} PRIVATE ${ARGN})
  add_executable(${name}_test)
  target_link_libraries(${name}_test PRIVATE cases memory_${name})
endfunction()

add_backend(scalar)
add_backend(threads Threads::Threads)
if(Vulkan_FOUND)
  add_backend(vulkan Vulkan::Vulkan)
endif()
if(CUDAToolkit_FOUND)
  add_backend(cuda CUDA::cudart)
endif()
