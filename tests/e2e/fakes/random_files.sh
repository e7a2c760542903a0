#!/usr/bin/env bash
# random_files.sh SEED ROUNDS [undisturbed]: does rounds of seeded operations in $SPIN_OUTPUT_DIR and the working folder,
# and prints a checksum of both after each. Between rounds it waits for a delta or exits, and goes on when it is restarted.
# random_files.sh describe FOLDER: prints all that must be the same wherever that ran.
export LC_ALL=C
umask 022

# Spin's own folder, the script and the second copy of the working folder are no part of it.
describe() (
  cd "$1" || exit
  find . -mindepth 1 \( -path ./.spin -o -name random_files.sh -o -path "${2:-}" \) -prune -o \
    -type f -printf '%p %m %n %s ' -exec cksum {} \; -o -type d -printf '%p/ %m\n' -o -printf '%p -> %l\n' |
    sed "s| -> ${3:-$1}| -> HOME|" | sort
)

# Sets $path. There are few names, so that operations meet. None leads through a link, which may point anywhere.
pick() {
  local names=(a b c.log $'d \xe9' .e f) trees=("$SPIN_OUTPUT_DIR" .)
  path=${trees[RANDOM % 2]}/${names[RANDOM % 6]}
  while ((RANDOM % 6)) && [[ -d $path && ! -L $path ]]; do path+=/${names[RANDOM % 6]}; done
}

# Root may write anywhere, so an operation first gives itself the right, and a folder gets its mode back afterwards.
operate() {
  local from to mode modes=(600 644 755 444 500) text=$RANDOM kind=$((RANDOM % 16)) size=$((RANDOM % 8 ? 3 : 200000))
  mode=${modes[RANDOM % 5]}
  pick && from=$path
  pick && to=$path
  local parents=("${from%/*}" "${to%/*}") locked=() parent
  for parent in "${parents[@]}"; do
    [[ $(stat -c %A "$parent") == ??w* ]] || { locked+=("$parent") && chmod u+w "$parent"; }
  done
  [[ -L $from ]] || chmod -f u+w "$from"
  case $kind in
    0 | 1) [[ -L $from ]] || seq "$text" $((text + size)) >"$from" ;;
    2 | 3 | 4) [[ -L $from ]] || echo "$text" >>"$from" ;;
    5 | 6 | 14) mkdir "$from" ;;
    7 | 8) [[ $from == "$to"/* || $to == "$from"/* ]] || mv -fT "$from" "$to" ;;
    9) ln -sfT "$SPIN_OUTPUT_DIR/${from##*/}" "$to" ;;
    10 | 15) [[ -L $from ]] || ln -fT "$from" "$to" ;;
    11) [[ -L $from ]] || chmod "$mode" "$from" && [[ -d $from && ! -L $from ]] && chmod u+x "$from" ;;
    12) [[ -L $from ]] || chmod -R u+w "$from"; rm -rf "$from" ;;
    13) [[ -f $from && ! -L $from ]] && from_time=$(stat -c %y "$from") && printf %s "${text: -1}" 1<>"$from" && touch -d "$from_time" "$from" ;;
  esac
  for parent in "${locked[@]}"; do [[ -L $parent ]] || chmod u-w "$parent"; done
}

if [[ $1 == describe ]]; then
  describe "$2"
  exit
fi

for ((round = $(cat round 2>/dev/null || echo 0) + 1; round <= $2; round++)); do
  RANDOM=$(($1 * 1000 + round))
  for ((k = 0; k < 50; k++)); do operate 2>/dev/null; done
  echo "$round" >round
  echo "round $round: $({ describe "$SPIN_OUTPUT_DIR" ./work && describe . '' "$SPIN_OUTPUT_DIR"; } | cksum)"
  if [[ -n ${3:-} ]] || ((round == $2)); then continue; fi
  ((($1 + round) % 2)) || exit 1
  sleep 2.$((RANDOM % 5))
done
