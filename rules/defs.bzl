"""The public names of `@rulegen//rules:defs.bzl`."""

load(":checks.bzl", _check = "check", _mode = "mode")
load(":e2e_test_suite.bzl", _e2e_test_suite = "e2e_test_suite")
load(":fixture.bzl", _fixture = "fixture")

check = _check
e2e_test_suite = _e2e_test_suite
fixture = _fixture
mode = _mode
