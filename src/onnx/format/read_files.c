/* The files of a model: the one that was named, and those with its external data. */
#include "base/file.h"
#include "onnx/format/reader.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* It is listed before it holds anything, so that no failure can lose it. */
static Mapping *new_mapping(ModelReader *reader) {
    PUSH(reader->context, reader->model->mappings, (Mapping){{NULL}});
    return &reader->model->mappings.items[reader->model->mappings.count - 1];
}

static Bytes bytes_of(const Mapping *mapping) {
    return (Bytes){mapping->bytes.start, mapping->bytes.length};
}

Bytes map_model_file(ModelReader *reader, const char *path) {
    Mapping *mapping = new_mapping(reader);
    reader->has_folder = is_regular_file(path);
    if (!reader->has_folder) { /* a pipe, or something that gets an error */
        char *bytes;
        size_t length;
        raise_unless_ok(reader->context,
                        read_file(path, INT32_MAX, &bytes, &length, reader->context->error));
        *mapping = (Mapping){{bytes, length, true}};
        if (length == INT32_MAX)
            raise_error(reader->context, OW_ERR_FILE,
                        "%s is not a regular file, so it must have less than 2 GiB", path);
    } else {
        const char *problem = snapshot_file(path, &mapping->bytes);
        if (problem) raise_error(reader->context, OW_ERR_FILE, "cannot read %s: %s", path, problem);
    }
    return bytes_of(mapping);
}

Bytes copy_model_bytes(ModelReader *reader, Bytes bytes) {
    Mapping *mapping = new_mapping(reader);
    char *copy = malloc(bytes.length + 1);
    if (!copy) pass_on(reader->context, fail_to_allocate(reader->context->error, bytes.length));
    *mapping = (Mapping){{memcpy(copy, bytes.start, bytes.length), bytes.length, true}};
    return bytes_of(mapping);
}

/* With its final slash, or empty. */
static const char *folder_of(Context *context, const char *path) {
    return copy_text(context, path, (size_t)(file_name_of(path) - path));
}

/* With no links or dots; NULL with errno set. */
static const char *resolve(Context *context, const char *path) {
    char resolved[PATH_MAX];
    return realpath(path, resolved) ? format_text(context, "%s", resolved) : NULL;
}

static bool lies_in(const char *path, const char *folder) {
    size_t length = folder ? strlen(folder) : 0;
    return folder && strncmp(path, folder, length) == 0 &&
           (path[length] == '/' || folder[length - 1] == '/');
}

/* A model hub's cache holds links to a model and its data, whose files lie together elsewhere. So
 * the folder in which the model really is counts too. */
static bool is_beside_model(const ModelReader *reader, const char *real_path) {
    Context *context = reader->context;
    const char *named = format_text(context, "%s.", folder_of(context, reader->model->path));
    const char *real_model = resolve(context, reader->model->path);
    return lies_in(real_path, resolve(context, named)) ||
           (real_model && lies_in(real_path, folder_of(context, real_model)));
}

static bool climbs(const char *location) {
    int depth = 0;
    for (const char *part = location; *part && depth >= 0; part += *part == '/') {
        size_t length = strcspn(part, "/");
        bool is_dots = length <= 2 && strspn(part, ".") >= length;
        depth += !is_dots ? 1 : length == 2 ? -1 : 0;
        part += length;
    }
    return *location == '/' || depth < 0;
}

static Bytes open_data_file(ModelReader *reader, const Weight *weight, const char *location) {
    Context *context = reader->context;
    const char *path =
        format_text(context, "%s%s", folder_of(context, reader->model->path), location);
    const char *real_path = climbs(location) ? NULL : resolve(context, path);
    if (climbs(location) || (real_path && !is_beside_model(reader, real_path)))
        refuse_model(reader,
                     "the external data of weight '%s' is in '%s', outside the model's folder",
                     weight->name, location);
    if (real_path && !is_regular_file(real_path))
        refuse_model(reader, "the external data of weight '%s' is in '%s', which is not a file",
                     weight->name, location);
    Mapping *mapping = new_mapping(reader);
    const char *problem = real_path ? snapshot_file(real_path, &mapping->bytes) : strerror(errno);
    if (problem)
        raise_error(context, OW_ERR_FILE, "cannot read %s, the external data of weight '%s': %s",
                    path, weight->name, problem);
    /* No other mark counts, as raw weights may start with any short one. */
    Bytes bytes = bytes_of(mapping);
    if (is_lfs_pointer(bytes.start, bytes.length))
        refuse_model(reader, "%s is not the data of weight '%s', but %s", path, weight->name,
                     foreign_kind(bytes.start, bytes.length));
    mapping->location = format_text(context, "%s", location);
    return bytes_of(mapping);
}

Bytes map_data_file(ModelReader *reader, const Weight *weight, const char *location) {
    if (!reader->has_folder)
        refuse_model(reader,
                     "weight '%s' has external data, so the model must be read from its file",
                     weight->name);
    const void **known =
        table_slot(reader->context, &reader->data_files, location, strlen(location));
    if (!*known) {
        Bytes bytes = open_data_file(reader, weight, location);
        *known = duplicate(reader->context, &bytes, sizeof bytes);
    }
    reader->model->has_external_data = true;
    return *(const Bytes *)*known;
}
