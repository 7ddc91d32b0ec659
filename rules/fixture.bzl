"""Something that tests need to have been set up."""

_PASSED_ON = ["args", "data", "deps", "device_memory", "devices", "env", "fixtures", "imports", "requires", "timeout", "visibility"]

def fixture(name, src, params = None, cache = False, teardown = None, driver = None, tags = None, **kwargs):
    """Declares a fixture, which suites and other fixtures list in `fixtures`.

    Args:
      name: in capitals after `RULEGEN_FIXTURE_`, the variable that holds its folder.
      src: the program that sets it up, in the folder `$RULEGEN_FIXTURE_OUT`.
      params: the test's axes that it depends on, `backend` and `src` included. It gets them as flags.
      cache: whether tests with the same values of those share it.
      teardown: a program to run after its last user.
      driver: the driver of the device that it needs.
      tags: hardware tags, as for a test.
      **kwargs: such as `deps`, `data`, `args`, `env`, `fixtures`, `devices` and `timeout`.
    """
    rulegen.check_names("attribute of fixture", kwargs.keys(), _PASSED_ON + ["cache", "driver", "params", "tags", "teardown"])
    if params != None and type(params) not in ("list", "tuple"):
        fail("a fixture's params is a list of its tests' axes, got %r" % (params,))
    native.rulegen_fixture(
        name = name,
        srcs = [src],
        axes = params,
        cache = cache,
        teardown = teardown,
        tags = (["driver=" + driver] if driver else []) + list(tags or []),
        **kwargs
    )
