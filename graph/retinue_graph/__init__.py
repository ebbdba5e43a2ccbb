"""The GraphQL schema. Resolvers translate input, call a service and hand back the service's own objects."""
