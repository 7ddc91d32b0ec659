"""Expands backend x source x parameters into tests."""

load(":checks.bzl", "check_entries", "compare_entries")
load(":entries.bzl", "changed", "changes_by_cell")
load(":params.bzl", "combinations")
load(":sources.bzl", "PYTHON_ONLY", "command_of", "for_sh_test", "source_of", "with_data")

_OWN = [
    "args",
    "auto_args",
    "backends",
    "backends_to_srcs",
    "checks",
    "compare",
    "compile",
    "env",
    "exclude",
    "include",
    "known_failing",
    "modes",
    "overrides",
    "params",
    "reference_backend",
    "srcs",
    "tags",
    "visibility",
]
_PASSED_ON = [
    "built_for",
    "data",
    "deps",
    "device_memory",
    "devices",
    "env_inherit",
    "fixtures",
    "flaky",
    "hermetic",
    "local",
    "requires",
    "shard_count",
    "size",
    "target_compatible_with",
    "testonly",
    "timeout",
]

def _as_list(what, value):
    if type(value) not in ("list", "tuple"):
        fail("%s must be a list, got %r" % (what, value))
    return list(value)

def _as_dict(what, value):
    if type(value) != "dict":
        fail("%s must be a dict, got %r" % (what, value))
    return value

def _matrix(backends_to_srcs, srcs, backends):
    if backends_to_srcs == None and srcs != None:
        backends = rulegen.default_backends() if backends == None else _as_list("backends", backends)
        return [(backend, _as_list("srcs", srcs)) for backend in backends]
    if backends_to_srcs == None or srcs != None or backends != None:
        fail("give either backends_to_srcs, or srcs and backends")
    return [
        (backend, _as_list("backends_to_srcs[%r]" % backend, listed))
        for backend, listed in _as_dict("backends_to_srcs", backends_to_srcs).items()
    ]

def _with_commands(attrs, runner, compile):
    if runner == "pytest":
        attrs, runner = attrs | {"runner": runner}, None
    for what, attr, command in [("runner", "command", runner), ("compile", "compile", compile)]:
        if command != None:
            words, tools = command_of(what, command)
            if type(command) == "string" and not tools:
                rulegen.check_names("runner or label", [command], ["pytest"] if what == "runner" else [])
            attrs = with_data(attrs, tools) | {attr: words}
    return attrs

def _mode_entries(modes):
    entries = []
    for name, mode in modes.items():
        if not hasattr(mode, "wrapper"):
            fail("modes: expected mode(...) for %r, got %r" % (name, mode))
        words, tools = command_of("wrapper", mode.wrapper) if mode.wrapper else (None, [])
        changes = {"data": tools, "env": mode.env, "when": {"mode": name}, "wrapper": words}
        entries += [("overrides", changes, "modes")] + check_entries(mode.checks, {"mode": name})
    return entries

def _with_references(matrix, reference_backend):
    """Adds a row of helpers for the sources that the reference backend has no test of its own for."""
    if reference_backend == None:
        fail("compare needs a reference_backend")
    own = {str(src): None for backend, listed in matrix if backend == reference_backend for src in listed}
    missing = {str(src): src for _, listed in matrix for src in listed if str(src) not in own}
    return matrix + [(reference_backend, missing.values())]

def _for_comparison(attrs, row, reference):
    if not row.is_reference:
        return attrs | {"reference": ":" + reference}
    unused = ["compare"] + (["excluded", "known_failing"] if row.is_helper else [])
    attrs = {key: value for key, value in attrs.items() if key not in unused}
    return attrs | {"helper": True, "tags": attrs["tags"] + ["manual"]} if row.is_helper else attrs

def _describe(row, variant, source):
    values = ["%s %r" % (axis, value) for axis, value in variant.values.items()]
    return ", ".join(["backend %r" % row.backend, "source %r" % source.text] + values)

def _fail_for_twins(test, prefix, rows, variants):
    twins = [
        _describe(row, variant, source)
        for row in rows
        for variant in variants
        for source in row.sources
        if prefix + source.stem + variant.suffix + row.ending == test
    ]
    fail("two cells have the name %r:\n    %s" % (test, "\n    ".join(twins)))

def _ending(backend):
    return "__target_backends__" + rulegen.name_part(backend)

def e2e_test_suite(
        name,
        backends_to_srcs = None,
        reference_backend = None,
        srcs = None,
        backends = None,
        params = None,
        exclude = None,
        include = None,
        known_failing = None,
        overrides = None,
        runner = None,
        compile = None,
        modes = None,
        checks = None,
        compare = None,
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
      srcs: the sources to run on all of `backends`.
      backends: the backends for `srcs`. By default, those that WORKSPACE or the run picks.
      params: axes that multiply the tests. See `combinations`.
      exclude: matchers of the cells to skip.
      include: if there are any, matchers of the only cells to run.
      known_failing: matchers of the cells that are expected to fail, and how.
      overrides: dicts that change the attributes of the cells that their "when" matches.
      runner: "pytest", or the label or the words of a program to which the sources are data.
      compile: the words of a command to run before each test, without a device.
      modes: ways to run each program, by name. They are one more axis, `mode`.
      checks: what is examined after a test has passed.
      compare: tolerances, or True, to compare each test's outputs with the reference backend's.
      auto_args: whether tests get the flags for their backends and parameters.
      args: arguments after those flags and the backend's own.
      env: variables, over the backend's own.
      tags: tags beside `driver=`. `manual` applies to the suite too.
      visibility: of the tests and the suite.
      **kwargs: attributes of every test, such as `deps`, `timeout`, `fixtures` and `devices`.
    """
    rulegen.check_names("attribute of e2e_test_suite", kwargs.keys(), _OWN + PYTHON_ONLY + _PASSED_ON)
    if type(auto_args) != "bool":
        fail("auto_args must be True or False, got %r" % (auto_args,))
    matrix = _matrix(backends_to_srcs, srcs, backends)
    own_rows = len(matrix)
    compares = compare not in (None, False)
    if compares:
        matrix = _with_references(matrix, reference_backend)
    modes = _as_dict("modes", modes or {})
    if modes and "mode" in (params or {}):
        fail("modes makes the axis \"mode\", so params cannot have it too")
    pairs = 0
    for _, listed in matrix:
        pairs += len(listed)

    # A test_suite with no tests would stand for every test of the package.
    if not pairs:
        fail("the suite %r has no tests: no backend has a source" % name)

    # A suite that leaves its backends to WORKSPACE or the run may get only the reference on some machines.
    names_backends = backends != None or backends_to_srcs != None
    if compares and names_backends and not [backend for backend, listed in matrix if listed and backend != reference_backend]:
        fail("the suite %r has compare, but its only backend is the reference, %r; add another backend, or remove compare" % (name, reference_backend))
    common = _with_commands(kwargs, runner, compile)
    tags = _as_list("tags", tags or [])
    args = args if type(args) == "select" else _as_list("args", args or [])
    env = env if type(env) == "select" else _as_dict("env", env or {})
    reference = []
    if reference_backend != None:
        rulegen.backend(reference_backend)
        reference = ["--reference_backend=" + reference_backend]
    sources = {src: None for _, listed in matrix for src in listed}
    sources = {src: source_of(src) for src in sources}

    # What a row of the matrix shares is worked out once, since suites can be very large.
    by_python = "command" not in common
    rows = []
    for backend_name, listed in matrix:
        backend = rulegen.backend(backend_name)
        attrs = common | {
            "backend": backend_name,
            "env": backend.env | env or None,
            "tags": ["driver=" + backend.driver] + tags,
            "visibility": visibility,
        }
        attrs = {key: value for key, value in attrs.items() if value != None}
        has_programs = [src for src in listed if not (by_python and sources[src].python)]
        attrs = with_data(attrs, []) if has_programs else attrs
        rows.append(struct(
            args = backend.args,
            attrs = attrs,
            backend = backend_name,
            driver = backend.driver,
            ending = _ending(backend_name),
            flags = [rulegen.quote(flag) for flag in reference + ["--target_backends=" + backend_name]],
            is_helper = len(rows) >= own_rows,
            is_reference = backend_name == reference_backend,
            sh_attrs = for_sh_test(attrs) if has_programs else None,
            sources = [sources[src] for src in listed],
        ))

    sections = {"exclude": exclude, "include": include, "known_failing": known_failing, "overrides": overrides}
    entries = _mode_entries(modes) + check_entries(_as_list("checks", checks or []), {})
    entries += compare_entries(compare) if compares else []
    entries += [(section, entry, section) for section, given in sections.items() for entry in _as_list(section, given or [])]
    entries += rulegen.expectations(name)
    if not compares and [entry for entry in overrides or [] if type(entry) == "dict" and "compare" in entry]:
        fail("overrides sets keys of compare, but the suite has no compare")
    axes = _as_dict("params", params or {}) | ({"mode": modes.keys()} if modes else {})
    variants = combinations(axes, pairs, for_matchers = bool(entries))
    changes, notes = changes_by_cell(entries, [
        struct(backend = row.backend, driver = row.driver, axes = variant.axes, src = source.text, stem = source.stem)
        for row in rows
        for variant in variants
        for source in row.sources
    ], any_backend = srcs != None and backends == None) if entries else (None, [])

    prefix = name + "__"
    tests = {}
    for row in rows:
        for variant in variants:
            own = {
                "args": (row.flags + variant.flags if auto_args else []) + row.args + args,
                "params": variant.values or None,
            }
            shared, shared_by_sh, suffix = row.attrs | own, row.sh_attrs and row.sh_attrs | own, variant.suffix + row.ending
            for source in row.sources:
                test = prefix + source.stem + suffix
                if test in tests:
                    _fail_for_twins(test, prefix, rows, variants)
                attrs = changed(shared, changes[len(tests)]) if changes and changes[len(tests)] else None
                if compares:
                    attrs = _for_comparison(attrs or shared, row, prefix + source.stem + variant.suffix + _ending(reference_backend))
                if source.python and by_python:
                    native.py_test(name = test, main = source.text, srcs = source.srcs, **(attrs or shared))  # buildifier: disable=native-py
                else:
                    native.sh_test(name = test, srcs = source.srcs, **(for_sh_test(attrs) if attrs else shared_by_sh))  # buildifier: disable=native-sh-test
                tests[test] = row.is_helper

    rulegen.note_entries(name, notes, tests)
    native.test_suite(
        name = name,
        tests = [test for test, is_helper in tests.items() if not is_helper],
        tags = [tag for tag in tags if tag == "manual"],
        visibility = visibility,
    )
