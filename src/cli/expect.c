/* run --expect: compares outputs with saved ones. */
#include "base/layout.h"
#include "base/scalar.h"
#include "cli/npy.h"
#include "cli/output.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

ow_status read_expected(const Outputs *outputs, const char *place, ow_error *error) {
    struct stat facts;
    if (stat(place, &facts) != 0)
        return fail(error, OW_ERR_FILE, "cannot read %s: %s", place, strerror(errno));
    bool is_folder = S_ISDIR(facts.st_mode);
    if (!is_folder && outputs->count != 1)
        return fail(error, OW_ERR_ARGUMENT,
                    "%s is one file, but there are %d outputs; give --expect a folder with a "
                    "NAME.npy for each",
                    place, outputs->count);
    for (Output *output = outputs->items; output < outputs->items + outputs->count; output++) {
        Path *path = &output->expected_path;
        if (is_folder)
            *path = path_of_output(place, output->name);
        else
            snprintf(path->text, sizeof path->text, "%s", place);
        TRY(read_npy(path->text, &output->expected, error));
    }
    return OW_OK;
}

static Tolerance tolerance_for(ow_type type, Tolerance given) {
    bool is_half = type == OW_F16 || type == OW_BF16;
    Tolerance usual = is_half ? (Tolerance){1e-2, 1e-2} : (Tolerance){1e-3, 1e-5};
    return (Tolerance){given.relative < 0 ? usual.relative : given.relative,
                       given.absolute < 0 ? usual.absolute : given.absolute};
}

static Number number_at(const ow_tensor *tensor, int64_t position) {
    return (Number){tensor->type, scalar_load(tensor->type, tensor_element(tensor, position))};
}

/* NaN is at no distance from NaN, and infinitely far from all else. */
static double distance(Number left, Number right) {
    double a = scalar_to_double(left.type, left.bits), b = scalar_to_double(right.type, right.bits);
    if (!type_is_float(left.type)) return left.bits == right.bits ? 0 : fmax(fabs(a - b), 1);
    if (a == b || (isnan(a) && isnan(b))) return 0;
    return isfinite(a) && isfinite(b) ? fabs(a - b) : INFINITY;
}

static bool is_tolerated(double error, Number expected, Tolerance tolerance) {
    if (error == 0) return true;
    if (!type_is_float(expected.type) || isinf(error)) return false;
    double magnitude = fabs(scalar_to_double(expected.type, expected.bits));
    return error <= tolerance.absolute + tolerance.relative * magnitude;
}

typedef struct Comparison {
    int64_t count, differing;
    double largest;   /* error of any element */
    double worst;     /* of those that differ */
    int64_t position; /* of that one */
} Comparison;

static Comparison compare_elements(const Output *output, Tolerance tolerance) {
    Comparison found = {span_of(output->tensor).count};
    for (int64_t i = 0; i < found.count; i++) {
        Number expected = number_at(&output->expected, i);
        double error = distance(number_at(output->tensor, i), expected);
        found.largest = fmax(found.largest, error);
        if (is_tolerated(error, expected, tolerance)) continue;
        found.differing++;
        if (error <= found.worst) continue;
        found.worst = error;
        found.position = i;
    }
    return found;
}

static Description describe_position(const ow_tensor *tensor, int64_t position) {
    int64_t subscripts[OW_MAX_RANK];
    for (int d = tensor->rank - 1; d >= 0; position /= tensor->shape[d--])
        subscripts[d] = position % tensor->shape[d];
    return describe_shape(OW_AUTO, tensor->rank, subscripts);
}

static void print_difference(const Output *output, Comparison found, Tolerance tolerance) {
    printf("differs in %" PRId64 " of %" PRId64 " elements", found.differing, found.count);
    if (type_is_float(output->tensor->type))
        printf(" (rtol %g, atol %g)", tolerance.relative, tolerance.absolute);
    printf("; the worst, at %s, is %s", describe_position(output->tensor, found.position).text,
           describe_number(number_at(output->tensor, found.position)).text);
    printf(" and should be %s\n",
           describe_number(number_at(&output->expected, found.position)).text);
}

static bool matches(const Output *output, Tolerance given) {
    Description actual = describe_tensor(output->tensor),
                expected = describe_tensor(&output->expected);
    printf("%s: %s ", output->name, actual.text);
    if (strcmp(actual.text, expected.text) != 0) {
        printf("differs from %s, which is %s\n", output->expected_path.text, expected.text);
        return false;
    }
    Tolerance tolerance = tolerance_for(output->tensor->type, given);
    Comparison found = compare_elements(output, tolerance);
    if (found.differing)
        print_difference(output, found, tolerance);
    else if (found.largest > 0)
        printf("matches; the largest error is %.3g\n", found.largest);
    else
        puts("matches exactly");
    return !found.differing;
}

int compare_outputs(const Outputs *outputs, Tolerance tolerance) {
    int differing = 0;
    for (int i = 0; i < outputs->count; i++) differing += !matches(&outputs->items[i], tolerance);
    return differing;
}
