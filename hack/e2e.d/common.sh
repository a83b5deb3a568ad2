# shellcheck shell=bash
# Small tools for hack/e2e and its parts.

fail() {
  echo "hack/e2e: $*" >&2
  exit 1
}

has_cgroup_v2() {
  [[ -e /sys/fs/cgroup/cgroup.controllers ]]
}

# eventually WHAT COMMAND...: retries the command until it succeeds, and fails the run if it never does.
eventually() {
  local deadline=$((SECONDS + 180)) output
  until output=$("${@:2}" 2>&1); do
    ((SECONDS < deadline)) || fail "gave up waiting until $1: $output"
    sleep 1
  done
}

passed=0

# check CLAIM COMMAND...: the claim must come true.
check() {
  eventually "$@"
  echo "ok: $1"
  passed=$((passed + 1))
}

# check_now CLAIM COMMAND...: the claim must be true at the first try.
check_now() {
  local output
  output=$("${@:2}" 2>&1) || fail "it is not true that $1: $output"
  check "$1" true
}

quietly() { "$@" >/dev/null; }

# prints EXPECTED COMMAND...: succeeds if the command does, with exactly that output.
prints() {
  local actual
  actual=$("${@:2}") || return
  [[ $actual == "$1" ]] && return
  echo "expected '$1', got '$actual'" >&2
  return 1
}

# fails_with TEXT COMMAND...: succeeds if the command fails, with that text in its output.
fails_with() {
  local output
  ! output=$("${@:2}" 2>&1) && [[ $output == *"$1"* ]] && return
  echo "expected a failure with '$1', got '$output'" >&2
  return 1
}
