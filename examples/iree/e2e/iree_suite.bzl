"""What all suites of IREE programs have in common."""

load("@rulegen//rules:defs.bzl", "e2e_test_suite")

_TARGETS = [
    {"when": "llvm-cpu", "compile": ["--iree-llvmcpu-target-cpu=generic"]},
    {"when": "rocm", "compile": ["--iree-rocm-target=$(ARCH)"]},
]

def iree_suite(name, overrides = [], **kwargs):
    """Compiles each program of the package, and runs it on the inputs in the file of flags beside it."""
    e2e_test_suite(
        name = name,
        size = "small",
        srcs = native.glob(["*.mlir"]),
        data = native.glob(["*.expected", "*.inputs"]),
        auto_args = False,
        compile = ["iree-compile", "$(SRC)", "-o", "$(COMPILED)", "--iree-hal-target-backends=$(BACKEND)"],
        runner = ["iree-run-module", "--module=$(COMPILED)", "--function=main", "--flagfile=$(SRC).inputs"],
        overrides = _TARGETS + overrides,
        known_failing = [{
            "backend": "vulkan-spirv",
            "vendor": "nvidia",
            "name": "matmul|row_sums",
            "reason": "reductions lose terms with IREE 3.14 on driver 580.178",
            "strict": False,
        }],
        **kwargs
    )
