"""How a suite's source becomes the program of a test, or the data of one."""

PYTHON_ONLY = ["imports", "legacy_create_init", "preload", "python_version", "runner", "srcs_version"]

def _text(value):
    return rulegen.label(value) if type(value) == "Label" else str(value)

def source_of(src):
    """Describes a source.

    Args:
      src: a file's name, or a label.

    Returns:
      A struct of its `text`, its `stem`, whether it is `python`, and a list `srcs` of just it.
    """
    text = _text(src)
    name = text.rpartition(":")[2] if ":" in text else text
    if text.startswith("//") and ":" not in text:
        name = text.rpartition("/")[2]
    before, _, extension = name.rpartition(".")
    has_extension = before and not before.endswith("/") and "/" not in extension
    return struct(text = text, srcs = [src], stem = before if has_extension else name, python = text.endswith(".py"))

def command_of(what, command):
    """Reads a `runner` or a `compile`.

    Args:
      what: which of the two it is.
      command: a label, or a list of words of which the first is the program.

    Returns:
      The words, and a list of the label of its program if that is not one on PATH.
    """
    if type(command) in ("string", "Label"):
        command = [command]
    if type(command) not in ("list", "tuple") or not command:
        fail("%s must be a label or a list of words, got %r" % (what, command))
    words = [_text(word) for word in command]
    program = words[0]
    if program.startswith("./"):
        program = program[2:]
    is_path = ":" not in program and "$" not in program and not program.startswith("/") and ".." not in program
    if is_path and ("/" in program or native.glob([program])):
        words[0] = ":" + program
    tools = words[:1] if words[0].startswith((":", "//", "@")) else []
    return words, tools

def with_data(attrs, labels):
    """Adds to `data` those of `labels` that are not there yet.

    Args:
      attrs: a test's attributes.
      labels: a list or a select.

    Returns:
      The changed attributes.
    """
    given = attrs.get("data") or []
    if "select" in (type(given), type(labels)):
        return attrs | {"data": given + labels}
    data = {rulegen.label(label): label for label in list(given) + list(labels)}
    return attrs | {"data": data.values() or None}

def for_sh_test(attrs):
    """Fits attributes to a test that Python does not start.

    Args:
      attrs: the attributes of a py_test.

    Returns:
      Those of an sh_test. Unless another program may import them, `deps` are only files.
    """
    if attrs.get("runner"):
        fail("runner = %r needs sources that end in .py" % attrs["runner"])
    kept = {key: value for key, value in attrs.items() if key not in PYTHON_ONLY}
    if [key for key in ("checks", "command", "compile", "wrapper") if kept.get(key)]:
        return kept
    return with_data(kept, kept.pop("deps")) if "deps" in kept else kept
