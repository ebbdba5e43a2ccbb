"""Changes to a file that keep its syntax, and so reach further into a reader than changed bytes do."""

import json
import re

import yaml

from tests.faults.readers import split

ODD = [
    *(None, True, 0, -1, 1.5, 10**30, 10**400, 1e308, float("nan"), [], {}, [[]], [None], [{}], [1], {"": ""}),
    *("", " ", "*", "/", ":", "(", "..", "a/b", "a:b", "\n", "\0", "\ud800", "\x85", "²", "İ", "語", "x" * 600),
    *("${", "${A}", "${input:a}", "{{a}}", "http://[", "http://a:b", "http://a:b@c/?d=e", "'", "-", "1e999", "inf"),
]
_FRONT_MATTER = re.compile(r"(?s)\s*---\n(.*?\n)---+\n(.*)")


def reshaped(data, random):
    """With one value or key replaced. None if the file doesn't parse."""
    path, content = split(data)
    text = content.decode(errors="replace")
    fenced = _FRONT_MATTER.fullmatch(text)
    try:
        root = yaml.load(fenced[1] if fenced else text, yaml.CSafeLoader)
        root = json.loads(json.dumps(root, default=str))
        holder, key = random.choice(places := list(_places(root)))
    except (yaml.YAMLError, ValueError, TypeError, LookupError, AttributeError, RecursionError):
        return None
    other, its_key = random.choice(places)
    new = random.choice([random.choice(ODD)] * 4 + [[holder[key]], json.loads(json.dumps(other[its_key]))])
    if isinstance(holder, dict) and random.random() < 0.3:
        holder[new if isinstance(new, str) else str(its_key)] = holder.pop(key)
    else:
        holder[key] = new
    text = json.dumps(root) if text.lstrip().startswith("{") else yaml.safe_dump(root, sort_keys=False)
    return (f"{path}\n---\n{text}---\n{fenced[2]}" if fenced else f"{path}\n{text}").encode()


def _places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _places(value[key])
