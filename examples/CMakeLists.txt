add_executable(opweld_example example.c)
target_link_libraries(opweld_example PRIVATE opweld)

add_executable(opweld_run_model run_model.c)
target_link_libraries(opweld_run_model PRIVATE opweld)

# similarity.c includes generated headers. This target checks it against those of a stand-in for the
# model, and gives it a compile command for the linter. Its README builds the real program.
set(similarity ${CMAKE_CURRENT_SOURCE_DIR}/similarity)
add_custom_command(
  OUTPUT generated/minilm.h generated/cosine.h
  COMMAND opweld_cli build ${similarity}/interface.ow -o generated
  COMMAND opweld_cli build ${similarity}/cosine.ow -o generated
  DEPENDS opweld_cli ${similarity}/interface.ow ${similarity}/cosine.ow)
add_library(opweld_similarity OBJECT EXCLUDE_FROM_ALL similarity/similarity.c generated/minilm.h
                                                      generated/cosine.h)
target_include_directories(opweld_similarity PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)

# Likewise for generate.c.
add_custom_command(
  OUTPUT generated/decoder.h
  COMMAND opweld_cli build ${CMAKE_CURRENT_SOURCE_DIR}/decoder.onnx --carry present batch=1 -o
          generated
  DEPENDS opweld_cli decoder.onnx)
add_library(opweld_generate OBJECT EXCLUDE_FROM_ALL chat/generate.c generated/decoder.h)
target_include_directories(opweld_generate PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)

# And for predict.c.
add_custom_command(
  OUTPUT generated/curve.h
  COMMAND opweld_cli build ${CMAKE_CURRENT_SOURCE_DIR}/training/interface.ow -o generated
  DEPENDS opweld_cli training/interface.ow)
add_library(opweld_predict OBJECT EXCLUDE_FROM_ALL training/predict.c generated/curve.h)
target_include_directories(opweld_predict PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
