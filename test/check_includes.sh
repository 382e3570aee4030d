#!/usr/bin/env bash
# Checks that the folders of src/ depend one way, and that no files include each other in
# a circle: check_includes.sh [DIRECTORY]
#
# A file may include the headers of its own folder, of the folders before it in FOLDERS,
# and of src/ itself.  So the files directly in src/ may include no folder but core.  The
# exception is bloomx.c, which sets all the others up and has no header.
set -euo pipefail

FOLDERS=(core keys value cache build monitor storage track xact upkeep calls admin ddl plan prune)

declare -A rank_of=([.]=0)
status=0
pairs=()

complain() {
    echo "src/$1" >&2
    status=1
}

for rank in "${!FOLDERS[@]}"; do
    rank_of[${FOLDERS[rank]}]=$rank
done
cd "${1:-$(dirname "$0")/../src}"
while read -r file; do
    folder=$(dirname "$file")
    if [ -z "${rank_of[$folder]:-}" ]; then
        complain "$file: its folder has no place in FOLDERS, in $0"
        continue
    fi
    while IFS=: read -r line header; do
        included=${header%%/*}
        # The server has folders of the same names, such as storage.
        [[ -f $header || $header == *./* ]] || continue
        pairs+=("${file%.[ch]} ${header%.h}")
        if [[ $header == *./* ]]; then
            complain "$file:$line: name $header by its path from src/"
        elif [[ $file != bloomx.c && ${rank_of[$included]:-0} -gt ${rank_of[$folder]} ]]; then
            complain "$file:$line: may not include $header; folders depend one way: ${FOLDERS[*]}"
        fi
    done < <(grep -n include "$file" | sed -nE 's/^([0-9]+:)\s*#\s*include\s*["<]([^">]+).*/\1\2/p')
done < <(find . -name '*.[ch]' -printf '%P\n' | sort)

# A module is a source file together with its header.  tsort names those in a circle.
printf '%s\n' "${pairs[@]}" | tsort >/dev/null || status=1
exit $status
