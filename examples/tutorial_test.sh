#!/bin/bash
# Runs the commands in the tutorial's console blocks, and compares their output with the page's.
# shellcheck source=tests/support/programs.sh
source tests/support/programs.sh

# The programs are built already, so this stands in for Bazel: `run //PACKAGE:NAME [-- ARGUMENTS]`.
ln -s "$programs" bazel-bin
cat >bazelw <<'END'
#!/bin/bash
[[ $1 == run ]] || exit 0
target=${2/dp:launch/dp/launcher:launch}
exec "bazel-bin/$(tr : / <<<"${target#//}")" "${@:4}"
END
chmod +x bazelw

awk '/^```/ { inside = $0 == "```console"; next } inside' "$programs/docs/tutorial.md" >page
mapfile -t commands < <(sed -n 's/^\$ //p' page)
((${#commands[@]} >= 3)) || fail "the tutorial has fewer than three commands"

for command in "${commands[@]}"; do
  echo "\$ $command" >>stdout
  bash -c "$command" >>stdout 2>>stderr || fail "status $? from: $command"
done
diff page stdout || fail "the programs print something else than the tutorial shows"
