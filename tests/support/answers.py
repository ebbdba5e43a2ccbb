"""Long answers of each shape, and what a browser makes of the edits in which one is streamed."""

import re


def _words(count, start=0):
    return " ".join(
        f"**bold {n}**," if n % 23 == 0 else f"`c{n}`" if n % 37 == 0 else f"word{n}"
        for n in range(start, start + count)
    )


# Each takes about how many words to write.
SHAPES = {
    "prose": lambda size: "\n\n".join(f"{_words(40, n)}." for n in range(0, size, 40)),
    "one paragraph": lambda size: f"{_words(size)}.",
    "a paragraph of lines": lambda size: "\n".join(_words(8, n) for n in range(0, size, 8)),
    "a paragraph with no spaces": lambda size: "水壶周一发货、" * (size // 2),
    "table": lambda size: "| A | B |\n|---|--:|\n" + "\n".join(f"| {_words(4, n)} | {n} |" for n in range(0, size, 8)),
    "list": lambda size: "\n".join(f"{n // 8 + 1}. {_words(7, n)}" for n in range(0, size, 8)),
    "nested list": lambda size: "- Top\n" + "\n".join(f"  - {_words(7, n)}" for n in range(0, size, 8)),
    "quotation": lambda size: "\n>\n".join(f"> {_words(20, n)}" for n in range(0, size, 20)),
    "code block": lambda size: "```py\n" + "".join(f"def f(*a):\n    a[{n}]\n\n" for n in range(0, size, 5)) + "```",
    "formulas": lambda size: " ".join(f"So $x_{n}^2$ is \\(a*{n}\\), for $5 or $6," for n in range(0, size, 8)),
    "formulas on lines": lambda size: "\n".join(f"So\n$$\na_{n}\n- b\n=\nc\n$$" for n in range(0, size, 8)),
    "addresses": lambda size: " ".join(f"see https://example.com/a_{n}_b.html now," for n in range(0, size, 4)),
    "one line of code": lambda size: "```\n" + "".join(f'{{"a":[{n}]}},' for n in range(0, size, 2)) + "\n```",
}


def pieces_of(text):
    return re.findall(r"\s*\S{1,6}|\s+", text)


class Shown:
    """As `static/js/answer.js` would show it."""

    def __init__(self):
        self.marks = []

    def edit(self, edit):
        assert edit.get("drop", 0) <= len(self.marks)
        del self.marks[0 if edit.get("anew") else len(self.marks) - edit["drop"] :]
        for depth, node in edit["add"]:
            self.marks += [(depth, each) for each in node] if isinstance(node, str) else [(depth, node)]

    @property
    def blocks(self):
        path = [[]]
        for depth, node in self.marks:
            del path[depth + 1 :]
            siblings = path[depth]
            if not isinstance(node, str):
                path.append([])
                siblings.append(node | {"children": path[-1]})
            elif siblings and isinstance(siblings[-1], str):
                siblings[-1] += node
            else:
                siblings.append(node)
        return path[0]
