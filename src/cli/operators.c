/* opweld operators: the table of rules, as the page docs/onnx-operators.md. */
#include "cli/commands.h"
#include "cli/json.h"
#include "onnx/rules/rules.h"

#include <stdio.h>
#include <string.h>

/* The first in alphabetical order after `op`, or NULL. */
static const Rule *rule_after(const char *domain, const char *op) {
    const Rule *next = NULL;
    for (int i = 0; rule_at(domain, i); i++) {
        const Rule *rule = rule_at(domain, i);
        if (strcmp(rule->op, op) > 0 && (!next || strcmp(rule->op, next->op) < 0)) next = rule;
    }
    return next;
}

static void print_rules(const char *domain) {
    for (const Rule *rule = rule_after(domain, ""); rule; rule = rule_after(domain, rule->op)) {
        printf("| %s | ", rule->op);
        if (!*domain) printf("%d | ", rule->since);
        printf("%d", rule->least_inputs);
        if (rule->most_inputs == ANY_NUMBER)
            printf(" or more");
        else if (rule->most_inputs > rule->least_inputs)
            printf(" to %d", rule->most_inputs);
        puts(" |");
    }
}

static void print_exclusion(const Exclusion *exclusion) {
    printf("| %s | ", exclusion->kind);
    for (const char *letter = exclusion->ops + 1; *letter; letter++) {
        if (*letter == ' ' && letter[1]) putchar(',');
        putchar(*letter);
    }
    puts("|");
}

static void print_as_json(const char *domain) {
    for (const Rule *rule = rule_after(domain, ""); rule; rule = rule_after(domain, rule->op)) {
        json_open(NULL, '{');
        json_text("operator", rule->op);
        json_text("domain", domain);
        json_integer("from_opset", rule->since);
        json_integer("least_inputs", rule->least_inputs);
        if (rule->most_inputs == ANY_NUMBER)
            json_text("most_inputs", NULL);
        else
            json_integer("most_inputs", rule->most_inputs);
        json_close('}');
    }
}

void command_operators(bool is_json) {
    if (is_json) {
        json_open(NULL, '[');
        print_as_json("");
        print_as_json(PREVIEW_DOMAIN);
        print_as_json(ML_DOMAIN);
        print_as_json(MICROSOFT);
        json_close(']');
        return;
    }
    int count = 0;
    while (rule_at("", count)) count++;
    printf(
        "# ONNX operators\n\n"
        "`opweld operators` prints this page from the table of rules.\n\n"
        "## Supported\n\n"
        "These %d operators of the default domain run, fold and have their shapes inferred, from\n"
        "the opset shown up to opset %d.\n\n"
        "| Operator | From opset | Inputs |\n|---|---|---|\n",
        count, NEWEST_OPSET);
    print_rules("");
    printf("\n## Preview\n\n"
           "These are in the domain `" PREVIEW_DOMAIN "`.\n\n"
           "| Operator | Inputs |\n|---|---|\n");
    print_rules(PREVIEW_DOMAIN);
    printf("\n## Classic models\n\n"
           "These are in the domain `" ML_DOMAIN
           "`. `ZipMap` runs too, if it gives an output of the\n"
           "model. `CastMap` and `DictVectorizer`, which take maps, are refused.\n\n"
           "| Operator | Inputs |\n|---|---|\n");
    print_rules(ML_DOMAIN);
    printf("\n## ONNX Runtime's operators\n\n"
           "ONNX Runtime's optimisers, quantisers and model builder write these, in the domain\n"
           "`" MICROSOFT "`. Any other operator of that domain is refused.\n\n"
           "| Operator | Inputs |\n|---|---|\n");
    print_rules(MICROSOFT);
    printf("\n## Not supported\n\n"
           "A model with one of these is refused when it is loaded. `fold` leaves them as they "
           "are.\n\n"
           "| Kind | Operators |\n|---|---|\n");
    for (const Exclusion *exclusion = exclusions; exclusion->kind; exclusion++)
        print_exclusion(exclusion);
}
