#!/usr/bin/env bash
# The dedup job beside a B-tree, and a reload after a delete: run.sh [FILE], where FILE has one key a line.
set -euo pipefail
# shellcheck source=test/harness/server.sh
. "$(dirname "$0")/../harness/server.sh"

# Writes the keys as COPY text.  Byte order marks, blank lines, spaces around a
# key and the style of line ending make no difference.
keys_for_copy() {
    tr '\r' '\n' | sed -e 's/^\xef\xbb\xbf//; s/^[[:blank:]]*//; s/[[:blank:]]*$//' \
        -e '/^$/d; s/\\/\\\\/g; s/\t/\\t/g; s/\x00/\\000/g'
}

file=${1:-}
if [ -n "$file" ]; then
    [[ -r $file && ! -d $file ]] || die "cannot read the key file \"$file\"."
    exec 3<"$file"
fi

set_up
start_server "shared_buffers = 256MB" "max_wal_size = 4GB"
sql -c 'CREATE EXTENSION bloomx; CREATE UNLOGGED TABLE keys (key text)'

if [ -n "$file" ]; then
    say "Reading $file"
    keys_for_copy <&3 | sql -c 'COPY keys FROM STDIN' ||
        die "\"$file\" must be UTF-8 text with one key a line." \
            "Convert it from the encoding that it was saved in: for Latin-1 or a Windows \"ANSI\" file," \
            "iconv -f WINDOWS-1252 -t UTF-8; for a Windows \"Unicode\" file, iconv -f UTF-16 -t UTF-8."
    sql -c 'CREATE TABLE numbered AS
                SELECT key, row_number() OVER (ORDER BY hashtext(key), key) AS number
                FROM (SELECT DISTINCT key FROM keys) AS distinct_keys'
    [ "$(sql -Atc 'SELECT count(*) FROM numbered')" -ge 2 ] ||
        die "\"$file\" must hold at least two different keys, one a line."
else
    sql -f "$ROOT/test/bench/url.sql" \
        -c 'CREATE VIEW numbered AS
                SELECT url(number) AS key, number FROM generate_series(1, 3300000) AS number'
fi
sql -f "$ROOT/test/demo/demo.sql"
