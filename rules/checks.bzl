"""What is examined after a test has passed, and the modes in which a program is run."""

def _listed(value):
    if value == None:
        return []
    return list(value) if type(value) in ("list", "tuple") else [value]

def _check(kind, when, data, **fields):
    return struct(written = {kind: fields}, when = when or {}, data = data)

def _output(matches = None, forbids = None, when = None):
    """Each regex of `matches` must be found in the log, and none of `forbids`."""
    matches, forbids = _listed(matches), _listed(forbids)
    if not matches and not forbids:
        fail("check.output needs matches or forbids")
    rulegen.check_regexes(matches + forbids)
    return _check("output", when, [], matches = matches, forbids = forbids)

def _sqlite(file, rules, when = None):
    """Each output that the glob `file` matches must be a database that keeps the `rules` files."""
    rules = [str(label) for label in _listed(rules)]
    if not rules:
        fail("check.sqlite needs a rules file")
    rulegen.check_glob(file)
    return _check("sqlite", when, rules, file = file, rules = rules)

def _trace(file, categories = None, labels = None, counts = None, depths = None, counter_names = None, when = None):
    """Each output that the glob `file` matches must be a trace with these slices and counters."""
    labels, counts, depths = _listed(labels), _listed(counts), _listed(depths)
    for what, values in [("counts", counts), ("depths", depths)]:
        if values and len(values) != len(labels):
            fail("check.trace: %s needs one number for each of the %d labels, got %r" % (what, len(labels), values))
    rulegen.check_glob(file)
    return _check(
        "trace",
        when,
        [],
        file = file,
        categories = _listed(categories),
        labels = labels,
        counts = counts,
        depths = depths,
        counter_names = _listed(counter_names),
    )

def _command(src, args = None, when = None):
    """The program `src` must exit with 0. It gets the log's path, the outputs folder, and `args`."""
    return _check("command", when, [str(src)], src = str(src), args = _listed(args))

check = struct(output = _output, sqlite = _sqlite, trace = _trace, command = _command)

def mode(wrapper = None, env = None, checks = None):
    """One way to run a suite's programs.

    Args:
      wrapper: the words to put before the test's command. The first is a label or a program on PATH.
      env: variables, over the suite's.
      checks: checks, beside the suite's.

    Returns:
      A value for the suite's `modes`.
    """
    return struct(wrapper = wrapper, env = env or {}, checks = _listed(checks))

def check_entries(checks, within):
    """Turns checks into entries for `changes_by_cell`.

    Args:
      checks: results of the functions of `check`.
      within: a matcher that must hold too.

    Returns:
      The entries.
    """
    entries = []
    for each in checks:
        if not hasattr(each, "written"):
            fail("checks: expected check.output(...) or one of its kin, got %r" % (each,))
        when = each.when if type(each.when) == "dict" else {"backend": each.when}
        if within and "mode" in when:
            fail("a mode's own check cannot have \"mode\" in its \"when\"")
        entries.append(("checks", {"data": each.data, "when": when | within, "written": each.written}, "the \"when\" of a check"))
    return entries

def compare_entries(compare):
    """Turns `compare` into entries for `changes_by_cell`.

    Args:
      compare: True, a dict of tolerances, "allow_empty" and "void_dtype", or a list of such dicts, each perhaps with "when".

    Returns:
      The entries.
    """
    entries = []
    for tolerances in _listed({} if compare == True else compare):
        if type(tolerances) != "dict":
            fail("compare must be True, a dict or a list of dicts, got %r" % (compare,))
        rest = {key: value for key, value in tolerances.items() if key != "when"}
        entries.append(("overrides", {"compare": rest, "when": tolerances.get("when", {})}, "compare"))
    return entries
