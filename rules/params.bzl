"""Expands the `params` of a suite into its combinations."""

_RESERVED = [
    "arch",
    "backend",
    "category",
    "driver",
    "driver_version",
    "message",
    "name",
    "outcome",
    "reason",
    "reference_backend",
    "src",
    "stage",
    "strict",
    "target_backends",
    "vendor",
]

_MOST_CELLS = 1000000

def _choices(key, values):
    """One dict for each choice of an entry: axis -> (id, value)."""
    together = type(key) == "tuple"
    axes = key if together else (key,)
    for axis in axes:
        if type(axis) != "string" or not axis or axis in _RESERVED:
            fail("params: %r cannot name an axis; use a string other than %s" % (axis, ", ".join(_RESERVED)))
    if type(values) == "dict":
        named = values.items()
    elif type(values) in ("list", "tuple", "range"):
        named = [(None, value) for value in values]
    else:
        fail("params: %r needs a list or a dict of values, got %r" % (key, values))
    if not named:
        fail("params: %r has no values, so the suite would have no tests" % (key,))

    choices = []
    for id, value in named:
        row = value if together else (value,)
        if type(row) not in ("list", "tuple") or len(row) != len(axes):
            fail("params: each value of %r needs %d parts, got %r" % (key, len(axes), value))
        choices.append(struct(
            # Axes that share an id are named once.
            suffix = "".join([
                "__%s__%s" % (rulegen.name_part(axis), rulegen.name_part(rulegen.text(part)))
                for axis, part in (zip(axes, row) if id == None else [("_".join(axes), id)])
            ]),
            values = dict(zip(axes, row)),
            flags = [rulegen.quote("--%s=%s" % (axis, rulegen.text(part))) for axis, part in zip(axes, row)],
            axes = {
                axis: (rulegen.text(part if id == None else id), rulegen.text(part))
                for axis, part in zip(axes, row)
            },
        ))
    return choices

def combinations(params, times, for_matchers):
    """Multiplies the entries of `params`.

    Args:
      params: an axis, or a tuple of axes that move together, to a list of
        values or a dict from ids to values.
      times: how many tests the suite has for each combination.
      for_matchers: whether `axes` is wanted.

    Returns:
      A struct for each combination: the `suffix` of its tests' names, its
      `values` by axis, their quoted `flags`, and `axes`, which holds each one's id and text.
    """
    cells = times
    for values in params.values():
        cells *= len(values) if type(values) in ("dict", "list", "range", "tuple") else 1
    if cells > _MOST_CELLS:
        fail("the matrix has %d cells, more than the limit of %d" % (cells, _MOST_CELLS))

    result = [struct(suffix = "", values = {}, flags = [], axes = {})]
    for key, values in params.items():
        choices = _choices(key, values)
        for axis in choices[0].values:
            if axis in result[0].values:
                fail("params: the axis %r is given twice" % axis)
        result = [
            struct(
                suffix = before.suffix + choice.suffix,
                values = before.values | choice.values,
                flags = before.flags + choice.flags,
                axes = before.axes | choice.axes if for_matchers else None,
            )
            for before in result
            for choice in choices
        ]
    return result
