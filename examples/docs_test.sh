#!/usr/bin/env bash
# Every C++ block of the manual must stand in a compiled file, apart from white space and includes.
set -euo pipefail

status=0
checked=0

# check NAME SOURCE: the C++ blocks of the Markdown on standard input stand in SOURCE.
check() {
  local compiled block
  compiled=$(tr -d ' \n' <"$2")
  while read -r block; do
    checked=$((checked + 1))
    if [[ $compiled != *"$block"* ]]; then
      echo "$1 has a block that $2 lacks: $block"
      status=1
    fi
  done < <(awk '/^```cpp$/ { inside = 1; next }
                /^```$/ && inside { inside = 0; print "" }
                inside && !/^#include/ { gsub(/ /, ""); printf "%s", $0 }')
}

# The tutorial's text from its Nth heading to the next. Section 1 starts at the top.
section() { awk -v wanted="$1" '/^## / { n++ } (n ? n : 1) == wanted' docs/tutorial.md; }

number=0
for source in plain_loop port_a_loop several_processes several_processes loops_test; do
  number=$((number + 1))
  before=$checked
  check "Section $number of the tutorial" "examples/$source.cc" < <(section $number)
  if ((checked == before)); then
    echo "Section $number of the tutorial has no C++ block"
    status=1
  fi
done

for page in README.md docs/*.md; do
  case $page in
    docs/tutorial.md) ;;
    docs/transcribing.md) check "$page" examples/transcribe.cc < <(cat "$page") ;;
    docs/same_bits.md) check "$page" examples/same_bits.cc < <(cat "$page") ;;
    docs/stock_layers.md) check "$page" examples/gpt2.cc < <(cat "$page") ;;
    docs/train.md | docs/python_models.md) check "$page" examples/train_test.cc < <(cat "$page") ;;
    docs/embedding.md) check "$page" examples/pinn.cc < <(cat "$page") ;;
    docs/loops.md) check "$page" examples/loops_test.cc < <(cat "$page") ;;
    *) check "$page" examples/guide_test.cc < <(cat "$page") ;;
  esac
done
echo "Checked $checked blocks"
exit $status
