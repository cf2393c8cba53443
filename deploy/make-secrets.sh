#!/bin/sh
# Writes random passwords and tokens to .env, for Compose or for a Kubernetes Secret. Values that are set are kept.
# Usage: deploy/make-secrets.sh [FILE]
set -eu
file=${1:-$(dirname "$0")/../.env}
umask 077
touch "$file"
chmod 600 "$file"
if [ -n "$(tail -c 1 "$file")" ]; then
    echo >>"$file"
fi
for name in POSTGRES_PASSWORD GRAFANA_PASSWORD GPUROOM_AGENT_TOKEN GPUROOM_USER_TOKEN GPUROOM_ADMIN_TOKEN; do
    if ! grep -Eq "^(export +)?$name *= *[^ ]" "$file"; then
        secret=$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')
        if [ ${#secret} -ne 48 ]; then
            echo "Cannot make $name: od read nothing from /dev/urandom." >&2
            exit 1
        fi
        echo "$name=$secret" >>"$file"
    fi
done
echo "The secrets are in $file. Sign in to gpuroom with GPUROOM_USER_TOKEN, and to Grafana as admin with GRAFANA_PASSWORD."
