#!/bin/sh
# compile.sh REPORT COMMAND...: runs a device compiler, keeps all that it says in REPORT, and shows
# all but the resources that each kernel takes.
report=$1
shift
"$@" >"$report" 2>&1
status=$?
grep -Ev '^ptxas info|bytes stack frame' "$report" >&2
exit $status
