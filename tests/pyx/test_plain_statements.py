"""One effect to a statement, in all the C++.

Compilers warn of too little of this, so it is read off the text. clang-format makes that possible: it puts spaces
round every binary operator, and none before the arguments of a template.
"""

import re

import pytest
from support import ROOT

IGNORED = re.compile(
    r"'\\?.'|" r'//.*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|^#(?:.*\\\n)*.*|\b(?:UNROLLED|WHOLLY_UNROLLED)\b', re.MULTILINE
)
TEMPLATE_ARGUMENTS = re.compile(r"(?:(?<=[\w\]])|(?<=template ))<(?:[^<>;]| [<>]+=? )*(?<! )>")
HEAD = re.compile(
    r"\s*(?:else\b|do\b|\[\]|alignas\(\)|(?:case [\w:]+|default|public|private|protected):|"
    r"(?:if|for|while)( constexpr)? \(\))"
)
DECLARATION = re.compile(r"\s*(?!return\b|throw\b)~?[\w:]+(?:(?:\(\))?[*&.]*\s+[*&]*(?:[\w:]|\[\]|\{\})|\(\)\s*:)")
ASSIGNMENT = re.compile(r"\s(?:[-+*/%&|^]|<<|>>)?=\s")
STEP = re.compile(r"\+\+|--")


def faults(source):
    """The line and the kind of each."""
    found, line, levels = [], 1, [""]  # the text so far within each open bracket, with closed ones emptied
    for piece in re.split(r"([()\[\]{};\n])", IGNORED.sub(lambda match: "\n" * match[0].count("\n"), source)):
        line += piece == "\n"
        if piece in ("(", "[", "{"):
            levels[-1] += piece
            levels.append("")
        elif piece in (")", "]", "}"):
            inside = levels.pop()
            found += [(line, fault) for fault in in_parentheses(levels[-1], inside) if piece == ")"]
            ends_block = (
                piece == "}"
                and re.search(r"\s\{$", levels[-1])
                and not re.search(r"=|\b(?:return|struct)\b", levels[-1])
            )
            levels[-1] = "" if ends_block else levels[-1] + piece
        elif piece == ";" and not (len(levels) > 1 and levels[-2].endswith("(")):
            found += [(line, fault) for fault in in_statement(levels[-1])]
            levels[-1] = ""
        else:
            levels[-1] += piece
    return found


def without_templates(text):
    while TEMPLATE_ARGUMENTS.search(text):
        text = TEMPLATE_ARGUMENTS.sub("", text)
    return text


def in_statement(text):
    text = without_templates(text)
    while head := HEAD.match(text):
        text = text[head.end() :]
    if "," in text and not DECLARATION.match(text):
        yield "a comma operator"
    elif any(len(ASSIGNMENT.findall(part)) > 1 for part in text.split(",")):
        yield "a chain of assignments"


def in_parentheses(before, text):
    parts = without_templates(text).split(";")
    if re.search(r"\b(?:if|while|for) \($", before):
        condition = parts[-1] if len(parts) < 3 else parts[1]
        if (
            STEP.search(condition)
            or "," in condition
            or (ASSIGNMENT.search(condition) and not DECLARATION.match(condition))
        ):
            yield "an effect within a condition"
    elif any(ASSIGNMENT.search(part) and not DECLARATION.match(part) for part in parts[0].split(",")):
        yield "an assignment within an expression"


def test_every_file():
    paths = sorted((ROOT / "pyx").rglob("*.[ch]pp"))
    assert paths
    assert [
        f"{path.relative_to(ROOT)}:{line}: {fault}" for path in paths for line, fault in faults(path.read_text())
    ] == []


@pytest.mark.parametrize(
    "code",
    [
        "a = 1, b = 2;",
        "if (x < y) first(), second<A, B>();",
        "return a += 1, b;",
        "a = b = 0;",
        "if (starts && (left = taps - 1)) run();",
        "while (left--) run();",
        "for (int d = rank; d--;) run(d);",
        "run(rows = take());",
    ],
)
def test_what_is_refused(code):
    assert len(faults(f"void f() {{ {code} }}")) == 1


def test_what_is_allowed():
    code = """template <class A, int N = 1> void f(int a = 0) {
        const i64 *x = g<A, N>(1, 2), y = x[0] < 2;
        for (int i = 0, j = 1; i < y; i++, j += 2) list[count++] = {i, j};
        if (const i64 left = y - 1; left > 0) return run<1, 2>([&] { y = 0; }, 3);
    }"""
    assert faults(code) == []
