# What `callgate dev` serves when it is given no --config. The keys are public, so use them for nothing else.
mcpServers:
  shop:
    url: "http://127.0.0.1:${env:SHOP_PORT}/mcp"

policy:
  deny: ["shop.delete_*"]
  requireApproval: [shop.refund]
  approvalTimeoutSecs: 3600
  redactKeys: [card_number]

principals:
  support-bot: {key: demo-agent-key, roles: [agent]}
  finance: {key: demo-approver-key, roles: [approver]}
  audit: {key: demo-auditor-key, roles: [auditor]}
  on-call: {key: demo-admin-key, roles: [admin]}
