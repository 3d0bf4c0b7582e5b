#!/usr/bin/env bash
# Usage: rest.sh DIR COMMAND...
# Runs a go test command without the scenarios that have passed on this product code, and notes in DIR those that pass now.
set -euo pipefail

code=$(git ls-files -zco --exclude-standard -- . ':!integration' ':!*.md' ':!*_test.go' | sort -z | xargs -0 sha256sum | sha256sum)
passed=$1/passed-${code:0:12}
mkdir -p "$1"
touch "$passed"
echo "$(wc -l <"$passed") scenarios have passed on this code, and are listed in $passed"

"${@:2}" -skip "^($(paste -sd '|' "$passed"))\$" | while IFS= read -r line; do
	printf '%s\n' "$line"
	if [[ $line =~ ^---\ PASS:\ ([^ ]+) ]]; then
		echo "${BASH_REMATCH[1]}" >>"$passed"
	elif [[ $line =~ ^\ +---\ SKIP:\ ([^/]+)/ ]]; then
		# go test passes a scenario that has skipped a part, such as CRI-O's.
		sed -i "/^${BASH_REMATCH[1]}\$/d" "$passed"
	fi
done
