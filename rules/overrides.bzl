"""Applies the `overrides` of a suite to its cells."""

_REPLACED = ["device_memory", "devices", "flaky", "shard_count", "size", "timeout"]
_EXTENDED = ["args", "tags"]
_MERGED = ["env", "requires"]

# What can still change once a test has been given its device.
_ON_A_DEVICE = ["args", "env", "timeout"]

def overrides_by_cell(overrides, cells):
    """Finds the entries that apply to each cell.

    Args:
      overrides: dicts of a matcher under "when", and the attributes to change.
      cells: the suite's cells, as `rulegen.select_cells` takes them.

    Returns:
      For each cell, a list of (changes, the facts that its device must have).
    """
    found = [[] for _ in cells]
    for entry in overrides:
        if type(entry) != "dict":
            fail("overrides: each entry is a dict, got %r" % (entry,))
        rulegen.check_names("key of an override", entry.keys(), ["when"] + _REPLACED + _EXTENDED + _MERGED)
        if "when" not in entry:
            fail("overrides: %r needs \"when\"" % entry)
        changes = {key: value for key, value in entry.items() if key != "when"}
        selected = rulegen.select_cells(entry["when"], cells)
        for key in changes:
            if selected.device and key not in _ON_A_DEVICE:
                fail("overrides: %r decides which device a test gets, so its \"when\" cannot name a device's facts: %r" % (key, entry))
        for index in selected.indices:
            found[index].append((changes, selected.device))
    return found

def overridden(attrs, entries):
    """Applies entries in order.

    Args:
      attrs: a test's attributes, which are left as they are.
      entries: one cell's result of `overrides_by_cell`.

    Returns:
      The changed attributes.
    """
    attrs = dict(attrs)
    for changes, device in entries:
        if device:
            attrs["device_overrides"] = attrs.get("device_overrides", []) + [changes | {"when": device}]
            continue
        for key, value in changes.items():
            if key in _EXTENDED:
                attrs[key] = attrs[key] + value
            elif key in _MERGED:
                attrs[key] = (attrs.get(key) or {}) | value
            else:
                attrs[key] = value
    return attrs
