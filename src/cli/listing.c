#include "cli/listing.h"

#include "ir/print.h"

#include <stdio.h>
#include <string.h>

enum { INDENT = 4, FEW_PORTS = 4, MOST_ATOMS_SHOWN = 24, MOST_ELEMENTS_SHOWN = 8 };

static const void **fault_slot(Listing *listing, const GraphNode *node) {
    return table_slot(listing->inference.context, &listing->faults, (const void *)&node,
                      sizeof(const GraphNode *));
}

static void infer_nodes(Inference *inference, Graph *graph) {
    EACH(node, graph->nodes) {
        const char *fault = infer_node(inference, *node);
        *fault_slot((Listing *)inference, *node) = fault;
    }
}

const char *infer_listing(Listing *listing, Graph *graph) {
    listing->inference.visit = infer_nodes;
    infer_nodes(&listing->inference, graph);
    EACH(node, graph->nodes) {
        const char *fault = *fault_slot(listing, *node);
        if (fault)
            return format_text(listing->inference.context, "%s: %s", describe_node(*node).text,
                               fault);
    }
    return NULL;
}

/* Sizes share their parts, so one may take far more text than memory. */
static bool is_showable(const Size *size, int *atoms_left) {
    EACH(term, size->terms) {
        EACH(factor, term->factors) {
            const Size *atom = *factor;
            if (--*atoms_left < 0 || (atom->kind == SIZE_SYMBOL && same_text(atom->name, "?")))
                return false;
            if (atom->left && !is_showable(atom->left, atoms_left)) return false;
            if (atom->right && !is_showable(atom->right, atoms_left)) return false;
        }
    }
    return true;
}

static void print_sizes(Listing *listing, SizeList sizes) {
    putchar('[');
    for (int i = 0; i < sizes.count; i++) {
        bool shows = is_showable(sizes.items[i], &(int){MOST_ATOMS_SHOWN});
        printf("%s%s", i ? ", " : "",
               shows ? print_size(listing->inference.context, sizes.items[i]) : "?");
    }
    putchar(']');
}

static void print_typed(Listing *listing, const GraphValue *value) {
    const Array *array = inferred(&listing->inference, value);
    printf("%s: %s", value->name, array ? ow_type_name(array->type) : "?");
    if (array) print_sizes(listing, array->shape);
}

/* A weight has no line of its own, so its type is given where it is read. */
static void print_values(Listing *listing, ValueList values, bool are_new) {
    for (int i = 0; i < values.count; i++) {
        const GraphValue *value = values.items[i];
        if (i) fputs(", ", stdout);
        if (value && (are_new || is_constant(value)))
            print_typed(listing, value);
        else
            fputs(value ? value->name : "_", stdout);
    }
}

static void print_ports(Listing *listing, const char *kind, PortList ports, int depth) {
    EACH(port, ports) {
        if (listing->is_brief && port - ports.items == FEW_PORTS && ports.count > FEW_PORTS + 1) {
            printf("and %d more %ss\n", ports.count - FEW_PORTS, kind);
            return;
        }
        printf("%*s%s ", INDENT * depth, "", kind);
        print_typed(listing, port->value);
        putchar('\n');
    }
}

static void print_indented(const char *text, int depth) {
    while (*text) {
        int length = (int)strcspn(text, "\n");
        printf("%*s%.*s\n", length ? INDENT * depth : 0, "", length, text);
        text += length + (text[length] == '\n');
    }
}

/* Those of a short list of integers, if inference has followed them. */
static SizeList elements_of(const Array *array) {
    if (!array || !array->elements || rank_of(array) > 1) return (SizeList){0};
    int64_t count = rank_of(array) ? array->shape.items[0]->hint : 1;
    return (SizeList){array->elements, count <= MOST_ELEMENTS_SHOWN ? (int)count : 0};
}

static void print_work(Listing *listing, const GraphNode *node, int depth) {
    Context *context = listing->inference.context;

    const char *fault = *fault_slot(listing, node);
    SizeList elements = elements_of(inferred(&listing->inference, node_output(node, 0)));
    if (elements.count) {
        printf("%*sholds ", INDENT * depth, "");
        print_sizes(listing, elements);
        putchar('\n');
    }
    if (fault) print_indented(format_text(context, "cannot run: %s", fault), depth);
}

static void print_graph(Listing *listing, const Graph *graph, int depth);

static void print_node(Listing *listing, const GraphNode *node, int depth) {
    printf("%*s", INDENT * depth, "");
    print_values(listing, node->outputs, true);
    printf(" = %s%s%s(", node->domain, *node->domain ? "." : "", node->op);
    print_values(listing, node->inputs, false);
    printf(")%s%s\n", *node->name ? "  # " : "", node->name);
    print_work(listing, node, depth + 1);
    EACH(attribute, node->attributes) {
        EACH(graph, attribute->graphs) {
            printf("%*s%s:\n", INDENT * (depth + 1), "", attribute->name);
            print_graph(listing, *graph, depth + 2);
        }
    }
}

static void print_graph(Listing *listing, const Graph *graph, int depth) {
    print_ports(listing, "input", graph->inputs, depth);
    if (!listing->is_brief)
        EACH(node, graph->nodes) print_node(listing, *node, depth);
    print_ports(listing, "output", graph->outputs, depth);
}

void print_listing(Listing *listing, const Graph *graph) {
    print_graph(listing, graph, 0);
}
