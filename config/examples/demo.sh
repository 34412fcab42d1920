#!/usr/bin/env bash
# Plays the manifests beside this file against a throw-away server, and fails if
# a step does. `make demo` runs it.
set -euo pipefail

warren=${1:?usage: demo.sh WARREN KUBECTL}
kubectl=${2:?usage: demo.sh WARREN KUBECTL}
examples=$(dirname "$0")
scratch=$(mktemp -d)

touch "$scratch/log"
"$warren" start --root-directory="$scratch/state" --secure-port=0 >>"$scratch/log" 2>&1 &
server=$!
trap 'kill $server 2>/dev/null && wait $server; rm -rf "$scratch"' EXIT

until url=$(grep -o 'ready at https://[0-9.]*:[0-9]*' "$scratch/log"); do
  if ! kill -0 $server 2>/dev/null || ((SECONDS > 60)); then
    echo "The server did not start:" >&2
    cat "$scratch/log" >&2
    exit 1
  fi
  sleep 0.1
done
url=${url#ready at }

say() { printf '\n# %s\n' "$*"; }

# at PATH ARGS... shows a kubectl command and runs it against PATH.
at() {
  printf '$ kubectl --server="$WARREN%s"' "$1"
  for word in "${@:2}"; do
    if [[ $word == *[\ \"]* ]]; then printf " '%s'" "$word"; else printf ' %s' "$word"; fi
  done
  echo
  KUBERC=off "$kubectl" --kubeconfig="$scratch/state/admin.kubeconfig" --cache-dir="$scratch/cache" --server="$url$1" "${@:2}"
}

# refused REASON PATH ARGS... is `at` for a command that must fail, and say REASON.
refused() {
  if at "${@:2}" 2>"$scratch/refusal" || ! grep -F -- "$1" "$scratch/refusal"; then
    echo "That should have failed with: $1" >&2
    cat "$scratch/refusal" >&2
    exit 1
  fi
}

root=/clusters/root
provider=/clusters/root:provider
consumer=/clusters/root:consumer
view=/services/apiexport/root:provider/databases/clusters

echo "WARREN=$url"

say "The admin creates two workspaces."
at $root apply -f "$examples/workspaces.yaml"
at $root get workspaces

say "The provider describes an API and exports it."
at $provider apply -f "$examples/schema.yaml" -f "$examples/export.yaml"

say "The consumer binds the export, and uses the new kind at once."
at $consumer apply -f "$examples/binding.yaml"
at $consumer apply -f "$examples/database.yaml"
at $consumer get databases

say "The provider works on the consumer's objects through the export's URL."
sed 's/name: orders/name: reports/' "$examples/database.yaml" | at $view/root:consumer apply -f -
at $view/root:consumer patch database orders --subresource=status --type=merge -p '{"status":{"phase":"Ready"}}'

say "Validation is on at both URLs, so a misspelled field is refused."
sed 's/name: orders/name: typo/; s/engine:/engnie:/' "$examples/database.yaml" >"$scratch/typo.yaml"
refused engnie $consumer apply -f - <"$scratch/typo.yaml"
refused engnie $view/root:consumer apply -f - <"$scratch/typo.yaml"

say "One request lists the objects of every consumer."
at "$view/*" get databases --all-namespaces

say "A workspace that has not bound the export does not have the kind."
refused databases $root get databases
