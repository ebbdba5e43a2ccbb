apiVersion: retinue/v1
kind: Agent
spec:
  id: orders
  name: Orders
  system_prompt: |
    Look up the customer's orders. Refund one only if they ask for that. Finish
    with what you found and did.
  skills: {mode: none}
  mcp: {mode: selected, allowed: [shop], required: [shop]}
  tools:
    mode: none
    disabled: [shop__send_code, shop__check_code]
    resources:
      shop__list_orders:
        bind: {customer_id: route.customer_id}
      shop__refund:
        bind: {customer_id: route.customer_id}
        permission: always_ask
  finish:
    schema:
      type: object
      properties:
        summary: {type: string}
        refunded: {type: boolean}
      required: [summary, refunded]
      additionalProperties: false
