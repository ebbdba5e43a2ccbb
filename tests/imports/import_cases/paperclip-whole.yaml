apiVersion: paperclip/v1
kind: Agent
spec:
  name: Surveyor
  role: engineer
  title: Head of Sheds
  icon: hammer
  appearance: {color: "#aa3300"}
  reportsTo: general
  capabilities: Surveys plots.
  metadata: {team: yard}
  adapterType: codex_local
  adapterConfig:
    model: gpt-5
    cwd: /yard/plots
    timeoutSec: 600
    search: true
    env:
      UNITS: {type: plain, value: metric}
      MAP_TOKEN: {type: secret_ref, secretId: 22222222-2222-4222-8222-222222222222, version: latest}
      GIT_TOKEN: {type: user_secret_ref, key: git}
    access.LEDGER: {type: secret_ref, secretId: 33333333-3333-4333-8333-333333333333}
  runtimeConfig:
    heartbeat: {enabled: true, intervalSec: 1800}
  defaultEnvironmentId: 44444444-4444-4444-8444-444444444444
  budgetMonthlyCents: 2550
  instructions:
    mode: managed
    entryFile: AGENTS.md
  skills:
    - levelling
  tools:
    profiles:
      - profileKey: workshop
      - profileId: null
        configuration:
          profileKey: yard
          name: Yard
          status: active
          defaultAction: deny
          entries:
            - {selectorType: tool_name, effect: include, toolName: calculator}
    policies:
      - configuration: {name: Ask, policyType: require_approval, selectors: {toolName: calculator}}
      - configuration: {policyType: rate_limit, config: {limit: 5, windowSeconds: 60}}
      - configuration: {policyType: allow}
  channels:
    - {id: 55555555-5555-4555-8555-555555555555, provider: slack}
  permissions:
    canCreateAgents: true
    canAssignTasks: true
    trustPreset: low_trust_review
    authorizationPolicy:
      trustBoundary: {mode: low_trust_review, projectIds: [66666666-6666-4666-8666-666666666666]}
  apiKeys:
    create: [{name: script}]
  revisions: {restore: null}
