/* Prints the trained curve at the numbers on the command line. */
#include "curve.h"

#include <stdio.h>
#include <stdlib.h>

static const char *predict(const curve_weights *weights, const char *text) {
    char *end;
    float x = strtof(text, &end), y;
    if (end == text || *end) return "an argument is not a number";
    curve_sizes sizes = {1}; /* one point */
    const char *why = NULL;
    size_t bytes;
    if (curve_measure(&sizes, NULL, &bytes, &why)) return why;
    void *workspace = malloc(bytes);
    curve_status status = curve_run(weights, &sizes, &(curve_inputs){&x}, &(curve_outputs){&y},
                                    workspace, bytes, &why);
    free(workspace);
    if (status) return why;
    printf("%.3f\n", y);
    return NULL;
}

int main(int count, char **arguments) {
    curve_weights weights;
    const char *why = "usage: predict WEIGHTS NUMBER...";
    if (count > 2 && !curve_load(&weights, arguments[1], &why)) {
        why = NULL;
        for (int i = 2; i < count && !why; i++) why = predict(&weights, arguments[i]);
        curve_close(&weights);
    }
    if (why) (void)fprintf(stderr, "predict: %s\n", why);
    return why != NULL;
}
