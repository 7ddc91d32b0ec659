#!/bin/sh
# Runs a kernel on the one device that it sees, and notes when, for check_gpu.py.
set -e
start=$(date +%s.%N)
hipcc -x hip squares.hip -o "$TEST_TMPDIR/squares"
"$TEST_TMPDIR/squares"
echo "$RULEGEN_DEVICES $start $(date +%s.%N)" >>"$TURNS_FILE"
