#!/usr/bin/env cagent run
version: "2"
x-common: &common
  model: quick
agents:
  root:
    <<: *common
    description: Plans a garden.
    instruction: Ask the digger.
    sub_agents: [digger]
    max_iterations: 7
    add_date: true
    toolsets:
      - type: filesystem
        tools: [read_file, list_directory]
      - type: think
  digger:
    model: anthropic/claude-sonnet-4-0
    instruction: Dig.
    toolsets:
      - type: shell
      - type: mcp
        command: soil-mcp
        args: [--deep]
        env: [DEPTH=3]
        tools: [probe]
      - type: mcp
        ref: docker:weather
models:
  quick:
    provider: openai
    model: gpt-5-mini
    max_tokens: 4000
