//! What a test, genrule or fixture does to its inputs reaches no source, no other test and no cache.

use std::fs;

use crate::workspace::{Bazel, RULEGEN, Workspace};

/// Each changes `d/in.txt` or a copy of it.
const WRITES: [&str; 8] = [
    "echo more >>d/in.txt",
    "cp -r d $TMPDIR; echo more >$TMPDIR/d/in.txt",
    "cp -a d $TMPDIR; : >$TMPDIR/d/in.txt",
    "echo more >\"$(realpath d/in.txt)\"",
    "chmod 0 d/in.txt",
    "touch -r d/in.txt $TMPDIR/then; sleep 0.02; echo ORIGINAL 1<>d/in.txt; touch -r $TMPDIR/then d/in.txt",
    "ln d/in.txt linked; echo more >>linked; rm d/in.txt",
    "rm -r d",
];

/// Too large for each worker to get its own copy.
const LARGE: usize = 3 << 20;

fn original(length: usize) -> String {
    format!("original\n{}", " ".repeat(length))
}

#[test]
fn a_write_to_an_input_reaches_neither_the_source_nor_the_next_test() {
    for length in [0, LARGE] {
        let ws = Workspace::new();
        let check = format!(
            "[ $(head -1 d/in.txt) = original ]; [ $(stat -c%s%a d/in.txt) = {}644 ]",
            original(length).len()
        );
        ws.file("d/in.txt", original(length)).script("t.sh", &format!("mark ran; {check}; eval \"$1\""));
        ws.build("", &format!("[sh_test(name = 't%d%d' % (at, turn), srcs = ['t.sh'], data = ['d/in.txt'], args = [rulegen.quote(write)]) for at, write in enumerate({WRITES:?}) for turn in [0, 1]]"));
        ws.run(0, &["-j1"]);
        assert_eq!(ws.take("ran").len(), 2 * WRITES.len());
        ws.run(0, &["-j4"]);
        ws.emit("ninja", &[]).ninja(&["-j3"]).is(0);
        ws.tool("bash", &["-ec", &check]).is(0);
    }
}

#[test]
fn genrules_fixtures_and_compile_steps_write_only_to_copies() {
    let ws = Workspace::new();
    ws.file("in.txt", "original\n")
        .script("write.sh", "echo more >>in.txt")
        .script("t.sh", "mark seen \"$(cat a b dir/* in.txt | xargs)\"");
    ws.build("", r#"
genrule(name = "ga", srcs = ["in.txt"], outs = ["a"], cmd = "cp -a $< $@; echo a >>$@; echo more >>$<")
genrule(name = "gb", srcs = ["a"], outs = ["b"], cmd = "cp -a $< $@; echo b >>$@; echo more >>$<")
genrule(name = "gdir", srcs = ["in.txt"], outs = ["dir"], cmd = "mkdir $@; ln -s \"$$(realpath $<)\" $@/link")
fixture(name = "f", src = "write.sh", teardown = "write.sh", data = ["in.txt"])
e2e_test_suite(name = "s", srcs = ["t.sh"], backends = ["cpu"], data = ["a", "b", "dir", "in.txt"], fixtures = [":f"], compile = ["sh", "-c", "echo more >>in.txt"], checks = [check.command("write.sh")])"#);
    ws.run(0, &["-j1"]);
    assert_eq!(ws.take("seen"), ["original a original a b original original"]);
    assert_eq!(ws.read("in.txt"), "original\n");
}

#[test]
fn a_write_to_a_generated_file_or_a_shared_fixture_reaches_no_test_beside_it_and_no_cache() {
    for length in [0, LARGE] {
        let ws = Workspace::new();
        ws.file("in.txt", original(length));
        ws.script("up.sh", r#"mark made; cd "$RULEGEN_FIXTURE_OUT"; cp "$OLDPWD/in.txt" data; mkdir empty; echo "DATA=$PWD/data" >"$RULEGEN_FIXTURE_ENV""#);
        ws.script("writer.sh", r#"await started; echo bad >out; echo bad >"$DATA"; touch "$RULEGEN_FIXTURE_F/empty/junk"; mark written; await read"#);
        ws.script("reader.sh", r#"mark started; await written; seen=$(head -qn1 out "$DATA" "$RULEGEN_FIXTURE_F/data" | xargs); mark read
            [ "$seen" = "original original original" ]; rmdir "$RULEGEN_FIXTURE_F/empty""#);
        ws.build("", "genrule(name = 'g', srcs = ['in.txt'], outs = ['out'], cmd = 'cp $< $@')\nfixture(name = 'f', src = 'up.sh', data = ['in.txt'], cache = True)\n\
            [sh_test(name = n, srcs = [n + '.sh'], data = ['out'], fixtures = [':f'], tags = ['no-cache']) for n in ['writer', 'reader']]");
        let first = ws.rulegen(&["run", "-j2", "--cache"]).is(0).says("2 passed");
        assert_eq!(first.text.contains("REPEAT"), length == LARGE, "{}", first.text);
        ws.rulegen(&["run", "--cache", "//:reader"]).is(0).says("CACHED");
        assert_eq!(ws.take("made").len(), 1);
    }
}

#[test]
fn a_fixture_that_uses_a_shared_one_gets_a_copy_that_lasts() {
    let ws = Workspace::new();
    ws.file("in.txt", original(LARGE)).script("base.sh", r#"cp in.txt "$RULEGEN_FIXTURE_OUT/data"; ln -s "$PWD/in.txt" "$RULEGEN_FIXTURE_OUT/input"; ln -s "$RULEGEN_FIXTURE_OUT"/{data,link}"#);
    ws.script("top.sh", r#"echo top >>"$RULEGEN_FIXTURE_BASE/data"; echo "NAMED=$RULEGEN_FIXTURE_BASE/data" >"$RULEGEN_FIXTURE_ENV""#);
    ws.script("t.sh", r#"cmp "$RULEGEN_FIXTURE_BASE"/{data,input}; [ $(tail -c4 "$NAMED") = top ]; echo test | tee -a "$NAMED" "$RULEGEN_FIXTURE_BASE/link""#);
    for cache in ["False", "True"] {
        ws.build("", &format!("fixture(name = 'base', src = 'base.sh', data = ['in.txt'], cache = True)\nfixture(name = 'top', src = 'top.sh', fixtures = [':base'], cache = {cache})\n\
            [sh_test(name = n, srcs = ['t.sh'], fixtures = [':top'], tags = ['no-cache']) for n in 'abcd'.elems()]"));
        for flags in [&["-j1", "--cache"][..], &["-j3", "--cache"]] {
            assert_eq!(ws.run(0, flags).count("passed"), 4);
        }
    }
}

fn sparse(ws: &Workspace, path: &str) {
    fs::File::create(ws.root.join(path)).unwrap().set_len(257 << 20).unwrap();
}

#[test]
fn a_write_to_a_file_that_is_too_large_to_copy_is_an_error_that_names_it() {
    let ws = Workspace::new();
    sparse(&ws, "weights.bin");
    if ws.tool("cp", &["--reflink=always", "weights.bin", "../clone"]).code == 0 {
        return eprintln!("this file system has reflinks, so no file is too large");
    }
    ws.script("t.sh", "[ -z \"$1\" ] || echo >>$1");
    ws.build("", "genrule(name = 'g', outs = ['made.bin'], cmd = 'echo >>$$MARKS/made; truncate -s 257M $@')\n\
        [sh_test(name = n, srcs = ['t.sh'], data = [d], args = [d] if 'writes' in n else [], tags = ['no-cache']) for d in ['weights.bin', 'made.bin'] for n in [d + '_1', d + '_2_writes', d + '_3']]");
    let results = ws.run(3, &["-j1", "--cache"]);
    for file in ["weights.bin", "made.bin"] {
        let named = format!("{file} was changed during the run");
        results
            .has(&format!("{file}_1"), "passed", "")
            .has(&format!("{file}_2_writes"), "error", &named)
            .has(&format!("{file}_3"), "error", &named);
    }
    ws.run(0, &["--cache", "--cache-size=1MiB", "//:made.bin_1"]);
    assert_eq!(ws.take("made").len(), 2);
}

#[test]
#[ignore = "needs the right to mount, and mkfs.xfs"]
fn where_there_are_reflinks_even_a_large_file_is_copied() {
    let ws = Workspace::new();
    ws.script("t.sh", "[ $(stat -c%s big) = 314572800 ]; echo >>big")
        .file("BUILD", "[sh_test(name = n, srcs = ['t.sh'], data = ['big']) for n in 'abc'.elems()]");
    let script = format!("truncate -s 400M ../disk; mkfs.xfs -q ../disk; mkdir ../xfs; mount -o loop ../disk ../xfs; cp * ../xfs; cd ../xfs
        truncate -s 300M big; '{RULEGEN}' run -j2; stat -c%s big");
    ws.tool("unshare", &["--mount", "bash", "-ec", &script])
        .is(0)
        .says("3 passed")
        .says("314572800")
        .lacks("REPEAT");
}

#[test]
fn a_program_that_finds_its_library_beside_itself_still_does() {
    let ws = Workspace::new();
    ws.file("lib.c", "int code(void) { return 0; }")
        .file("main.c", "int code(void); int main(void) { return code(); }");
    ws.tool("bash", &["-ec", "mkdir bin lib; cc -shared -fPIC lib.c -o lib/libcode.so; cc main.c -o bin/t -Llib -lcode '-Wl,-rpath,$ORIGIN/../lib'"]).is(0);
    ws.script("calls.sh", "bin/t").file("BUILD", "sh_test(name = 'own', srcs = ['bin/t'])\nsh_test(name = 'tool', srcs = ['calls.sh'], data = ['bin/t'])");
    assert_eq!(ws.run(0, &[]).count("passed"), 2);
    ws.script("calls.sh", "echo >>bin/t").run(3, &["//:tool"]).has(":tool", "error", "bin/t was changed");
}

#[test]
fn workers_share_one_copy_of_many_files_and_keep_it_while_other_tests_run() {
    let ws = Workspace::new();
    (0..400).for_each(|at| _ = ws.file(&format!("d/{at}"), "data"));
    ws.script(
        "big.sh",
        "mark copies $(stat -c%i d/7); mark folders $(stat -c%i.%w d | tr -d ' '); [ $(ls d | wc -l) = 400 ]",
    )
    .script("small.sh", "[ ! -e d ]");
    ws.file("BUILD", "[sh_test(name = 't%d_%s' % (at, n), srcs = [n + '.sh'], data = glob(['d/*']) if n == 'big' else []) for at in range(10, 22) for n in ['big', 'small']]");
    ws.run(0, &["-j3"]);
    let distinct = |name| std::collections::BTreeSet::from_iter(ws.take(name)).len();
    assert!(distinct("copies") == 1 && distinct("folders") <= 3);
    assert!(!ws.root.join("rulegen-out/latest/scratch").exists());
}

#[test]
#[ignore = "needs Bazel"]
fn under_bazel_a_wrapped_test_gets_copies_and_obeys_bazels_filter_and_shards() {
    let mut ws = Workspace::empty("ws");
    ws.devices(serde_json::json!([{"name": "gpu0", "drivers": {"cuda": "0"}}]));
    ws.file("WORKSPACE", "").file("d/in.txt", "original").script(
        "t.sh",
        "echo more >>d/in.txt; [ ${#TEST_TMPDIR} -lt 40 ]; [ $OMP_NUM_THREADS = 2 ]; [ $MASTER_PORT ]",
    );
    ws.file("a_test.py", "def test_good(): pass\ndef test_bad(): assert 0");
    ws.file("BUILD", "sh_test(name = 't', srcs = ['t.sh'], data = ['d/in.txt'], backend = 'cuda', tags = ['cpu:2'])\n\
        py_test(name = 'a_test', srcs = ['a_test.py'], runner = 'pytest')\nsh_test(name = 'checkout', srcs = ['t.sh'], hermetic = False)");
    let bazel = Bazel(ws.emit("build", &[]), "rulegen-out/build");
    bazel.run(&["test", "--test_output=errors", "--test_filter=test_good", "//:t", "//:a_test"]).is(0);
    bazel.run(&["test", "--test_env=PYTEST_ADDOPTS=-kgood", "//:a_test"]).is(0);
    bazel.run(&["test", "--test_sharding_strategy=forced=2", "//:a_test"]).is(3).says("FAILED in 1 out of 2");
    bazel
        .run(&["test", "--test_output=errors", "//:a_test", "//:checkout"])
        .is(3)
        .says("2 fail")
        .says("needs the checkout");
    assert_eq!(ws.read("d/in.txt"), "original");
}
