/* The Python dictionary that describes the array in a .npy file. */
#ifndef OW_CLI_NPY_HEADER_H
#define OW_CLI_NPY_HEADER_H

#include "base/tensor.h"

typedef struct NpyHeader {
    ow_tensor tensor; /* its type, rank and shape */
    bool is_column_major, is_big_endian;
} NpyHeader;

typedef struct NpyHeaderText {
    char text[sizeof(Description) + 64];
} NpyHeaderText;

ow_status parse_npy_header(const char *path, const char *text, NpyHeader *header, ow_error *error);

/* For little-endian data. */
NpyHeaderText format_npy_header(const ow_tensor *tensor, bool is_column_major);

#endif
