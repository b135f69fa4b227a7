file(GLOB cli_sources CONFIGURE_DEPENDS *.c)
add_executable(opweld_cli ${cli_sources})
target_link_libraries(opweld_cli PRIVATE opweld_internal)
set_target_properties(opweld_cli PROPERTIES OUTPUT_NAME opweld
                                            RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

if(SKBUILD)
  install(TARGETS opweld_cli DESTINATION ${SKBUILD_SCRIPTS_DIR})
else()
  install(TARGETS opweld_cli DESTINATION bin)
endif()
