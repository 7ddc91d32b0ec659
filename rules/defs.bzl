"""The public names of `@rulegen//rules:defs.bzl`."""

load(":e2e_test_suite.bzl", _e2e_test_suite = "e2e_test_suite")
load(":fixture.bzl", _fixture = "fixture")

e2e_test_suite = _e2e_test_suite
fixture = _fixture
