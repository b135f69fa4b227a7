# Writes the files that match `pattern` into a C array of EmbeddedFile called `name`, and sets the
# variable `name` to the path of that source file.
function(embed_files name pattern)
  file(GLOB paths CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}" "${pattern}")
  set(source "#include \"base/embedded.h\"\n\nconst EmbeddedFile ${name}[] = {\n")
  foreach(path IN LISTS paths)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${path}")
    file(READ "${PROJECT_SOURCE_DIR}/${path}" digits HEX)
    string(REGEX REPLACE "(..)" "\\\\x\\1" escaped "${digits}")
    string(APPEND source "    {\"${path}\", \"${escaped}\"},\n")
  endforeach()
  file(GENERATE OUTPUT "${PROJECT_BINARY_DIR}/${name}.c" CONTENT "${source}    {0, 0}};\n")
  set(${name} "${PROJECT_BINARY_DIR}/${name}.c" PARENT_SCOPE)
endfunction()
