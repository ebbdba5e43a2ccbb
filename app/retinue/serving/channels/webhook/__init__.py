"""Any program that speaks Standard Webhooks, in both directions."""
