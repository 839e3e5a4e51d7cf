#!/bin/bash
# Searching and training under a budget, in both spaces, on a few of the generated shapes.
# shellcheck source=tests/support/programs.sh
source tests/support/programs.sh
# shellcheck source=tests/support/shards.sh
source "$programs/tests/support/shards.sh"

# at_most FILE FIELD CAP [LINES]: the field is there, and within the cap in the first lines that have it.
at_most() {
  grep -oE "\"$2\":[-+.e0-9]+" "$1" | sed -n "1,${4:-\$}p" |
    awk -F: -v cap="$3" '$2 > cap { bad = 1 } END { exit bad || !NR }' || fail "$1 has a $2 above $3"
}

few=(--train_size=40 --batch_size=8)
macro=(nas/search --space=macro "${few[@]}" --candidates=7)

# By default, any placement gives the same bits.
survives_a_move macro 4 "${macro[@]}" --max_flops=1e7 --epochs=3
succeeds "${macro[@]}" --max_flops=1e7 --epochs=3 --devices=3xcpu --out=found
for file in candidates.json genotype.json; do
  cmp {macro-unbroken,macro-moved}/$file || fail "the moved search has another $file"
  cmp {macro-unbroken,found}/$file || fail "three replicas have another $file"
done
has found/genotype.json "\"layers\": \"$(head -n 1 stdout)\""
[[ $(grep -Ec '^#   [012]{8} ' stdout) == 3 ]] || fail "there are not three runners-up"
mv stdout pick.txt
has found/scores.svg '>cap<'
at_most found/candidates.json multiply_adds 1e7
if run "${macro[@]}" --max_flops=9e6 --epochs=3 --resume --out=found; then fail "another cap resumed it"; fi
has stderr 'has --max_flops 10000000'
if run nas/search "${few[@]}" --space=darts --resume --out=found; then fail "another space resumed it"; fi
has stderr 'has --space "macro"'

succeeds nas/train "${few[@]}" --epochs=1 --genotype=pick.txt --max_flops=1e7 --out=model
has stdout '^Test accuracy: '
cmp {found,model}/genotype.json || fail "another network was trained"
refuses 'exceeds --max_flops=10000000' nas/train --genotype=22222222 --max_flops=1e7 --out=never
refuses 'exceeds --max_latency_ms' nas/train --genotype=found --max_latency_ms=1e-5 --out=never

# The cap is generous, so that a busy machine passes too.
succeeds "${macro[@]}" --max_latency_ms=1000 --max_flops=1e7 --epochs=1 --finalists=2 --out=timed
has timed/latency.json '"layer7_block2": '
at_most timed/candidates.json latency_ms 1000
has stdout 'multiply-adds and [.0-9]+ ms'

# //nas:train counts the pick again, from the command that the search prints.
cells=(--cells=3 --channels=4 "${few[@]}" --epochs=1)
refuses 'the least possible is [0-9]+ multiply-adds' nas/search "${cells[@]}" --nodes=2 --max_flops=1 --out=never
cap=$(($(grep -oE 'is [0-9]+' stderr | cut -c 4-) + 8000))
for method in '' darts evolution; do
  extra=()
  [[ $method == darts ]] || extra=(--candidates=5)
  succeeds nas/search "${cells[@]}" --nodes=2 --max_flops=$cap --method="$method" "${extra[@]}" --out="cells$method"
  has stdout 'genotype.json --cells=3 --channels=4$'
  mv stdout printed.txt
  succeeds nas/train "${cells[@]}" --genotype=printed.txt --max_flops=$cap --out="trained$method"
  cmp {cells,trained}"$method"/genotype.json || fail "the printed pick is not the stored one"
done
if run nas/search "${cells[@]}" --nodes=2 --method=darts --resume --out=cellsdarts; then fail "it resumed without its cap"; fi
has stderr 'has --max_flops'
succeeds nas/train "${cells[@]}" --genotype=random:1 --max_flops=1e5 --out=drawn
succeeds nas/train "${cells[@]}" --genotype=drawn --max_flops=1e5 --out=drawn_again

refuses 'no network fits --max_latency_ms.*least possible is .* ms' "${macro[@]}" --max_latency_ms=1e-5 --out=never
refuses '--method=darts needs --space=darts' nas/search --space=macro --method=darts --out=never
refuses '--space=macro has no use for --cells' nas/search --space=macro --cells=3 --out=never
refuses '--space=macro needs a --genotype' nas/train --space=macro --out=never
refuses '--genotype: .*eight digits' nas/train --genotype=1201 --out=never
refuses '--space is' nas/search --space=micro --out=never
[[ ! -e never ]] || fail "a refused run left a folder"
