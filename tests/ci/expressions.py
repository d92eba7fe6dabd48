"""The part of GitHub's expression language that the workflows use."""

import json
import re

_TOKEN = re.compile(r"\s*('(?:[^']|'')*'|&&|\|\||[!=]=|[!(),.]|[\w-]+)")
_FUNCTIONS = {"fromJSON": json.loads, "contains": lambda items, item: item in items}


def truthy(value):
    """Unlike in Python, an empty object or array is true."""
    return isinstance(value, dict | list) or bool(value)


def text(value):
    return value if isinstance(value, str) else "" if value is None else json.dumps(value)


def expand(value, context):
    """Evaluate each ${{ }} in a YAML value. One that fills a whole string keeps its type."""
    if isinstance(value, dict):
        return {key: expand(each, context) for key, each in value.items()}
    if not isinstance(value, str):
        return value
    if whole := re.fullmatch(r"\$\{\{((?:(?!\$\{\{).)*)\}\}", value, re.DOTALL):
        return evaluate(whole[1], context)
    return re.sub(r"\$\{\{(.*?)\}\}", lambda match: text(evaluate(match[1], context)), value)


def holds(condition, context):
    """An `if:`. Without a status function, success() is implied."""
    source = str(condition or "success()").strip().removeprefix("${{").removesuffix("}}")
    if not re.search(r"\b(success|failure|always|cancelled)\(", source):
        source = f"success() && ({source})"
    return truthy(evaluate(source, context))


def evaluate(source, context):
    tokens = [*_TOKEN.findall(source), ""]
    assert "".join("".join(tokens).split()) == "".join(source.split()), f"cannot read {source}"

    def take(*wanted):
        return tokens.pop(0) if tokens[0] in wanted else None

    def either():
        value = both()
        while take("||"):
            other = both()
            value = value if truthy(value) else other
        return value

    def both():
        value = comparison()
        while take("&&"):
            other = comparison()
            value = other if truthy(value) else value
        return value

    def comparison():
        value = term()
        return (text(value) == text(term())) == (sign == "==") if (sign := take("==", "!=")) else value

    def term():
        if take("!"):
            return not truthy(term())
        value = atom(tokens.pop(0))
        while take("."):
            value = (value or {}).get(tokens.pop(0))
        return value

    def atom(token):
        if token.startswith("'"):
            return token[1:-1].replace("''", "'")
        if token == "(":
            return arguments()[0]
        return (_FUNCTIONS | context)[token](*arguments()) if take("(") else context[token]

    def arguments():
        values = []
        while not take(")"):
            values.append(either())
            take(",")
        return values

    result = either()
    assert tokens == [""], f"cannot read {source}"
    return result
