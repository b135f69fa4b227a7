/* The plans that a run of a model would go through, as text. Nothing runs. */
#include "api/model.h"
#include "base/layout.h"
#include "call/module.h"

typedef struct Explainer {
    Example example; /* first, as its hook gets that address */
    const Feeds *feeds;
    const ow_tensor **operands; /* by slot; NULL for one that a region computes */
    const char *form;
    char **text;
} Explainer;

static bool read_feed(Context *context, Example *example, const Reading *reading, Bits *element) {
    const ow_tensor *feed = ((Explainer *)example)->operands[reading->operand->slot];
    (void)context;
    if (!feed || feed->device != OW_CPU || !feed->data) return false;
    int64_t position = reading->offset / type_size(feed->type);
    if (position < 0 || position >= span_of(feed).count) return false;
    *element = scalar_load(feed->type, tensor_element(feed, position));
    return true;
}

static Region *follow_call(Context *context, Explainer *explainer, const Region *region,
                           Specialized made) {
    const Step *call = plan_last_step(made.compiled.plan);
    int64_t *symbols = NEW_ARRAY(context, int64_t, call->sizes.count);
    const ow_tensor **operands = NEW_ARRAY(context, const ow_tensor *, call->buffers.count);
    for (int i = 0; i < call->sizes.count; i++) symbols[i] = made.registers[call->sizes.items[i]];
    for (int i = 0; i < call->buffers.count; i++)
        if (call->buffers.items[i] < region->operand_count)
            operands[i] = explainer->operands[call->buffers.items[i]];
    explainer->example.symbols = symbols;
    explainer->operands = operands;
    return call->callee;
}

static void explain_regions(Context *context, void *state) {
    Explainer *explainer = state;
    const Feeds *feeds = explainer->feeds;
    Settings *settings = NEW(context, Settings);
    raise_unless_ok(context, read_compile_settings(settings, context->error));
    ow_device device = settings->device;
    explainer->operands = NEW_ARRAY(context, const ow_tensor *, feeds->region->operand_count);
    for (int i = feeds->region->operand_count - 1; i >= 0; i--) {
        explainer->operands[i] = &feeds->operands[i];
        if (feeds->operands[i].device != OW_CPU) device = feeds->operands[i].device;
    }
    Target target = explained_target(explainer->form, device, settings->target);
    bool is_source = is_source_form(explainer->form);
    Text text = text_new(context);
    Table seen = {0};
    int kernel_count = 0, number = 0;
    for (Region *region = feeds->region; region; number++) {
        const void **slot = table_slot(context, &seen, (const void *)&region, sizeof(Region *));
        if (*slot) break;
        *slot = region;
        Specialized made =
            specialize_for_class(context, region, &explainer->example, &target, &target);
        region = follow_call(context, explainer, region, made);
        if (!is_source && (region || number))
            text_add(&text, "%sregion %d\n", number ? "\n" : "", number);
        text_add(&text, "%s",
                 explain_compiled(made.compiled, &target, explainer->form, kernel_count));
        kernel_count += made.compiled.kernels.count;
    }
    hand_over_text(context, is_source ? source_file(context, text.bytes, &target) : text.bytes,
                   explainer->text);
}

ow_status ow_model_explain(ow_model *model, const ow_argument *feeds, int feed_count,
                           const char *form, char **text, ow_error *error) {
    if (text) *text = NULL;
    if (!model || feed_count < 0 || (feed_count && !feeds) || !form || !text)
        return fail(error, OW_ERR_ARGUMENT, "ow_model_explain: model, feeds, form or text is NULL");
    ow_error unwanted;
    if (!error) error = &unwanted;
    Feeds accepted = {model, feeds, feed_count};
    ow_status status = accept_feeds(&accepted, false, error);
    if (status == OW_OK) {
        Explainer explainer = {
            {accepted.symbols, read_feed}, &accepted, .form = form, .text = text};
        status = context_run(&accepted.arena, error, explain_regions, &explainer);
        if (status != OW_OK) blame_sizes(&accepted, explainer.example.culprit, error);
    }
    release_feeds(&accepted);
    return status;
}
