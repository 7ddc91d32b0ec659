"""Applies a suite's matchers to its cells: those of overrides, expectations, checks and tolerances."""

load(":sources.bzl", "with_data")

_REPLACED = ["device_memory", "devices", "flaky", "shard_count", "size", "timeout", "wrapper"]
_EXTENDED = ["args", "compare", "compile", "data", "fixtures", "tags"]
_MERGED = ["env", "requires"]

# What can still change once a test has been given its device.
_ON_A_DEVICE = ["args", "compile", "env", "timeout"]

# The types that each key of `compare` may have, and how an error describes them.
_COMPARE_KEYS = {
    "allow_empty": (["bool"], "True or False"),
    "atol": (["float", "int"], "a number"),
    "rtol": (["float", "int"], "a number"),
    "void_dtype": (["string"], "the name of a type, such as \"bfloat16\""),
}

# The keys that stand beside an entry's matcher.
_OWN_KEYS = {
    "exclude": ["reason"],
    "include": ["reason"],
    "known_failing": ["message", "outcome", "reason", "stage", "strict"],
}

def _matcher_and_rest(section, entry):
    if section == "overrides":
        if type(entry) != "dict" or "when" not in entry:
            fail("overrides: each entry is a dict with \"when\", got %r" % (entry,))
        rulegen.check_names("key of an override", entry.keys(), ["when"] + _REPLACED + _EXTENDED + _MERGED)
        return entry["when"], {key: value for key, value in entry.items() if key != "when"}
    if section == "checks":
        return entry["when"], entry
    if type(entry) != "dict":
        return entry, {}
    return entry, {key: value for key, value in entry.items() if key in _OWN_KEYS[section]}

def _check_compare(compare):
    if type(compare) != "dict":
        fail("overrides: compare must be a dict, got %r" % (compare,))
    if "when" in compare:
        fail("overrides: \"when\" goes beside \"compare\", not inside it")
    rulegen.check_names("key of compare", compare.keys(), _COMPARE_KEYS.keys() + ["when"])
    for key, value in compare.items():
        types, wanted = _COMPARE_KEYS[key]
        if value != None and type(value) not in types:
            fail("compare: %s must be %s, got %r" % (key, wanted, value))

def _changes(section, rest, device):
    """What an entry adds to the attributes of a cell that it matches."""
    when = {"when": device} if device else {}
    if section == "checks":
        return {"checks": [rest["written"] | when], "data": rest["data"]}
    if section != "overrides":
        return {"excluded" if section == "exclude" else section: [rest | when]}
    tolerances = {}
    if "compare" in rest:
        _check_compare(rest["compare"])
        tolerances = {"compare": [rest["compare"] | when]}
        rest = {key: value for key, value in rest.items() if key != "compare"}
    for key in rest:
        if device and key not in _ON_A_DEVICE:
            fail("overrides: %r decides which device a test gets, so its \"when\" cannot name a device's facts" % key)
    return ({"device_overrides": [rest | when]} if device and rest else rest) | tolerances

def changes_by_cell(entries, cells, any_backend):
    """Finds what the entries change in each cell.

    Args:
      entries: for each entry, its section, the entry itself, and where it stands.
      cells: the suite's cells, as `rulegen.select_cells` takes them.
      any_backend: whether a matcher may name a backend that no cell has.

    Returns:
      For each cell, a list of dicts for `changed`; and the entries as `rulegen.note_entries` takes them.
    """
    parts = [_matcher_and_rest(section, entry) for section, entry, _ in entries]
    matchers = [
        (matcher, _OWN_KEYS.get(section, []), origin)
        for (section, _, origin), (matcher, _) in zip(entries, parts)
    ]
    found = [[] for _ in cells]
    includes = None
    notes = []
    for (section, entry, origin), (_, rest), selected in zip(entries, parts, rulegen.select_cells(matchers, cells, any_backend)):
        shown = entry["written"] | {"when": entry["when"]} if section == "checks" else entry
        notes.append(((section, shown, origin), selected))
        if section == "include":
            includes = includes or [[] for _ in cells]
            lists, addition = includes, selected.device
        else:
            lists, addition = found, _changes(section, rest, selected.device)
        for index in selected.indices:
            lists[index].append(addition)

    # An entry with no condition on the device includes a cell everywhere.
    for changes, conditions in zip(found, includes or []):
        if None not in conditions:
            changes.append({"excluded": [{"reason": "no entry of include matches", "unless": conditions}]})
    return found, notes

def changed(attrs, all_changes):
    """Applies changes in order.

    Args:
      attrs: a test's attributes, which are left as they are.
      all_changes: one cell's result of `changes_by_cell`.

    Returns:
      The changed attributes.
    """
    attrs = dict(attrs)
    for changes in all_changes:
        for key, value in changes.items():
            if key in _REPLACED:
                attrs[key] = value
            elif key == "data":
                attrs = with_data(attrs, value)
            elif key in _MERGED:
                attrs[key] = (attrs.get(key) or {}) | value
            else:
                before = attrs.get(key) or []
                attrs[key] = (before if type(before) == "select" else list(before)) + value
    return attrs
