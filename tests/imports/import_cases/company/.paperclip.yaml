schema: paperclip/v1
agents:
  ceo:
    adapter:
      type: claude_local
      config: {model: claude-opus-4-6, dangerouslySkipPermissions: true}
    inputs:
      env:
        MAP_TOKEN: {kind: secret, requirement: optional}
        UNITS: {kind: plain, default: metric}
