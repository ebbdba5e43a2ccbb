apiVersion: retinue/v1
kind: Agent
spec:
  id: support
  name: Support
  system_prompt: |
    You are the front desk of a shop. For anything about an order, ask for the
    customer's email address, verify it, note what they want, and forward the
    request. Ask staff about everything else.
  tools: {mode: none}
  skills: {mode: none}
  mcp: {mode: none}
  state:
    email:
      type: email
      description: The address that the customer ordered with
    request:
      type: string
      max_length: 500
      description: What the customer wants, in one sentence
    needs_staff:
      type: boolean
      description: True if the question is not about an order, or the customer asks for a person
    customer:
      type: subject
      set_by: ["verifier:email"]
      schema:
        type: object
        properties: {id: {type: string}, email: {type: string}}
        required: [id]
  verifiers:
    email:
      kind: mcp_code
      assurance: Can read the customer's email
      connector: shop
      email_slot: email
      writes: {customer: result.customer}
  routes:
    orders:
      description: Questions about orders, and refunds
      when:
        all:
          - {slot: customer, provenance: "verifier:email", max_age: 30m}
          - {slot: request, set: true}
      task: "A verified customer asks: {request}"
      bind: {customer_id: state.customer.id}
      agent: orders
    staff:
      description: Everything else
      when: {slot: needs_staff, eq: true}
      human: {inbox: Front desk, transcript: true, timeout: 30m}
  publish:
    output_filter:
      patterns: {order: 'A-\d+'}
