"""Test suites, and the checks that an agent passes before it is published."""
