/* What the stand-in NVRTC gives in place of a cubin or PTX: this, and then a shared library. */
#ifndef STAND_IN_IMAGE_H
#define STAND_IN_IMAGE_H

#include <stdbool.h>
#include <stddef.h>

#define IMAGE_MARK "stand-in"

typedef struct Image {
    char mark[sizeof IMAGE_MARK];
    bool is_ptx;
    int architecture;
    size_t length;
} Image;

#endif
