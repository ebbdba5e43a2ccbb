"""Short ways to save, read and run Programs."""

FILE = "name hash programs error line"
PROGRAM = """name description kind risk parameters source calls file gitStatus timeout
    application { revision command method url headers }"""


def save(api, stem, source, **fields):
    return api.ok("saveProgramFile", f"file {{ {FILE} }}", name=f"{stem}.py", source=source, **fields)["file"]


def program(api, name):
    return api.query(f"query($name: String!) {{ program(name: $name) {{ {PROGRAM} }} }}", name=name)


def run(api, name, /, **arguments):
    payload = api.ok("runProgram", "output isError", name=name, arguments=arguments)
    return payload["output"], payload["isError"]
