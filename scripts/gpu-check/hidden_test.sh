#!/bin/sh
# Asks the real drivers from a test on a CPU driver. None of them may show any hardware.
set -e
for driver in cuda hip vulkan; do
  "$RULEGEN" ask-driver "$driver" >"$TEST_TMPDIR/finding"
  cat "$TEST_TMPDIR/finding"
  if grep -q -e '"software":false' -e '"broken"' "$TEST_TMPDIR/finding"; then exit 1; fi
done
