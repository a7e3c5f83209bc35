# shellcheck shell=bash
# Source this after servers.sh.

declare -A release_commits=([0.1.0]=91cd8a0 [0.2.0]=42f7999)

# build_released debug|release VERSION: builds that release from the git history, once. Sets released_binary.
build_released() {
  local commit=${release_commits[$2]} target
  target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
  released_binary=$target/outbox-relay-$commit-$1
  [[ ! -x $released_binary ]] || return 0
  mkdir "${scratch:?}/released"
  git archive "$commit" | tar -x -C "$scratch/released"
  guarded cargo build --locked --profile "${1/debug/dev}" --target-dir "$target/upgrade" \
    --manifest-path "$scratch/released/Cargo.toml"
  mv "$target/upgrade/$1/outbox-relay" "$released_binary"
}
