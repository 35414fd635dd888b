cmake_minimum_required(VERSION 3.24)
project(jax_dotopt LANGUAGES CXX)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

# The FFI headers ship in jaxlib, which is all that the build needs of JAX.
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "import jaxlib; print(jaxlib.__path__[0])"
  OUTPUT_VARIABLE JAXLIB_DIR
  OUTPUT_STRIP_TRAILING_WHITESPACE
  COMMAND_ERROR_IS_FATAL ANY)

file(GLOB LAUNCHER_SOURCES CONFIGURE_DEPENDS ffi/*.cc)
nanobind_add_module(_launcher NOMINSIZE NB_SUPPRESS_WARNINGS ${LAUNCHER_SOURCES})
target_compile_features(_launcher PRIVATE cxx_std_20)
target_compile_options(_launcher PRIVATE -Wall -Wextra)
target_include_directories(_launcher PRIVATE "${PROJECT_SOURCE_DIR}")
target_include_directories(_launcher SYSTEM PRIVATE "${JAXLIB_DIR}/include")
target_link_libraries(_launcher PRIVATE ${CMAKE_DL_LIBS})

install(TARGETS _launcher LIBRARY DESTINATION jax_dotopt/runtime)
# An editable install reads the kernels from the checkout.
if(NOT SKBUILD_STATE STREQUAL "editable")
  install(DIRECTORY ffi/kernels DESTINATION jax_dotopt/runtime FILES_MATCHING PATTERN "*.cuh")
endif()
