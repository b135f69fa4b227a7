cmake_minimum_required(VERSION 3.21)
project(opweld VERSION 0.1.0 LANGUAGES C)

option(OPWELD_PYTHON "Build the Python module" OFF)
option(OPWELD_TESTS "Build the C tests, which need cmocka" OFF)
option(OPWELD_SANITIZE "Build with ASan and UBSan" OFF)
option(OPWELD_FUZZ "Build the fuzz targets, which need Clang" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_FLAGS_RELEASE "-O2")
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers -ffp-contract=off
                    -fno-semantic-interposition)
if(OPWELD_SANITIZE)
  add_compile_options(-g -O1 -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()

if(OPWELD_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()

find_package(Threads REQUIRED)
include(cmake/embed.cmake)

embed_files(embedded_operators "ops/*.ow")
embed_files(embedded_onnx_operators "ops/onnx/*.ow")
embed_files(embedded_primitives "src/backend/*/primitives/*.txt")
embed_files(embedded_templates "src/compile/standalone/templates/*.txt")
embed_files(embedded_shares "src/runtime/shares.h")
file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.c)
list(FILTER library_sources EXCLUDE REGEX "/src/cli/[^/]*$")

add_library(opweld_objects OBJECT ${library_sources} ${embedded_operators}
            ${embedded_onnx_operators} ${embedded_primitives} ${embedded_templates}
            ${embedded_shares})
target_include_directories(opweld_objects PRIVATE include src)
set(system_libraries Threads::Threads ${CMAKE_DL_LIBS} m)

# For the command, the Python module and the tests, which also use what is not public.
add_library(opweld_internal STATIC $<TARGET_OBJECTS:opweld_objects>)
target_include_directories(opweld_internal PUBLIC include src)
target_link_libraries(opweld_internal PUBLIC ${system_libraries})

if(NOT SKBUILD)
  include(cmake/libraries.cmake)
endif()
add_subdirectory(src/cli)
if(OPWELD_PYTHON)
  add_subdirectory(python)
endif()
if(NOT SKBUILD)
  add_subdirectory(examples)
endif()
if(OPWELD_TESTS)
  enable_testing()
  add_subdirectory(tests/c)
endif()
if(OPWELD_TESTS OR OPWELD_FUZZ)
  add_subdirectory(tests/fuzz)
endif()
