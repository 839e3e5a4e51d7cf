#!/bin/bash
# //nas:search and //nas:train as users run them, on a few of the generated shapes.
# shellcheck source=tests/support/programs.sh
source tests/support/programs.sh

small=(--cells=3 --channels=4 --train_size=96 --batch_size=16 --epochs=2)
search() { succeeds nas/search "${small[@]}" --nodes=2 --devices=2xcpu "$@"; }

for method in darts darts2 pcdarts gumbel random evolution; do
  extra=()
  [[ $method != random && $method != evolution ]] || extra=(--candidates=5 --population=3)
  search --method=$method --flops_penalty=0.1 --out=$method "${extra[@]}"
  has stdout "^Genotype\(normal=\[\('"
  has $method/genotype.json '"format_version": 1'
  has $method/cells.svg 'Reduction cell'
  has $method/candidates.json '"multiply_adds":'
  has $method/scores.svg '>pick<'
  [[ ${#extra[@]} != 0 ]] || has $method/op_weights.svg 'Normal: node 0 to node 1'
  has $method/metrics.jsonl '"epoch":2.*"valid_accuracy":'
done

# A resumed search ends with the same bytes.
search --method=gumbel --checkpoint_seconds=0 --out=whole
cp -r whole resumed
rm resumed/{checkpoint-*6.safetensors,model.safetensors,genotype.json}
search --method=gumbel --out=resumed --resume
has stderr '^Resuming after step 5'
cmp {whole,resumed}/model.safetensors || fail "the resumed search differs"
if run nas/search "${small[@]}" --nodes=2 --method=darts --out=resumed --resume; then fail "another method resumed it"; fi
has stderr '--method "gumbel"'

# A search of one epoch has no warm-up, and keeps that when it goes on for more.
search --epochs=1 --out=longer
cp -r longer stated
if run nas/search "${small[@]}" --nodes=2 --warmup_epochs=1 --resume --out=longer; then fail "another warm-up resumed it"; fi
has stderr 'has --warmup_epochs 0, but this run has 1'
search --resume --out=longer
has stderr '^Resuming after step 3'
search --warmup_epochs=0 --resume --out=stated
cmp {longer,stated}/model.safetensors || fail "the longer search has another warm-up"
refuses '--warmup_epochs=1, .* at least 2 as --epochs' nas/search "${small[@]}" --nodes=2 --epochs=1 --resume --out=darts

search --out=printed --precision=bf16 --noflip
has stdout 'genotype.json --noflip$'
cp stdout printed.txt
succeeds nas/train "${small[@]}" --genotype=printed.txt --out=from_text --devices=2xcpu
has stdout '^Test accuracy: [0-9.]+%$'
succeeds nas/train "${small[@]}" --genotype=printed/genotype.json --out=from_json --devices=2xcpu
cmp from_{text,json}/model.safetensors || fail "the two forms of a genotype trained differently"
cmp {printed,from_text}/genotype.json || fail "the model folder has another genotype"
succeeds nas/train --cells=3 --epochs=2 --genotype=darts_v2 --out=learns --devices=cpu
awk '{ exit !($3 + 0 > 60) }' stdout || fail "it did not learn the six shapes"

# Class folders in Latin-1 keep distinct names, also in a model that was resumed.
grey_pixel=iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNoAAAAggCBd81ytgAAAABJRU5ErkJggg==
for class in $'caf\xe8' $'caf\xe9' café; do
  mkdir -p "latin/$class"
  for n in 1 2 3 4; do base64 -d <<<"$grey_pixel" >"latin/$class/$n.png"; done
done
for epochs in 1 2; do
  search --data=latin --epochs=$epochs --resume --out=latin_search
  succeeds nas/train "${small[@]}" --data=latin --genotype=darts_v2 --epochs=$epochs --resume --out=latin_model
  for folder in latin_search latin_model; do
    has <(tr -d ' \n' <$folder/config.json) '"classes":\["café","caf\\\\xe8","caf\\\\xe9"\]'
  done
done
has stderr '^Resuming after step 1'
has stderr '3 classes \(café, caf\\xe8, caf\\xe9\)$'

echo "Genotype(normal=[('conv_9x9', 0)])" >bad.txt
refuses "bad.txt: line 1: unknown operation 'conv_9x9'" nas/train --genotype=bad.txt --out=never
refuses 'darts_v3 does not exist.*random:SEED' nas/train --genotype=darts_v3 --out=never
mkdir cut
printf '\0\0\10\3\0\0\0\2\0\0\0\2\0\0\0\2abc' >cut/train-images-idx3-ubyte
refuses 'train-images-idx3-ubyte: the file is truncated' nas/search --data=cut --out=never
refuses '--method is' nas/search --method=best --out=never
refuses '--ops: .*other than none' nas/search --ops=none --out=never
refuses 'no use for --rollout' nas/search --rollout=2 --out=never
[[ ! -e never ]] || fail "a refused run left a folder"
