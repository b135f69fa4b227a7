find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

file(GLOB native_sources CONFIGURE_DEPENDS native/*.c)
add_library(_core MODULE ${native_sources})
# Spelled out, as CMake knows the stable ABI only from 3.26 on.
set_target_properties(_core PROPERTIES PREFIX "" SUFFIX ".abi3.so")
target_compile_definitions(_core PRIVATE Py_LIMITED_API=0x030B0000)
target_link_libraries(_core PRIVATE opweld_internal  Python::Module)
target_link_options(_core PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")

if(SKBUILD)
  install(TARGETS _core LIBRARY DESTINATION opweld)
endif()
