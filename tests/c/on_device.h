/* For the tests that run on OpenCL's first device. */
#ifndef OW_TESTS_ON_DEVICE_H
#define OW_TESTS_ON_DEVICE_H

#include "runtime/device/device.h"
#include "support.h"

/* What has reached the driver. Tensors and checks alike count as transfers. */
typedef struct Traffic {
    int uploads, downloads, launches, synchronizations, allocations;
    int64_t uploaded_bytes, downloaded_bytes;
} Traffic;

typedef struct Spy {
    Device *device;
    Traffic traffic;
    int live_blocks;
    int most_blocks;      /* if not 0, the device is full at this many */
    int failing_launches; /* the next so many fail */
} Spy;

extern Spy spy;

/* Puts the spy between the library and the driver, and resets its traffic and its failures. */
void start_spying(void);

#define assert_transfers(up, down)                                                                 \
    (assert_int_equal(spy.traffic.uploads, up), assert_int_equal(spy.traffic.downloads, down))

/* An owned i32 vector of first, first + 1 and so on, which only its host copy has so far. */
ow_tensor counting_from(int first, int64_t length);
/* Reads an owned i32 vector on the host. */
void assert_counts_from(const ow_tensor *tensor, int first);

/* The elements from `start` on, `step` apart, of a vector. It keeps the owner. */
ow_tensor part_of(const ow_tensor *vector, int64_t start, int64_t length, int64_t step);

/* Calls with the arguments that follow, and reports to `&last_error`. */
#define CALL(op, results, ...)                                                                     \
    ow_call(op, (ow_argument[]){__VA_ARGS__},                                                      \
            (int)(sizeof((ow_argument[]){__VA_ARGS__}) / sizeof(ow_argument)), results,            \
            &last_error)
#define TENSOR(tensor) ow_arg_tensor(NULL, &(tensor))
#define INTEGER(value) ow_arg_integer(NULL, value)

#endif
