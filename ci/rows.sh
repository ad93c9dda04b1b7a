# Sourced after common.sh by the scripts that run named rows. They set `rows` and define run_row.
# shellcheck shell=bash disable=SC2154

# Usage: choose_rows [--list] [ROW...] [-- ...]
# Sets `chosen`, and `argument_count` to the number of arguments up to and with any --.
choose_rows() {
    local argument
    chosen=() argument_count=0
    for argument; do
        argument_count=$((argument_count + 1))
        case $argument in
        --) break ;;
        --list) printf '%s\n' "${rows[@]}" && exit ;;
        esac
        case " ${rows[*]} " in
        *" $argument "*) chosen+=("$argument") ;;
        *) fail "Nothing is called $argument. Choose from: ${rows[*]}." ;;
        esac
    done
    [ ${#chosen[@]} -gt 0 ] || chosen=("${rows[@]}")
}

# Puts a remark on the row's line of the summary.
remark() { echo "$*" >"$notes/remark"; }

# Ends the row, which does not count as failed. No exit status could be told from a program's.
skip() {
    say "Skipped: $*."
    remark "$@"
    touch "$notes/skipped"
    exit 0
}

# Usage: run_rows [ARGUMENT...]
# Calls `run_row ROW ARGUMENT...` in a subshell for each chosen row, and exits after a summary.
run_rows() {
    local row code result started_s status=0 summary=()
    notes=$(mktemp -d)
    trap 'rm -rf "$notes"' EXIT
    for row in "${chosen[@]}"; do
        say "Running $row."
        rm -f "$notes"/*
        started_s=$SECONDS
        # Not `(...) || ...`, which would turn -e off inside.
        set +e
        (
            set -e
            run_row "$row" "$@"
        )
        code=$?
        set -e
        result=passed
        [ ! -e "$notes/skipped" ] || result=SKIPPED
        [ "$code" = 0 ] || result=FAILED status=1
        result="$row $result in $((SECONDS - started_s)) s"
        [ ! -e "$notes/remark" ] || result="$result: $(cat "$notes/remark")"
        summary+=("$result")
    done
    printf '%s\n' "${summary[@]}"
    exit "$status"
}
