add_executable(opweld_example example.c)
target_link_libraries(opweld_example PRIVATE opweld)
