"""Expressions whose values rulegen and Bazel must agree on."""

Info = provider("Has no init.", fields = ["a"])

def _init(x):
    return {"a": x + 1}

MadeInfo, _raw = provider("Has an init.", fields = ["a"], init = _init)

def _impl(_ctx):
    return [DefaultInfo(), platform_common.ToolchainInfo(), testing.ExecutionInfo({})]

def _aspect_impl(_target, _ctx):
    return []

_walk = aspect(implementation = _aspect_impl, attr_aspects = ["deps"])

thing = rule(
    implementation = _impl,
    attrs = {
        "count": attr.int(default = 3),
        "out": attr.output(),
        "uses": attr.label_list(aspects = [_walk], providers = [Info], cfg = "exec"),
        "words": attr.string_list(),
        "_tool": attr.label(default = configuration_field("cpp", "zipper")),
    },
    toolchains = [config_common.toolchain_type("//:kind", mandatory = False)],
)

def _popped():
    items = [1, 2, 3, 4]
    return [items.pop(-1), items.pop(-2), items]

def _existing():
    thing(name = "thing", uses = [":other", "//elsewhere:x"], words = ["w"], out = "made.txt", tags = ["t"])
    native.sh_test(name = "seen", srcs = ["t.sh"], size = "small", args = select({"//conditions:default": ["a"]}))
    thing_seen, test = native.existing_rule("thing"), native.existing_rules()["seen"]
    return [
        [thing_seen[key] for key in ["kind", "name", "uses", "words", "count", "tags"]],
        [test[key] for key in ["kind", "srcs", "data", "size", "flaky", "tags"]],
        native.existing_rule("made.txt"),
        native.existing_rule("nothing"),
    ]

def _both(a, b):
    return (a or b) and not (a and b), ((a + b) * 2 if (a) else -b), [(a, b)][0][1:]

def _values():
    inner = depset(["b", "a"])
    label = Label("//some/pkg:file.txt")
    return [
        struct(b = 1, a = "x"),
        struct(a = 1) + struct(b = [2]),
        struct(a = 1) == struct(a = 1),
        dir(Info(a = 1))[0],
        [MadeInfo(1).a, _raw(a = 7).a, type(Info(a = 1)), type(Info), type(thing)],
        [depset(["c", "a"], transitive = [inner], order = order).to_list() for order in ["default", "postorder", "preorder"]],
        [type(inner), bool(depset()), inner],
        [repr(label), str(label), label.name, label.package, label.workspace_name, label.workspace_root],
        ["%s" % label, "{}".format(label), str(label.same_package_label("y")), str(label.relative(":z")), str(Label(":here"))],
        [Label("@other//a").name, Label("@other//a:b").workspace_root, {label: 1}[Label("//some/pkg:file.txt")]],
        [native.package_name(), native.repository_name(), native.repo_name(), str(native.package_relative_label("x"))],
        [type(select({"//a": 1})), ["x"] + select({"//a": ["y"], "//b": []}) + ["z"]],
        {"k": "v"} | select({"//a": {"b": "c"}}) | {"d": "e"},
        "a" + select({"//a": "b"}),
        [{"a": 1}.get("b", default = 2), {"a": 1}.pop("b", default = 3), {}.setdefault("b", default = 4)],
        _popped(),
        json.encode({"z": 1, "a": [struct(y = None, x = 1.5), True]}),
        json.encode_indent({"b": [1], "a": {}}, indent = "  "),
        [json.decode('{"a": [1, 2.5]}'), json.decode("{", default = "broken"), json.indent("[1]")],
        [str(1e6), str(0.5), str(1e20), str(1.5e-7), str(123456789.0), str(1e17), str(1e16), str(0.0001), str(-0.0), repr(1e6), 7 // 2],
        [str(_init), repr(_init)],
        [hash("abc"), sorted(["b", "A"]), "a-b".title(), "%r" % "q", max([1, 3], key = lambda x: -x), int("0x10", 16)],
        [_both(0, 1), _both(2, 3)],
        _existing(),
        native.subpackages(include = ["**"], allow_empty = True),
        native.glob(["**"], exclude = ["**/BUILD"], exclude_directories = 0),
    ]

def values(name):
    for at, value in enumerate(_values()):
        native.sh_test(name = "%s%d" % (name, at), srcs = ["t.sh"], tags = [repr(value).replace("\n", " ")])
