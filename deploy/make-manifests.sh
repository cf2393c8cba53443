#!/bin/sh
# Writes agent.yaml and server.yaml from the Helm chart. `make manifests` runs this.
# Usage: deploy/make-manifests.sh [FOLDER]
set -eu
deploy=$(dirname "$0")
folder=${1:-$deploy/kubernetes}
if ! command -v helm >/dev/null; then
    echo "Cannot write the manifests, because helm is not installed." >&2
    exit 1
fi
for name in agent.yaml server.yaml; do
    # kustomization.yaml replaces the image's name. The user creates the Secret, so that no token is in these files.
    objects=$(helm template gpuroom "$deploy/helm/gpuroom" --namespace gpuroom --kube-version 1.34.0 \
        --set image.repository=gpuroom --set existingSecret=gpuroom --show-only "templates/$name")
    {
        echo "# \`make manifests\` writes this file from deploy/helm/gpuroom/templates/$name."
        printf '%s\n' "$objects" | sed -e '/^# Source: /d' -e '/^$/d'
    } >"$folder/$name"
done
