/* What the parts of the reader share. */
#ifndef OW_ONNX_FORMAT_READER_H
#define OW_ONNX_FORMAT_READER_H

#include "base/text.h"
#include "onnx/format/wire.h"

/* The names that a graph defines. */
typedef struct NameScope {
    Graph *graph;
    Table values;
    struct NameScope *outer;
    int depth;
} NameScope;

typedef struct ModelReader {
    Context *context;
    Model *model;
    const char *file; /* where the bytes start */
    bool has_folder;  /* the model's path is that of a file */
    Table *opsets;    /* in force: domain to int */
    Table functions;  /* by domain, name and overload */
    Table data_files; /* location to Bytes */
    NameScope *scope;
    bool is_in_function;
} ModelReader;

/* wire.c */

PRINTF_LIKE(2) _Noreturn void refuse_model(const ModelReader *reader, const char *format, ...);

/* A message being read. */
typedef struct Message {
    const ModelReader *reader;
    const char *type; /* "NodeProto", for errors */
    Bytes rest;
    Field field; /* the present one */
} Message;

Message open_message(const ModelReader *reader, const char *type, Bytes bytes);
bool next_field(Message *message);
_Noreturn void refuse_field(const Message *message, const char *fault);

/* These refuse a field of another wire. */
Bytes field_bytes(const Message *message);
const char *field_text(const Message *message);
int64_t field_integer(const Message *message);
/* For take_number(). */
Bytes field_numbers(const Message *message, Wire wire);
void append_integers(const Message *message, IntegerList *list);
void keep_field(const Message *message, Fields *kept);
/* The last such field of a message, or "". */
const char *find_text(const ModelReader *reader, const char *type, Bytes bytes, int number);

/* read_weight.c */
Weight *read_weight(ModelReader *reader, Bytes bytes);
Weight *read_sparse_weight(ModelReader *reader, Bytes bytes);

/* read_files.c */
Bytes map_model_file(ModelReader *reader, const char *path);
Bytes copy_model_bytes(ModelReader *reader, Bytes bytes);
/* All of the file of external data that a weight names. */
Bytes map_data_file(ModelReader *reader, const Weight *weight, const char *location);

/* read_declared.c */
const Declared *read_declared(const ModelReader *reader, Bytes bytes, const char **name);

/* read_node.c: a node's outputs are defined first, as any node of the graph may read them. */
GraphNode *declare_node(ModelReader *reader, Bytes bytes);
void finish_node(ModelReader *reader, GraphNode *node, Bytes bytes);
Attribute read_attribute(ModelReader *reader, Bytes bytes);
const void **function_slot(ModelReader *reader, const char *domain, const char *name,
                           const char *overload);

/* read_graph.c */
Graph *read_graph(ModelReader *reader, Bytes bytes);
void read_function_body(ModelReader *reader, GraphFunction *function);
GraphValue *define_value(ModelReader *reader, const char *name);
/* In this graph or one around it; else NULL. */
GraphValue *find_value(const ModelReader *reader, const char *name);

#endif
