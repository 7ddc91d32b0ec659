# shellcheck shell=sh disable=SC2016,SC2154
# The start of every remote action. It needs only coreutils, find and grep of its worker.
# The last line of result/status says how it ended. A line before this text sets log_limit.

RULEGEN_ROOT=$(pwd -P)
result=$RULEGEN_ROOT/result
# As in Bazel's own test wrapper: a worker may give an action no PATH.
PATH=${PATH:-/usr/local/bin:/usr/bin:/bin}
own_path=$PATH
export PATH RULEGEN_ROOT
mkdir -p tmp result/notes result/outputs result/fixture/out
echo "$RULEGEN_ROOT" >result/status

# Short enough for a socket. It is not removed if a test has left something mounted in it.
own_tmp=$(mktemp -d /tmp/rulegen-XXXXXX 2>/dev/null) || own_tmp=$RULEGEN_ROOT/tmp
tidy='grep -qsF " $1" /proc/self/mountinfo || { chmod -R u+rwX "$1"; rm -rf "$1"; }'

# Actions on one host have different process ids, and so start their search at different ports.
if [ -z "${MASTER_PORT-}" ]; then
  MASTER_PORT=$((10000 + $$ % 2375 * 8))
  while grep -qs ":$(printf %04X "$MASTER_PORT") " /proc/net/tcp /proc/net/tcp6; do MASTER_PORT=$((MASTER_PORT + 8)); done
  export MASTER_PORT
fi

# Every process of a step has this variable, even after setsid.
mark="RULEGEN_ACTION=$$:$RULEGEN_ROOT"
others='grep -lszxF "$0" /proc/[0-9]*/environ | cut -d/ -f3'
reap='for _ in 1 2 3 4 5 6 7 8 9; do left=$('$others'); [ -n "$left" ] || break; kill -9 $left; done 2>/dev/null'

# They end with this shell, even if the worker kills its group: `timeout` starts another.
mkfifo lifeline
exec 8<>lifeline
timeout 0 sh -c "read -r _; $reap; $tidy" "$mark" "$own_tmp" <lifeline >/dev/null 2>&1 8>&- &

is_log_too_long() {
  [ -f "$result/log" ] && [ "$(wc -c <"$result/log")" -gt "$log_limit" ]
}

while sleep 0.2 && kill -0 $$; do
  ! is_log_too_long || sh -c "$reap" "$mark"
done >/dev/null 2>&1 8>&- &
log_watch=$!

# Exports the variables that a fixture has written.
load() {
  [ -f "$1" ] || return 0
  while IFS= read -r line || [ -n "$line" ]; do
    case $line in *=*) export "${line%%=*}=${line#*=}" ;; esac
  done <"$1"
}

# start SECONDS PROGRAM ARG...: prints "code N", "timeout" or "missing PROGRAM".
start() {
  limit=$1 test_path=$PATH
  shift
  # `command -v` also knows the shell's own commands, which have no path.
  case $(command -v "$1") in */*) [ -x "$(command -v "$1")" ] ;; *) command -v "$1" >/dev/null ;; esac ||
    { echo "missing $1"; return; }
  PATH=$own_path
  rm -f "$RULEGEN_ROOT/code"
  export "${mark?}"
  env --default-signal timeout -k 2 "$limit" \
    sh -c 'trap exit TERM; PATH=$1; shift; (exec "$@"); echo "code $?" >"$0"' "$RULEGEN_ROOT/code" "$test_path" "$@" \
    </dev/null >>"$result/log" 2>&1 8>&-
  ended=$?
  cat "$RULEGEN_ROOT/code" 2>/dev/null ||
    case $ended in 124 | 137) echo timeout ;; 125 | 126 | 127) echo "missing GNU env and timeout" ;; *) echo "code 143" ;; esac
}

# A server caches only what exits with 0.
finish() {
  [ -z "$(sh -c "$others" "$mark")" ] || echo lingers >>"$result/status"
  sh -c "$reap" "$mark"
  kill "$log_watch"
  if is_log_too_long; then
    truncate -s "$log_limit" "$result/log"
    set -- "overflow $log_limit"
  fi
  # A link would lead nowhere on the client.
  if [ -n "$(find "$result" -type l)" ]; then
    cp -RL "$result" copy 2>/dev/null
    rm -rf "$result" && mv copy "$result"
  fi
  sh -c "$tidy" tidy "$own_tmp"
  echo "$1" >>"$result/status"
  [ "$1" = "code 0" ]
  exit
}
