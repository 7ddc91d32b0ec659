"""Expands backend x source x parameters into tests."""

load(":overrides.bzl", "overridden", "overrides_by_cell")
load(":params.bzl", "combinations")

_OWN = [
    "args",
    "auto_args",
    "backends",
    "backends_to_srcs",
    "env",
    "overrides",
    "params",
    "reference_backend",
    "srcs",
    "tags",
    "visibility",
]
_FOR_PYTHON = ["imports", "legacy_create_init", "python_version", "runner", "srcs_version"]
_FOR_ALL = [
    "data",
    "deps",
    "device_memory",
    "devices",
    "env_inherit",
    "flaky",
    "local",
    "requires",
    "shard_count",
    "size",
    "testonly",
    "timeout",
]

def _as_list(what, value):
    if type(value) not in ("list", "tuple"):
        fail("%s must be a list, got %r" % (what, value))
    return list(value)

def _matrix(backends_to_srcs, srcs, backends):
    if backends_to_srcs == None and srcs != None and backends != None:
        return [(backend, _as_list("srcs", srcs)) for backend in _as_list("backends", backends)]
    if type(backends_to_srcs) != "dict" or srcs != None or backends != None:
        fail("give either the dict backends_to_srcs, or both srcs and backends")
    return [
        (backend, _as_list("backends_to_srcs[%r]" % backend, listed))
        for backend, listed in backends_to_srcs.items()
    ]

def _source(src):
    text = str(src)
    name = text.rpartition(":")[2] if ":" in text else text
    if text.startswith("//") and ":" not in text:
        name = text.rpartition("/")[2]
    before, _, extension = name.rpartition(".")
    has_extension = before and not before.endswith("/") and "/" not in extension
    return struct(text = text, srcs = [src], stem = before if has_extension else name, python = text.endswith(".py"))

def _for_program(attrs):
    """The attributes of a test whose source is not Python. Its `deps` are only files to it."""
    if attrs.get("runner"):
        fail("runner = %r needs sources that end in .py" % attrs["runner"])
    data = attrs.get("data") or []
    kept = {key: value for key, value in attrs.items() if key not in _FOR_PYTHON and key != "deps"}
    return kept | {"data": list(data) + [dep for dep in attrs.get("deps") or [] if dep not in data] or None}

def e2e_test_suite(
        name,
        backends_to_srcs = None,
        reference_backend = None,
        srcs = None,
        backends = None,
        params = None,
        overrides = None,
        auto_args = True,
        args = None,
        env = None,
        tags = None,
        visibility = None,
        **kwargs):
    """Declares a test for each backend, source and combination of parameters, and a suite of them.

    Args:
      name: the suite's name, with which every test's name starts.
      backends_to_srcs: for each backend, the sources to run on it.
      reference_backend: passed to every test as `--reference_backend`.
      srcs: with `backends`, the sources to run on all of them.
      backends: the backends for `srcs`.
      params: axes that multiply the tests. See `combinations`.
      overrides: dicts that change the attributes of the cells that their "when" matches.
      auto_args: whether tests get the flags for their backends and parameters.
      args: arguments after those flags and the backend's own.
      env: variables, over the backend's own.
      tags: tags beside `driver=`. `manual` applies to the suite too.
      visibility: of the tests and the suite.
      **kwargs: attributes of every test, such as `deps`, `timeout`, `runner` and `devices`.
    """
    rulegen.check_names("attribute of e2e_test_suite", kwargs.keys(), _OWN + _FOR_PYTHON + _FOR_ALL)
    matrix = _matrix(backends_to_srcs, srcs, backends)
    variants = combinations(params or {})
    tags = _as_list("tags", tags or [])
    reference = []
    if reference_backend != None:
        rulegen.backend(reference_backend)
        reference = ["--reference_backend=" + reference_backend]
    sources = {src: None for _, listed in matrix for src in listed}
    sources = {src: _source(src) for src in sources}

    # What a column of the matrix shares is worked out once, since suites can be very large.
    columns = []
    for backend_name, listed in matrix:
        backend = rulegen.backend(backend_name)
        for variant in variants:
            flags = reference + ["--target_backends=" + backend_name]
            flags += ["--%s=%s" % (axis, text) for axis, (_, text) in variant.axes.items()]
            attrs = kwargs | {
                "args": [rulegen.quote(flag) for flag in flags if auto_args] + backend.args + _as_list("args", args or []),
                "backend": backend_name,
                "env": backend.env | (env or {}) or None,
                "params": variant.values or None,
                "tags": ["driver=" + backend.driver] + tags,
                "visibility": visibility,
            }
            columns.append(struct(
                attrs = {key: value for key, value in attrs.items() if value != None},
                axes = variant.axes,
                backend = backend_name,
                driver = backend.driver,
                sources = [sources[src] for src in listed],
                suffix = variant.suffix + "__target_backends__" + rulegen.name_part(backend_name),
            ))

    changes = overrides and overrides_by_cell(overrides, [
        struct(backend = column.backend, driver = column.driver, axes = column.axes, src = source.text, stem = source.stem)
        for column in columns
        for source in column.sources
    ])
    prefix = name + "__"
    tests = []
    for column in columns:
        shared, suffix = column.attrs, column.suffix
        for source in column.sources:
            test = prefix + source.stem + suffix
            attrs = overridden(shared, changes[len(tests)]) if changes else shared
            if source.python:
                native.py_test(name = test, main = source.text, srcs = source.srcs, **attrs)  # buildifier: disable=native-py
            else:
                native.sh_test(name = test, srcs = source.srcs, **_for_program(attrs))  # buildifier: disable=native-sh-test
            tests.append(test)

    # A test_suite with no tests would stand for every test of the package.
    if not tests:
        fail("the suite %r has no tests: no backend has a source" % name)
    native.test_suite(
        name = name,
        tests = tests,
        tags = [tag for tag in tags if tag == "manual"],
        visibility = visibility,
    )
