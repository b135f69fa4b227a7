#include "lang/advice.h"

#include "base/types.h"

#include <string.h>

enum { LONGEST_NAME = 40, EDIT = 4, OTHER_CASE = 1 };

typedef struct Habit {
    const char *words; /* each between spaces */
    const char *advice;
    const char *expected; /* the start of what the parser wanted, or NULL for anything */
} Habit;

static const Habit names[] = {
    {" range arange ", "a range is written i in 0..n, and its index is a number"},
    {" reversed ", "a range may run backwards, as in i in N - 1..-1 step -1"},
    {" len shape size numel ", "name the extent in the signature, as in x: f32[N], and use N"},
    {" True False ", "write true and false"},
    {" float float32 ", "the float types are f16, bf16, f32 and f64"},
    {" int int32 int64 long ", "the integer types are i8 to i64 and u8 to u64"},
    {" average avg ", "write mean(i: x[i])"},
    {" dot einsum mm bmm inner outer tensordot ",
     "write sum(k: a[i, k] * b[k, j]), or matmul(a, b)"},
    {" rand random randn ", "write u = uniform([N], seed) or normal([N], seed), then use u[i]"},
    {" bit_count bitwise_count popcnt ", "did you mean popcount?"},
    {" arctan2 ", "did you mean atan2?"},
    {" expf logf sqrtf powf fabsf sinf cosf tanhf floorf fmaxf fminf ",
     "one name serves every type, as in exp, sqrt, abs and max"},
    {" maximum minimum ", "write max(a, b) or min(a, b)"},
    {" fmax nanmax ", "max(a, b) lets NaN win; to skip it, write where(a > b or b != b, a, b)"},
    {" fmin nanmin ", "min(a, b) lets NaN win; to skip it, write where(a < b or b != b, a, b)"},
    {" clip ", "write clamp(a, low, high)"},
    {" zeros ", "fill a tensor by a formula, as in t[i in 0..N] = f32(0)"},
    {" ones ", "fill a tensor by a formula, as in t[i in 0..N] = f32(1)"},
    {" full ", "fill a tensor by a formula, as in t[i in 0..N] = f32(value)"},
    {" ln ", "did you mean log?"},
    {" power square ", "write pow(a, b), or a * a"},
    {" select ", "did you mean where?"},
    {" pi ", "write its digits: 3.141592653589793"},
    /* These are not misspelt, though a function with another meaning has nearly the name. */
    {" log10 ", "write log(a) / log(10)"},
    {" exp10 ", "write pow(10, a)"},
    {" tan ", "write sin(a) / cos(a)"},
    {" sinh ", "write (expm1(a) - expm1(-a)) / 2"},
    {" cosh ", "write (exp(a) + exp(-a)) / 2"},
    {" asin arcsin ", "write atan(a / sqrt((1 - a) * (1 + a)))"},
    {" acos arccos ", "write 2 * atan(sqrt((1 - a) / (1 + a)))"},
    {" atanh arctanh ", "write (log1p(a) - log1p(-a)) / 2"},
    {" sign sgn ", "write where(a > 0, 1, where(a < 0, -1, a))"},
    {" mod remainder ", "write a % b, or for floats a - b * (a // b)"},
    {" asinh acosh erfinv erfcx sinc sinpi cospi cbrt modf cummax cummin nansum "
     "celu selu prelu rrelu relu6 glu softmin logit logsigmoid ",
     "write out its formula"}};

static const Habit words[] = {
    {" def fn func function void ", "an operator starts with 'op'", "'op'"},
    {" import from include ", "the standard operators need no import", "'op'"},
    {" return ", "results are named in the signature, and written like any tensor", "a statement"},
    {" elif elsif ", "write 'else if'", "a statement"},
    {" else ", "it must follow the '}' of an 'if'", "a statement"},
    {" op ", "the operator before lacks a '}'", "a statement"},
    {" do loop repeat until ", "write 'while true { ... }', with 'if done { break }' inside",
     "a statement"},
    {" let var const auto float int ", "a name is defined just by writing it", "a statement"},
    {" assert ", "write: require condition, \"message\"", "a statement"},
    {" pass ", "a block may be empty", "a statement"},
    {" : ", "a block goes between braces", "'{'"},
    {" else ", "to choose between values, write where(condition, a, b)", "'{'"},
    {" if ", "to choose between values, write where(condition, a, b)", NULL},
    {" for ", "a reduction names its indices first, as in sum(i: x[i])", "','"},
    {" = ", "compare with '=='", "'{'"},
    {" = ", "compare with '=='", "','"},
    {" = ", "compare with '=='", "')'"},
    {" = ", "a range leaves out its end, so 0..N + 1 includes N", "an expression"},
    {" + ", "to count up, write += 1", "'='"},
    {" as ", "a cast is written f32(a)", NULL},
    {" @ ", "a matrix product is sum(k: a[i, k] * b[k, j]), or matmul(a, b)", NULL},
    {" float float32 ", "did you mean f32?", "a type"},
    {" double float64 ", "did you mean f64?", "a type"},
    {" half float16 ", "did you mean f16?", "a type"},
    {" int int32 ", "did you mean i32?", "a type"},
    {" long int64 ", "did you mean i64?", "a type"},
    {" T ", "declare a type variable after the operator's name, as in op f<T>(...)", "a type"}};

static const struct {
    const char *mark, *message;
} marks[] = {{"!=", NULL},
             {"..", NULL},
             {"&&", "unexpected '&&'; write 'and'"},
             {"?,", NULL},
             {"?]", NULL},
             {"||", "unexpected '||'; write 'or'"},
             {"!", "unexpected '!'; write 'not'"},
             {">>>", "unexpected '>>>'; '>>' shifts in zeros if the type is unsigned"},
             {":=", "unexpected ':='; write '='"},
             {"\\", "unexpected '\\'; a statement may go on in the next line without it"},
             {"/*", "unexpected '/*'; '#' starts a comment"},
             {"?", "unexpected '?'; write where(condition, a, b)"},
             {"'", "a message goes between double quotes"},
             {".", "unexpected '.'; there are no methods or modules: write exp(x[i]) or "
                   "sum(i: x[i]), and name extents in the signature, as in x: f32[N]"}};

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

static int least(int first, int second) {
    return first < second ? first : second;
}

static int change_cost(char from, char to) {
    if (from == to) return 0;
    return (from ^ to) == 'a' - 'A' ? OTHER_CASE : EDIT;
}

/* An edit adds, drops or changes a letter, or swaps two neighbours. */
static int edit_distance(const char *from, int from_length, const char *to, int to_length) {
    int cost[LONGEST_NAME + 1][LONGEST_NAME + 1];
    for (int i = 0; i <= from_length; i++) {
        for (int j = 0; j <= to_length; j++) {
            int best = EDIT * (i + j);
            if (i > 0 && j > 0)
                best = least(EDIT + least(cost[i - 1][j], cost[i][j - 1]),
                             cost[i - 1][j - 1] + change_cost(from[i - 1], to[j - 1]));
            if (i > 1 && j > 1 && from[i - 1] == to[j - 2] && from[i - 2] == to[j - 1])
                best = least(best, EDIT + cost[i - 2][j - 2]);
            cost[i][j] = best;
        }
    }
    return cost[from_length][to_length];
}

void consider_name(Suggestion *suggestion, const char *name) {
    int wanted_length = (int)strnlen(suggestion->wanted, LONGEST_NAME + 1);
    int length = (int)strnlen(name, LONGEST_NAME + 1);
    if (wanted_length > LONGEST_NAME || length > LONGEST_NAME) return;
    int distance = edit_distance(suggestion->wanted, wanted_length, name, length);
    int edits_allowed = (wanted_length + 1) / 3;
    if (distance == 0 || distance / EDIT > edits_allowed) return;
    if (suggestion->closest && suggestion->distance <= distance) return;
    suggestion->closest = name;
    suggestion->distance = distance;
}

static const char *find_habit(Context *context, const Habit *habits, int count, const char *word,
                              const char *expected) {
    size_t length = strlen(word);
    for (const Habit *habit = habits; habit < habits + count; habit++) {
        if (habit->expected && !starts_with(expected, habit->expected)) continue;
        for (const char *space = habit->words; space[1]; space = strchr(space + 1, ' '))
            if (starts_with(space + 1, word) && space[length + 1] == ' ')
                return format_text(context, "; %s", habit->advice);
    }
    return "";
}

const char *advice_on_name(Context *context, const Suggestion *suggestion) {
    const char *advice = find_habit(context, names, COUNT_OF(names), suggestion->wanted, "");
    if (*advice || !suggestion->closest) return advice;
    return format_text(context, "; did you mean %s?", suggestion->closest);
}

const char *advice_on_word(Context *context, const char *expected, const char *word) {
    return find_habit(context, words, COUNT_OF(words), word, expected);
}

const char *advice_on_suffix(Context *context, const char *number, const char *suffix) {
    if (suffix[0] == '_' && is_digit(suffix[1])) return "write its digits without '_'";
    if (suffix[strspn(suffix, "fFuUlL")] && type_named(suffix + (suffix[0] == '_')) == OW_AUTO)
        return format_text(context, "to multiply, write %s * %s", number, suffix);
    return format_text(
        context, "write %s alone, which takes the type of its place, or a cast such as f32(%s)",
        number, number);
}

const char *advice_on_mark(const char *text) {
    for (int i = 0; i < COUNT_OF(marks); i++)
        if (starts_with(text, marks[i].mark)) return marks[i].message;
    return NULL;
}
