"""The `.ow` text of a program."""

from .tree import (
    COMPARISONS,
    ZERO,
    Apply,
    Call,
    Cast,
    Exit,
    Formula,
    If,
    Literal,
    Load,
    Loop,
    Name,
    Reduce,
    ScalarCall,
    Table,
    Tile,
    View,
    While,
    find,
    inputs_of,
    size_parameters,
    written,
)

ARITHMETIC = ("+", "-", "*", "/", "//", "%", "**", "&", "|", "^", "<<", ">>")
INFIX = (*ARITHMETIC, "and", "or", *COMPARISONS)
PREFIX = {"negate": "-", "not": "not ", "~": "~"}
# A callee has other names for the caller's sizes.
CALLEE_SIZES = str.maketrans("NMKL", "MKLN")


def listed(nodes):
    return ", ".join(map(expression, nodes))


def number(literal):
    return str(literal.value).lower()


def operands_of(node):
    """A last operand that is a literal takes its type from the one before it."""
    texts = [expression(operand) for operand in node.operands]
    if len(texts) > 1 and isinstance(node.operands[-1], Literal):
        last = node.operands[-1]
        texts[-1] = hex(last.value) if node.op in "&|^" and last.type != "bool" else number(last)
    if node.op not in (*INFIX, *PREFIX):
        return texts
    return [
        f"({text})" if isinstance(operand, Apply) and operand.op in (*INFIX, *PREFIX) else text
        for operand, text in zip(node.operands, texts, strict=True)
    ]


def explicit(item):
    step = f" step {item.step}" * (item.step != 1)
    return f"{item.name} in {expression(item.start)}..{expression(item.end)}{step}"


def extents_under(item, users):
    """Of the dimensions whose whole subscript the index is."""
    return {
        extent
        for load in find(Load, users)
        for subscript, extent in zip(load.subscripts, load.tensor.shape, strict=True)
        if subscript == item.index
    }


def binder(item, users):
    """The bare index, if the dimensions whose whole subscript it is give its range."""
    is_given = item.start == ZERO and extents_under(item, users) == {item.end}
    return item.name if is_given else explicit(item)


def expression(node):
    match node:
        case Name():
            return node.name
        case Literal():
            return number(node) if node.type in ("size", "bool") else f"{node.type}({number(node)})"
        case Load():
            return node.tensor.name + (f"[{listed(node.subscripts)}]" if node.subscripts else "")
        case Cast():
            return f"{node.type}({expression(node.operand)})"
        case Reduce():
            indices = ", ".join(binder(item, node.body) for item in node.ranges)
            return f"{node.op}({indices}: {expression(node.body)})"
        case ScalarCall():
            return f"{node.name}({listed(argument.value for argument in node.arguments)})"
        case Apply() if node.op in INFIX:
            return f" {node.op} ".join(operands_of(node))
        case Apply() if node.op in PREFIX:
            return PREFIX[node.op] + operands_of(node)[0]
    return f"{node.op}({', '.join(operands_of(node))})"


def formula(node, results):
    target, value = node.target, node.value
    is_new = node.defines and target.tensor not in results
    binders = {item.index: binder(item, value if is_new else node) for item in node.ranges}
    subscripts = [binders.pop(item, None) or expression(item) for item in target.subscripts]
    left = target.tensor.name + (f"[{', '.join(subscripts)}]" if subscripts else "")
    if isinstance(value, Apply) and value.op in ARITHMETIC and value.operands[0] == target:
        return f"{left} {value.op}= {expression(value.operands[1])}"
    return f"{left} = {expression(value)}"


def call(node):
    arguments = [tensor.name for tensor in inputs_of(node)]
    arguments += [f"{name.translate(CALLEE_SIZES)} = {name}" for name in size_parameters(node)]
    names = ", ".join(result.name for result in node.results)
    return (f"{names} = " if names else "") + (
        node.spelling or f"{node.name}({', '.join(arguments)})"
    )


def entries(table, part):
    if isinstance(part, tuple):
        return f"[{', '.join(entries(table, item) for item in part)}]"
    literal = Literal(part, table.tensor.type)
    return expression(literal) if table.is_typed else number(literal)


def statement(node, results):
    match node:
        case Formula():
            return formula(node, results)
        case View():
            rest = map(str, node.axes) if node.axes else map(expression, node.tensor.shape)
            return f"{node.tensor.name} = {node.kind}({', '.join([node.source.name, *rest])})"
        case Loop():
            return f"for {', '.join(map(explicit, node.ranges))} {block(node.body, results)}"
        case While():
            return f"while {expression(node.condition)} {block(node.body, results)}"
        case Exit():
            return node.word
        case Table():
            return f"{node.tensor.name} = {entries(node, node.entries)}"
        case If():
            otherwise = f" else {block(node.otherwise, results)}" if node.otherwise else ""
            return f"if {expression(node.condition)} {block(node.body, results)}{otherwise}"
        case Tile():
            return f"tile {node.tensor.name}[{node.dimension}] ({node.rule})"
    return call(node)


def block(body, results):
    lines = "\n".join(statement(node, results) for node in body).splitlines()
    return "{\n" + "".join(f"    {line}\n" for line in lines) + "}"


def declaration(tensor, is_mutable=False):
    return f"{tensor.name}: {'mut ' * is_mutable}{tensor.type}[{listed(tensor.shape)}]"


def definition(name, program):
    parameters = [declaration(item, item in written(program.body)) for item in inputs_of(program)]
    parameters += [f"{size}: size" for size in size_parameters(program)]
    results = f" -> ({', '.join(map(declaration, program.results))})" if program.results else ""
    return f"op {name}({', '.join(parameters)}){results} {block(program.body, program.results)}\n"


def scalar_definition(node):
    parameters = [argument.target.tensor for argument in node.arguments]
    declared = ", ".join(f"{tensor.name}: {tensor.type}" for tensor in parameters)
    body = block(node.statements, [node.result])
    return f"op {node.name}({declared}) -> ({node.result.name}: {node.type}) {body}\n"


def text_of(program):
    """The program is the operator `f`."""
    callees = [node for node in find(Call, program) if not node.spelling]
    texts = [definition(node.name, node).translate(CALLEE_SIZES) for node in callees]
    texts += dict.fromkeys(node.definition for node in find(Call, program))
    texts += dict.fromkeys(map(scalar_definition, find(ScalarCall, program)))
    return "".join(texts) + definition("f", program)
