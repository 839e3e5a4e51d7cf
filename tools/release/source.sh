#!/usr/bin/env bash
# Packs the checkout's files, as they are now, for http_archive or archive_override.
set -euo pipefail

if [[ $# -gt 1 || ${1:-} == -* ]]; then
  echo "usage: ./bazelw run //tools/release:source -- [ARCHIVE.tar.gz]" >&2
  exit 1
fi
archive=$(cd "${BUILD_WORKING_DIRECTORY:?run this with ./bazelw run}" && realpath -m "${1:-tutti-source.tar.gz}")
cd "$BUILD_WORKSPACE_DIRECTORY"
partial=$(mktemp)
trap 'rm -f "$partial"' EXIT
# Without times and owners, the same files give the same checksum.
git ls-files -z --cached --others --exclude-standard | sort -z |
  tar --exclude='*.tar.gz' --ignore-failed-read --null --files-from=- --transform='s,^,tutti/,S' \
    --mtime=2020-01-01Z --owner=0 --group=0 --numeric-owner --mode=go=rX -c | gzip -n >"$partial"
cat "$partial" >"$archive"
echo "Wrote $archive, with strip_prefix = \"tutti\" and sha256 = \"$(sha256sum <"$archive" | cut -c1-64)\""
