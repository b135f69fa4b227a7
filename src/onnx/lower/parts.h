/* What welding a graph and welding an operator share. */
#ifndef OW_ONNX_LOWER_PARTS_H
#define OW_ONNX_LOWER_PARTS_H

#include "onnx/lower/weld.h"

/* `trace` lives in the arena, and the weld takes over what it makes. */
void start_weld(Weld *weld, Symbols *symbols, Trace *trace);
SizeList shape_of_input(Weld *weld, int position);
Array *add_input(Weld *weld, int position);
void add_output(Weld *weld, const char *name, Array *array);

void weld_graph(Weld *weld);
void weld_operator(Weld *weld);

#endif
