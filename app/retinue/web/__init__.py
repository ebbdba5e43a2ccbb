"""The pages. Handlers translate a request, call a service and render what it returns."""
