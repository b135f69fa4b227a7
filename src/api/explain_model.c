/* The regions and variants that a run of a model may go through, as text. Nothing runs. */
#include "api/model.h"
#include "backend/nest/review.h"
#include "call/module.h"
#include "compile/explore.h"

#include <inttypes.h>

typedef struct Explainer {
    const Feeds *feeds;
    Explanation *result;
    Exploration exploration;
    Text text;
} Explainer;

static const char *describe_hints(Context *context, const Case *own) {
    Text text = text_new(context);
    const Program *program = own->made.compiled.program;
    for (int i = 0; i < own->owner->region->sizes.count; i++)
        text_add(&text, "%s%s = %" PRId64, text.length ? ", " : "", own->owner->names[i],
                 own->made.hints[i]);
    for (int i = 0; i < own->reads.count; i++) {
        const Size *symbol = program->readings.items[i].symbol;
        if (symbol->nonnegative)
            text_add(&text, "%s%s = %s%" PRId64, text.length ? ", " : "", own->reads.items[i].name,
                     own->reads.items[i].is_negated ? "-" : "", symbol->hint);
    }
    return text.length ? format_text(context, " It is shown with %s.", text.bytes) : "";
}

static void count_kernels(Explanation *result, Compiled compiled, const Target *target) {
    KernelList kernels = review_kernels(compiled.program, compiled.kernels, target);
    result->plan_count++;
    EACH(item, kernels) {
        const Kernel *kernel = *item;
        Phase phase = kernel->phase;
        result->by_phase[phase]++;
        if (phase != EACH_CALL) continue;
        result->products += kernel->library || kernel->schedule.products.count;
        result->library_calls += kernel->library != NULL;
        result->slow += kernel->schedule.slow.count > 0;
    }
}

static void print_variant(Context *context, Explainer *explainer, const Case *own) {
    const Exploration *exploration = &explainer->exploration;
    Explanation *result = explainer->result;
    Text *text = &explainer->text;
    bool is_alone = exploration->variant_count == 1 && exploration->regions.count == 1;
    bool is_summary = same_text(result->form, "summary");
    bool has_headings = is_alone ? is_summary : !is_source_form(result->form);
    if (has_headings) {
        const char *conditions = describe_case(context, own);
        if (is_alone)
            text_add(text, "One plan");
        else
            text_add(text, "%sRegion %d: a plan", text->length ? "\n" : "", own->owner->number);
        if (own->made.is_for_class) conditions = "this class of sizes, faster than the general one";
        text_add(text, " serves %s.%s\n\n", *conditions ? conditions : "every run",
                 is_summary ? describe_hints(context, own) : "");
    }
    text_add(text, "%s",
             explain_compiled(own->made.compiled, exploration->target, result->form,
                              result->kernel_count));
    result->kernel_count += own->made.compiled.kernels.count;
    if (is_summary) count_kernels(result, own->made.compiled, exploration->target);
    if (!has_headings || is_alone) return;
    if (own->callee)
        text_add(text, "It calls %s.\n", describe_callee(context, own));
    else
        text_add(text, "It returns.\n");
}

static bool has_other_plans(const Exploration *exploration) {
    EACH(explored, exploration->regions) {
        if ((*explored)->is_partial) return true;
        EACH(own, (*explored)->cases)
            if (has_guesses(*own)) return true;
    }
    return false;
}

/* A region that a plan calls with guessed values, and that refuses them all; or NULL. */
static const Explored *find_unreached(const Exploration *exploration) {
    EACH(explored, exploration->regions) {
        EACH(own, (*explored)->cases) {
            const Explored *callee = (*own)->error || !has_guesses(*own) ? NULL : (*own)->callee;
            bool has_plan = !callee || !callee->cases.count;
            for (int i = 0; !has_plan && i < callee->cases.count; i++)
                has_plan = !callee->cases.items[i]->error;
            if (!has_plan) return callee;
        }
    }
    return NULL;
}

static void explain_regions(Context *context, void *state) {
    Explainer *explainer = state;
    Explanation *result = explainer->result;
    const Feeds *feeds = explainer->feeds;
    Region *region = feeds->region;
    Settings *settings = NEW(context, Settings);
    raise_unless_ok(context, read_compile_settings(settings, context->error));
    ow_device device = settings->device;
    const ow_tensor **operands = NEW_ARRAY(context, const ow_tensor *, region->operand_count);
    for (int i = region->operand_count - 1; i >= 0; i--) {
        operands[i] = &feeds->operands[i];
        if (feeds->operands[i].device != OW_CPU) device = feeds->operands[i].device;
    }
    Range *ranges = NEW_ARRAY(context, Range, region->sizes.count);
    for (int i = 0; i < region->sizes.count; i++)
        ranges[i] = result->is_free && result->is_free[i]
                        ? ANY_SIZE
                        : (Range){feeds->symbols[i], feeds->symbols[i]};
    Target target = explained_target(result->form, device, settings->target);
    explainer->exploration =
        (Exploration){region, ranges, operands, &target, &target, .follows_one_run = true};
    explore(context, &explainer->exploration);
    Text *text = &explainer->text;
    *text = text_new(context);
    bool is_source = is_source_form(result->form);
    EACH(explored, explainer->exploration.regions)
        EACH(own, (*explored)->cases)
            if (!(*own)->error) print_variant(context, explainer, *own);
    const Explored *unreached = find_unreached(&explainer->exploration);
    result->is_partial = unreached != NULL;
    if (!is_source && unreached)
        text_add(
            text,
            "\nRegion %d and what follows are not shown. Only a run can tell its sizes, and it "
            "refuses those that stand in for them: %s\n",
            unreached->number, unreached->cases.items[0]->error->message);
    if (!is_source && has_other_plans(&explainer->exploration))
        text_add(text,
                 "\nOther values, such as those that make a tensor empty, may have other plans.\n");
    hand_over_text(context, is_source ? source_file(context, text->bytes, &target) : text->bytes,
                   &result->text);
}

ow_status explain_feeds(Feeds *feeds, Explanation *explanation, ow_error *error) {
    Explainer explainer = {feeds, explanation};
    ow_status status = context_run(&feeds->arena, error, explain_regions, &explainer);
    if (status != OW_OK && !explanation->is_free)
        blame_sizes(feeds, explainer.exploration.culprit, error);
    return status;
}

ow_status ow_model_explain(ow_model *model, const ow_argument *feeds, int feed_count,
                           const char *form, char **text, ow_error *error) {
    if (text) *text = NULL;
    if (!model || feed_count < 0 || (feed_count && !feeds) || !form || !text)
        return fail(error, OW_ERR_ARGUMENT, "ow_model_explain: model, feeds, form or text is NULL");
    ow_error unwanted;
    if (!error) error = &unwanted;
    Feeds accepted = {model, feeds, feed_count};
    Explanation explanation = {form};
    ow_status status = accept_feeds(&accepted, false, error);
    if (status == OW_OK) status = explain_feeds(&accepted, &explanation, error);
    release_feeds(&accepted);
    *text = explanation.text;
    return status;
}
