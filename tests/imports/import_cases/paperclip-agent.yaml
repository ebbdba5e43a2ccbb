apiVersion: paperclip/v1
kind: Agent
spec:
  name: Builder
  capabilities: Builds sheds.
  adapterType: codex_local
  adapterConfig:
    model: gpt-5
    cwd: /sheds
    env:
      SAW_TOKEN: {type: secret_ref, secretId: 11111111-1111-4111-8111-111111111111, version: latest}
  runtimeConfig:
    heartbeat: {enabled: true, intervalSec: 3600}
  permissions: {canCreateAgents: true}
  instructions:
    mode: managed
    entryFile: AGENTS.md
    files: {AGENTS.md: Measure twice.}
  skills: [{key: library/joinery, versionId: null}]
  tools:
    profiles: [{profileKey: workshop}]
