"""One import of many Claude Code subagents."""

from tests.bench.timing import Connection
from tests.support.imports import subagent

SIZES, NOUN = (100, 1_000), "imported"
ROUNDS = (1, 3)  # To warm up, and to measure.

PREVIEW = """query($input: PreviewImportInput!) { previewImport(input: $input) {
    plan { agents { id readiness { ready } } } problems { message } } }"""
IMPORT = "mutation($input: ImportFilesInput!) { importFiles(input: $input) { agentIds problems { message } } }"


def prepare(installation, model_server, size):
    server = installation.serve()
    server.api.add_provider(model_server, makeDefault=True)

    def request(sample):
        agents = (
            subagent(f"helper-{sample}-{n}", "Work with care. " * 300, tools="Read, Grep, Bash", model="sonnet")
            for n in range(size)
        )
        files = [{"path": path, "text": content.decode()} for path, content in agents]
        return {"files": files, "enableNeeded": True, "workingFolder": str(installation.outside)}

    # A connection each time, since the server closes one that idles while the other side takes its turn.
    def preview(sample):
        assert len(Connection.to(server).query(PREVIEW, input=request(sample))["plan"]["agents"]) == size

    def perform(sample):
        assert len(Connection.to(server).query(IMPORT, input=request(sample))["agentIds"]) == size

    return {"Preview": preview, "Import": perform}
