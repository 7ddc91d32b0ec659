//! `--remote`, on the real cluster that `scripts/reapi-cluster` starts.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard};

use rustix::process::Signal;

use crate::workspace::{PROJECT, Results, Workspace, eventually, finish, is_alive, signal};

pub const REMOTE: &str = "--remote=grpc://127.0.0.1:50151";
const MARKS: &str = "--test_env=MARKS";

/// The tests take turns on its two workers.
pub fn cluster() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

fn suite(name: &str, backends: &str, more: &str) -> String {
    format!(
        "e2e_test_suite(name = '{name}', srcs = ['t.sh'], backends = {backends}, auto_args = False, {more})\n"
    )
}

/// Passes connections on to the cluster.
#[derive(Default)]
struct Proxy {
    open: Mutex<Vec<TcpStream>>,
    sent: AtomicUsize,
    /// Changes each "intact" that the server says.
    corrupts: AtomicBool,
    is_down: AtomicBool,
    is_silent: AtomicBool,
}

impl Proxy {
    /// With the flag that leads to it.
    fn start() -> (Arc<Proxy>, String) {
        let (proxy, listener) = (Arc::new(Proxy::default()), TcpListener::bind("127.0.0.1:0").unwrap());
        let (own, flag) = (proxy.clone(), format!("--remote=grpc://{}", listener.local_addr().unwrap()));
        std::thread::spawn(move || {
            for client in listener.incoming().flatten().filter(|_| !own.is_down.load(SeqCst)) {
                let server = TcpStream::connect("127.0.0.1:50151").unwrap();
                for (from, to, is_upward) in [(&client, &server, true), (&server, &client, false)] {
                    let (own, from, to) = (own.clone(), from.try_clone().unwrap(), to.try_clone().unwrap());
                    std::thread::spawn(move || own.pass(from, to, is_upward));
                }
                own.open.lock().unwrap().push(client);
            }
        });
        (proxy, flag)
    }

    fn pass(&self, mut from: TcpStream, mut to: TcpStream, is_upward: bool) {
        let mut buffer = vec![0; 1 << 16];
        to.set_nodelay(true).unwrap();
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            if is_upward {
                self.sent.fetch_add(length, SeqCst);
            } else if self.corrupts.load(SeqCst)
                && let Some(at) = buffer[..length].windows(6).position(|word| word == b"intact")
            {
                buffer[at] = b'I';
            }
            if !self.is_silent.load(SeqCst) && to.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Both);
    }

    fn cut(&self) {
        self.open.lock().unwrap().drain(..).for_each(|client| drop(client.shutdown(Shutdown::Both)));
    }
}

#[test]
#[ignore = "needs the cluster"]
fn each_test_runs_on_its_worker_and_what_it_leaves_comes_back() {
    let (mut ws, _turn) = (Workspace::with_gpus(0), cluster());
    ws.env.extend([
        ("PRIVATE", "of the caller".into()),
        ("PYTHONPATH", "/of/the/caller".into()),
        ("NAMED", "n".into()),
    ]);
    ws.script("p/t.sh", r#"echo "on ${WORKER-here} $NAMED"; cd "$TEST_UNDECLARED_OUTPUTS_DIR"; mkdir d; head -c 5000000 /dev/zero >d/big; ln -s "$OLDPWD/p/t.sh" link
        [ -z "$WORKER" ] || ! env | grep caller"#);
    ws.file("p/env.py", "import os\nassert 'caller' not in str(os.environ)")
        .script("p/leaves.sh", "setsid sleep 999 & mark left $!; kill -SEGV $$");
    let others = "py_test(name = 'env', srcs = ['env.py'], env_inherit = ['PRIVATE'])\nsh_test(name = 'leaves', srcs = ['leaves.sh'])\n\
                  sh_test(name = 'tagged', srcs = ['t.sh'], tags = ['no-remote'])\nsh_test(name = 'local', srcs = ['t.sh'], local = True)\n\
                  sh_test(name = 'local_gpu', srcs = ['t.sh'], tags = ['local', 'driver=cuda'])";
    ws.build(
        "p",
        &(suite("s", "['cpu', 'cuda', 'hip']", "")
            + &suite("absent", "['cpu']", "runner = ['no-such-tool']")
            + others),
    );
    let results = ws.run(3, &[REMOTE, MARKS, "--test_env=NAMED", "--require=cuda,hip"]);
    for (test, place) in [("__cuda", "cuda-0"), ("__hip", "hip-0"), (":tagged", "here"), (":local", "here")] {
        let test = results.has(test, "passed", "").test(test);
        assert_eq!(test["output"], format!("on {place} n\n"));
        assert_eq!(test["attempts"][0]["worker"].as_str().unwrap_or("here"), place);
        let outputs = test["attempts"][0]["outputs"].as_str().unwrap();
        assert_eq!(
            (
                ws.read(&format!("{outputs}/d/big")).len(),
                place == "here" || ws.read(&format!("{outputs}/link")) == ws.read("p/t.sh")
            ),
            (5_000_000, true)
        );
    }
    results.has(":env", "passed", "").has(":leaves", "failed", "SIGSEGV").has(
        "local_gpu",
        "skipped",
        "found 0",
    );
    results.has("absent__t__target_backends__cpu", "error", "cannot start no-such-tool on the worker");
    assert!(!is_alive(ws.read("../marks/left").trim()));
}

#[test]
#[ignore = "needs the cluster"]
fn a_fixture_is_made_once_and_a_server_beside_each_test() {
    let (ws, _turn) = (Workspace::with_gpus(0), cluster());
    ws.script("p/make.sh", r#"mark made $WORKER; echo gold >"$RULEGEN_FIXTURE_OUT/f"; echo "GOLD=$RULEGEN_FIXTURE_OUT/f" >"$RULEGEN_FIXTURE_ENV""#);
    ws.script(
        "p/serve.sh",
        r#"sleep 999 & echo "SERVER=$!" >"$RULEGEN_FIXTURE_ENV"; echo "AT=$WORKER" >>"$RULEGEN_FIXTURE_ENV""#,
    );
    ws.script("p/down.sh", r#"kill $SERVER; mark down "${WORKER-here}""#)
        .script("p/t.sh", r#"grep gold "$GOLD"; kill -0 $SERVER; [ $AT = $WORKER ]"#);
    let fixtures = "fixture(name = 'gold', src = 'make.sh', cache = True, tags = ['driver=cuda'])\nfixture(name = 'server', src = 'serve.sh', teardown = 'down.sh', cache = True)\n";
    ws.build("p", &(fixtures.to_owned() + &suite("s", "['cuda', 'hip']", "fixtures = [':gold', ':server']")));
    ws.run(0, &[REMOTE, MARKS]);
    assert_eq!(
        (ws.take("made"), ws.take_sorted("down")),
        (vec!["cuda-0".into()], ["cuda-0", "here", "hip-0"].map(String::from).into())
    );
}

#[test]
fn a_fact_that_nobody_knows_is_an_error_and_a_pool_is_chosen_by_those_that_are_known() {
    let ws = Workspace::with_gpus(1);
    let suites = [
        ("requires", "requires = {'arch': '>=sm_90'}"),
        ("excludes", "exclude = [{'arch': 'sm_80'}]"),
        ("two", "devices = 2"),
        ("amd", "known_failing = [{'vendor': 'amd', 'arch': 'gfx942'}]"),
    ];
    ws.script("p/t.sh", "").build("p", &suites.map(|(name, more)| suite(name, "['cuda']", more)).concat());
    let said = ws
        .rulegen(&["run", "--dry-run", REMOTE])
        .is(3)
        .says("the number of devices of remote-cuda")
        .says("1 of 4 would run");
    assert_eq!(said.text.matches("the arch of remote-cuda, which is not known").count(), 2);
    ws.file("WORKSPACE", "remote_pool(name = 'old', drivers = ['cuda'], devices = 1, facts = {'arch': 'sm_80'})\nremote_pool(name = 'new', drivers = ['cuda'], devices = 2, facts = {'arch': 'sm_90'})");
    ws.rulegen(&["run", "--dry-run", REMOTE, "//p:requires", "//p:excludes", "//p:two"])
        .is(0)
        .says("3 of 3")
        .lacks("old");
    ws.file("WORKSPACE", "remote_pool(name = 'x', drivers = ['cuda'], facts = {'arc': 'sm_80'})")
        .rulegen(&["list"])
        .is(1)
        .says("WORKSPACE:1")
        .says("`arc`");
}

#[test]
fn a_server_that_is_not_there_is_one_message_and_no_error_shows_a_header() {
    let ws = Workspace::new();
    ws.script("p/t.sh", "").build("p", &suite("s", "['cpu', 'cuda']", ""));
    let closed =
        format!("--remote=grpc://{}", TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
    assert_eq!(
        ws.rulegen(&["run", &closed])
            .is(36)
            .says("cannot use the server at grpc://127.0.0.1")
            .text
            .lines()
            .count(),
        1
    );
    ws.rulegen(&["run", &closed, "--remote_header=Bearer hunter2"]).is(2).lacks("hunter2");
    ws.rulegen(&["run", "--remote=grpc://me:hunter2@127.0.0.1:1"]).is(2).lacks("hunter2");
}

#[test]
#[ignore = "needs the cluster"]
fn a_test_that_no_worker_takes_names_its_properties_and_one_behind_others_waits() {
    let (ws, _turn) = (Workspace::new(), cluster());
    ws.file(
        "WORKSPACE",
        "remote_pool(name = 'many', drivers = ['hip'], devices = 4, properties = {'gpus': '{count}'})",
    );
    ws.script("p/t.sh", "sleep 2").build(
        "p",
        &(suite("s", "['cuda', 'vulkan']", "params = {'n': [1, 2, 3, 4]}")
            + &suite("two", "['hip']", "devices = 2")),
    );
    let results = ws.run(3, &[REMOTE, "--remote_queue_timeout=5"]);
    results
        .has("1__target_backends__vulkan", "error", "no worker with gpu-driver=vulkan took it")
        .has("__hip", "error", "gpus=2");
    assert_eq!((results.count("passed"), results.count("error")), (4, 5));
}

#[test]
#[ignore = "needs the cluster"]
fn the_cache_is_used_only_when_asked_and_when_the_device_is_known() {
    let (ws, _turn) = (Workspace::new(), cluster());
    let pool = |version: &str| {
        ws.file("WORKSPACE", format!("remote_pool(name = 'a', drivers = ['cuda'], facts = {{'model': 'A', 'driver_version': '{version}'}})"))
    };
    ws.script("p/t.sh", "mark ran $RULEGEN_BACKEND").build("p", &suite("s", "['cpu', 'cuda', 'hip']", ""));
    let all = ["cpu", "cuda", "hip"];
    for (version, flag, ran) in [
        ("1", MARKS, &all[..]),
        ("1", "--cache", &all),
        ("1", "--cache", &all[2..]),
        ("2", "--cache", &all[1..]),
        ("2", MARKS, &all),
    ] {
        let results = pool(version).run(0, &[REMOTE, MARKS, flag]);
        assert_eq!(ws.take_sorted("ran"), ran);
        assert_eq!(results.tests().iter().filter(|test| test["cached"] == true).count(), 3 - ran.len());
    }
}

#[test]
#[ignore = "needs the cluster"]
fn an_input_of_200_mb_is_sent_once_and_again_if_the_server_loses_it() {
    let (ws, _turn, (proxy, flag)) = (Workspace::new(), cluster(), Proxy::start());
    ws.script("p/t.sh", "cksum <p/big | cmp - p/sum; mark ran; await go")
        .build("p", &suite("s", "['cuda', 'hip']", "data = ['big', 'sum']"));
    ws.tool("sh", &["-c", "head -c 200000000 /dev/urandom | tee p/big | cksum >p/sum; touch $MARKS/go"])
        .is(0);
    ws.run(0, &[&flag, MARKS]);
    assert_eq!(proxy.sent.swap(0, SeqCst) / 10_000_000, 20);

    // The second test has yet to be sent, and the client believes that the server has its command.
    ws.file("p/big", ws.root.to_str().unwrap()).tool("sh", &["-c", "cksum <p/big >p/sum; rm $MARKS/*"]).is(0);
    let run = ws.start(&["run", &flag, MARKS, "--backend=cuda", "--runs_per_test=2", "--remote_jobs=1"]);
    ws.wait_for("ran");
    let home = std::env::var("REAPI_HOME").map_or(std::env::temp_dir().join("reapi-cluster"), Into::into);
    ws.tool("find", &[home.join("run/cas").to_str().unwrap(), "-type", "f", "-delete"]).is(0);
    ws.file("../marks/go", "");
    finish(run).is(0);
}

#[test]
#[ignore = "needs the cluster"]
fn a_killed_worker_and_a_cut_connection_lose_no_result() {
    let (ws, _turn, (proxy, flag)) = (Workspace::new(), cluster(), Proxy::start());
    ws.script("p/t.sh", "mark $RULEGEN_BACKEND; await go; echo result $1; exit $1")
        .build("p", &suite("s", "['cuda', 'hip']", "params = {'n': [0, 3]}, args = ['$(PARAM n)']"));
    let run = ws.start(&["run", &flag, MARKS, "--results=r.json"]);
    ["cuda", "hip"].iter().for_each(|mark| ws.wait_for(mark));
    proxy.cut();
    assert!(
        std::process::Command::new(format!("{PROJECT}/scripts/reapi-cluster"))
            .args(["crash", "cuda"])
            .status()
            .unwrap()
            .success()
    );
    eventually("the test's second start", || ws.read("../marks/cuda").lines().count() == 2);
    proxy.cut();
    ws.file("../marks/go", "");
    finish(run).is(3);
    let results = Results::read(&ws.root.join("r.json"));
    for backend in ["cuda", "hip"] {
        results.has(&format!("0__target_backends__{backend}"), "passed", "").has(
            &format!("3__target_backends__{backend}"),
            "failed",
            "code 3",
        );
    }
    assert_eq!((ws.take("cuda").len(), ws.take("hip").len()), (3, 2));
}

#[test]
#[ignore = "needs the cluster"]
fn a_changed_download_is_an_error_and_a_server_that_goes_is_the_machines_fault() {
    let (ws, _turn, (proxy, flag)) = (Workspace::new(), cluster(), Proxy::start());
    proxy.corrupts.store(true, SeqCst);
    ws.script("p/t.sh", "echo intact").build("p", &suite("s", "['cuda']", ""));
    ws.run(3, &[&flag]).has("cuda", "error", "a blob does not match its digest");
    let run = ws.script("p/t.sh", "mark ran; await go").start(&[
        "run",
        &flag,
        MARKS,
        "--runs_per_test=3",
        "--remote_jobs=1",
    ]);
    ws.wait_for("ran");
    proxy.is_down.store(true, SeqCst);
    proxy.cut();
    ws.file("../marks/go", "");
    finish(run).is(36).says("has gone");
}

#[test]
#[ignore = "needs the cluster"]
fn an_interrupt_cancels_what_runs_and_what_waits() {
    let (ws, _turn) = (Workspace::new(), cluster());
    ws.script("p/t.sh", "mark pid $$; sleep 999")
        .build("p", &suite("s", "['cuda']", "params = {'n': [1, 2, 3]}"));
    let run = ws.start(&["run", REMOTE, MARKS]);
    ws.wait_for("pid");
    signal(run.id(), Signal::INT);
    finish(run).is(8).says("3 cancelled");
    // The one worker gets to these only if nothing of the first run is left.
    ws.script("p/t.sh", "").run(0, &[REMOTE, "--remote_queue_timeout=30"]);
    eventually("the end of the first run's tests", || !ws.read("../marks/pid").lines().any(is_alive));
}

#[test]
#[ignore = "needs the cluster and nginx"]
fn tls_is_verified_both_ways_and_a_header_arrives_and_is_never_shown() {
    let (ws, _turn) = (Workspace::empty("ws"), cluster());
    ws.file("WORKSPACE", "")
        .script("p/t.sh", "env; exit $1")
        .build("p", &suite("s", "['cuda']", "args = ['0']"));
    let certify = "c() { n=$1; shift; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=$n -keyout $n.key -out $n.pem \"$@\"; }; c ca; c other
        for n in server client; do c $n -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1; done";
    ws.tool("sh", &["-ec", certify]).is(0);
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    ws.file("nginx.conf", format!(
        "daemon off; master_process off; pid nginx.pid; events {{}} http {{ access_log off; server {{ listen {address} ssl http2; client_max_body_size 0;
         ssl_certificate server.pem; ssl_certificate_key server.key; ssl_client_certificate ca.pem; ssl_verify_client on;
         location / {{ grpc_pass 127.0.0.1:50151; if ($http_x_key != 'Bearer hunter2') {{ add_header grpc-status 16; add_header grpc-message \"refused $http_x_key\"; return 204; }} }} }} }}"
    ));
    let mut nginx = ws
        .command("/usr/sbin/nginx", &["-p", ws.root.to_str().unwrap(), "-c", "nginx.conf", "-e", "stderr"])
        .spawn()
        .unwrap();
    eventually("nginx", || TcpStream::connect(address).is_ok());
    let run = |flags: &[&str]| {
        ws.rulegen(
            &[
                &[
                    "run",
                    &format!("--remote=grpcs://{address}"),
                    "--results=r.json",
                    "--html=r.html",
                    "--test_output=all",
                ],
                flags,
            ]
            .concat(),
        )
    };
    let flags = [
        "--tls_certificate=ca.pem",
        "--remote_header=x-key=Bearer hunter2",
        "--tls_client_certificate=client.pem",
        "--tls_client_key=client.key",
    ];
    let refused =
        [run(&flags[1..]), run(&[&flags[1..], &["--tls_certificate=other.pem"]].concat()), run(&flags[..2])];
    let (wrong, right) =
        (run(&[flags[0], flags[2], flags[3], "--remote_header=x-key=Bearer hunter3"]), run(&flags));
    nginx.kill().and_then(|()| nginx.wait()).unwrap();
    let [untrusted, other, _] = refused.map(|output| output.is(36));
    untrusted.says("certificate");
    other.says("certificate");
    wrong.is(36).says("refused [header]").lacks("hunter3");
    right.is(0).says("WORKER=cuda-0").lacks("hunter2");
    ws.tool("grep", &["-r", "hunter2", "r.json", "r.html", "rulegen-out"]).is(1);
}

#[test]
#[ignore = "needs the cluster"]
fn a_test_has_its_workers_mask_its_own_path_and_default_signals_and_no_server_on_other_devices() {
    let (ws, _turn) = (Workspace::new(), cluster());
    ws.script("p/t.sh", r#"[ "$PATH ${CUDA_VISIBLE_DEVICES-}" = "/nowhere " -a -d "$RULEGEN_FIXTURE_EMPTY/e" ]; [ -z "$(trap -p PIPE)" ]"#);
    ws.script("p/empty.sh", r#"mkdir "$RULEGEN_FIXTURE_OUT/e""#).script("p/serve.sh", "sleep 999 &");
    let fixtures = "fixture(name = 'empty', src = 'empty.sh')\nfixture(name = 'server', src = 'serve.sh', driver = 'hip')\n";
    let own = suite(
        "own",
        "['cuda']",
        "fixtures = [':empty'], env = {'PATH': '/nowhere', 'CUDA_VISIBLE_DEVICES': '3'}",
    );
    ws.build("p", &(fixtures.to_owned() + &own + &suite("astray", "['cuda']", "fixtures = [':server']")));
    let results = ws.run(3, &[REMOTE]);
    results.has("own__t__target_backends__cuda", "passed", "").has(
        "astray__t__target_backends__cuda",
        "error",
        "server needs devices",
    );
}

#[test]
#[ignore = "needs the cluster"]
fn a_server_that_falls_silent_is_given_up() {
    let (ws, turn, (proxy, flag)) = (Workspace::new(), cluster(), Proxy::start());
    let run = ws
        .script("p/t.sh", "mark ran; await go")
        .build("p", &suite("s", "['cuda']", ""))
        .start(&["run", &flag, MARKS]);
    ws.wait_for("ran");
    proxy.is_silent.store(true, SeqCst);
    ws.file("../marks/go", "");
    drop(turn);
    finish(run).is(36).says("has fallen silent");
}
