find_library(CMOCKA_LIBRARY cmocka REQUIRED)
find_path(CMOCKA_INCLUDE_DIR cmocka.h REQUIRED)

add_library(test_support STATIC support.c on_device.c)
target_include_directories(test_support PUBLIC  ${CMOCKA_INCLUDE_DIR})
target_link_libraries(test_support PUBLIC opweld_internal  ${CMOCKA_LIBRARY})
if(CMAKE_CROSSCOMPILING)
  target_compile_definitions(test_support PRIVATE WITHOUT_OPENCL)
endif()

file(GLOB test_sources CONFIGURE_DEPENDS test_*.c)
foreach(source ${test_sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE test_support)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 300)
endforeach()

target_link_options(test_allocation PRIVATE
                    LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=free)

if(TARGET opweld_example)
  add_test(NAME example COMMAND opweld_example)
  set_tests_properties(example PROPERTIES
    ENVIRONMENT OPWELD_CACHE=${CMAKE_CURRENT_BINARY_DIR}/example_cache
    PASS_REGULAR_EXPRESSION "assign: 1 4 2 5 3 6.*one_hot: 0 1 1 0 0 1.*count: 2.*leaky: -2 -0.5 0 3")
  add_test(NAME run_model COMMAND opweld_run_model ${PROJECT_SOURCE_DIR}/examples/model.onnx)
  set_tests_properties(run_model PROPERTIES
    ENVIRONMENT OPWELD_CACHE=${CMAKE_CURRENT_BINARY_DIR}/example_cache
    PASS_REGULAR_EXPRESSION "y: f32.2, 3. 2 0 4 2 0 4.flat: f32.6. 2 -1 4 2 -1 4")
endif()
