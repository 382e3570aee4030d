#!/usr/bin/env bash
# The demo refuses a key file that is not UTF-8, and its hint has a command that converts the file.
set -euo pipefail

demo=$(dirname "$0")/run.sh
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

printf 'caf\xc3\xa9\nna\xc3\xafve\nplain\n' >"$work/utf8"
for encoding in ISO-8859-1 UTF-16; do
    iconv -f UTF-8 -t $encoding "$work/utf8" >"$work/keys"
    if bash "$demo" "$work/keys" >"$work/output" 2>&1; then
        echo "The demo took a file in $encoding." >&2
        exit 1
    fi
    for hinted in $(grep -o 'iconv -f [A-Z0-9-]*' "$work/output" | cut -d ' ' -f 3 | xargs); do
        if iconv -f "$hinted" -t UTF-8 "$work/keys" 2>/dev/null | cmp -s - "$work/utf8"; then
            echo "ok: $encoding is converted from $hinted"
            continue 2
        fi
    done
    cat "$work/output"
    echo "No command in the hint converts a file in $encoding." >&2
    exit 1
done
