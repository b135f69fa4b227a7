/* A model is encoded twice by the same code: to measure its messages, and then into the file. So
 * no weight is copied on the way. */
#ifndef OW_ONNX_FORMAT_WRITER_H
#define OW_ONNX_FORMAT_WRITER_H

#include "base/draft.h"
#include "onnx/format/wire.h"

typedef struct Sink {
    const char *path;
    Draft draft; /* not open while measuring */
    int64_t position;
    char *buffer;
    size_t buffered;
} Sink;

typedef struct ModelWriter {
    Context *context;
    const Model *model;
    Sink file, data;
    const char *location; /* of external data; NULL if there is to be none */
    IntegerList lengths;  /* of the messages, in the order in which they begin */
    int next_length;
} ModelWriter;

/* wire.c */
void put_bytes(ModelWriter *writer, Sink *sink, Bytes bytes);
/* Row-major, from any view. */
void put_tensor(ModelWriter *writer, Sink *sink, const ow_tensor *tensor);
void flush_sink(ModelWriter *writer, Sink *sink);
_Noreturn void fail_to_write(ModelWriter *writer, const Sink *sink);

void put_integer(ModelWriter *writer, int number, int64_t value);
void put_real(ModelWriter *writer, int number, float value);
/* Of bytes that the caller puts next. */
void put_length(ModelWriter *writer, int number, size_t length);
void put_string(ModelWriter *writer, int number, Bytes bytes);
void put_text(ModelWriter *writer, int number, const char *text);
void put_fields(ModelWriter *writer, Fields fields);
/* Returns what end_message() takes. */
int begin_message(ModelWriter *writer, int number);
void end_message(ModelWriter *writer, int message);

#endif
