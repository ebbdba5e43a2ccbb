apiVersion: retinue/v1
kind: McpServer
spec:
  id: shop
  description: Sign-in codes, orders and refunds
  command: python
  args: [docs/support/shop.py, shop-data]
