add_executable(opweld_example example.c)
target_link_libraries(opweld_example PRIVATE opweld)

add_executable(opweld_run_model run_model.c)
target_link_libraries(opweld_run_model PRIVATE opweld)
