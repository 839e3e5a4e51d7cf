#!/bin/bash
# From a folder of pictures to labels for new ones, with the default search and recipe.
# shellcheck source=tests/support/programs.sh
source tests/support/programs.sh

# picture FILE RED GREEN BLUE: a BMP file of one pixel.
picture() {
  mkdir -p "$(dirname "$1")"
  base64 -d <<<Qk06AAAAAAAAADYAAAAoAAAAAQAAAAEAAAABABgAAAAAAAQAAAAAAAAAAAAAAAAAAAAAAAAA >"$1"
  printf %b "$(printf '\\x%02x' "$4" "$3" "$2" 0)" >>"$1"
}

for n in {1..10}; do
  picture "colours/red/$n.bmp" $((255 - 9 * n)) $((7 * n % 50)) $((5 * n))
  picture "colours/sky blue/$n.bmp" $((5 * n)) $((7 * n % 50)) $((255 - 9 * n))
done
succeeds nas/search --data=colours --image_size=4 --max_flops=5e5 --out=found
succeeds nas/train --data=colours --image_size=4 --genotype=found --epochs=2 --shift=0 --log_every=1 --devices=cpu --out=model
# An epoch goes through so few pictures many times.
has stderr '^Step 80: '

picture new/a.bmp 230 40 10
picture $'new/deeper/b\tc.BMP' 20 10 210
echo notes >new/notes.txt
expected=$'new/a.bmp\tred\nnew/deeper/b\\tc.BMP\tsky blue'
for devices in cpu 3xcpu sim:0,sim:1; do
  succeeds nas/classify --model=model --devices=$devices new
  [[ $(cut -f 1,2 stdout) == "$expected" ]] || fail "other labels on $devices"
  awk -F '\t' '$3 <= 0.5 || $3 > 1 { exit 1 }' stdout || fail "a label is not the likelier class"
done
has stderr 'left out 1 files .*notes.txt'

# One bad file costs only its own line.
head -c 30 new/a.bmp >new/cut.bmp
if run nas/classify --model=model new; then fail "a truncated picture passed"; fi
has stderr '^error: .*new/cut.bmp'
has stderr '^error: 1 of 3 files failed'
[[ $(cut -f 1,2 stdout) == "$expected" ]] || fail "the good pictures lost their labels"

# The cells of the first release, and a network for grey images.
succeeds nas/classify --model="$programs/nas/testdata/version1" new/a.bmp
has stdout $'^new/a.bmp\t[^\t]+\t[01]\\.[0-9]{3}$'
mkdir grey
{
  printf '\0\0\10\3\0\0\0\50\0\0\0\2\0\0\0\3'
  for _ in {1..20}; do printf '\20\22\21\23\20\24\340\342\341\343\340\344'; done
} >grey/train-images-idx3-ubyte
{
  printf '\0\0\10\1\0\0\0\50'
  for _ in {1..10}; do printf '\0\1\0\1'; done
} >grey/train-labels-idx1-ubyte
succeeds nas/train --data=grey --genotype=00000000 --preset=adamw --epochs=8 --batch_size=6 --shift=0 --out=grey_model
picture dark.bmp 0 10 120
picture light.bmp 250 240 100
succeeds nas/classify --model=grey_model dark.bmp light.bmp
[[ $(cut -f 2 stdout | xargs) == '0 1' ]] || fail "colours are not read by their brightness"

mkdir empty
refuses 'empty has no PNG' nas/classify --model=model empty
refuses 'found has a genotype but no trained classifier' nas/classify --model=found new
refuses 'absent/config.json' nas/classify --model=absent new
refuses 'give --model' nas/classify new
