#!/usr/bin/env bash
# The formatters' checks, the order of the source folders, the linters, and the compiler's warnings as errors.
set -euo pipefail
# shellcheck source=test/harness/server.sh
. "$(dirname "$0")/harness/server.sh"

need_postgres
need_packages clang-format clang-tidy shellcheck perltidy libperl-critic-perl libbloom-dev
cd "$ROOT"
mapfile -t c_files < <(find src test -name '*.c')
mapfile -t headers < <(find src test -name '*.h')
mapfile -t scripts < <(find test packaging .ci -name '*.sh' -o -name run)
mapfile -t perl_files < <(find test -name '*.p[lm]')
flags=(-std=gnu11 -D_GNU_SOURCE -DBLOOMX_VERSION='""' -I src -isystem "$("$PG_CONFIG" --includedir-server)")

say "Formatting"
clang-format --dry-run --Werror "${c_files[@]}" "${headers[@]}"
for file in "${perl_files[@]}"; do
    perltidy --profile=test/tap/.perltidyrc --standard-output "$file" | diff -u "$file" -
done

say "Includes between folders"
bash test/check_includes.sh

say "Scripts and the version"
shellcheck --external-sources "${scripts[@]}"
perlcritic --quiet --stern --program-extensions .pl "${perl_files[@]}"
bash packaging/package.sh check

say "Warnings and clang-tidy"
# The server's callback types bring parameters that go unused.
"${CC:-gcc}" -fsyntax-only -Wall -Wextra -Wno-unused-parameter -Werror "${flags[@]}" "${c_files[@]}"
printf '%s\n' "${c_files[@]}" | xargs -P "$(nproc)" -I FILE clang-tidy --quiet FILE -- "${flags[@]}" 2> >(grep -v 'warnings\? generated' >&2)
