"""The public names of `@rulegen//rules:defs.bzl`."""

load(":e2e_test_suite.bzl", _e2e_test_suite = "e2e_test_suite")

e2e_test_suite = _e2e_test_suite
