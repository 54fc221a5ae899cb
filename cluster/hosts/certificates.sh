#!/bin/sh
# Usage: certificates.sh DIR
# Write an authority, and one certificate with its key for each role. Keep ca.key off the cluster.
set -eu
umask 077
mkdir -p "$1"
cd "$1"
new="openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365"
$new -subj /CN=dsub-dask-ca -addext keyUsage=critical,keyCertSign -keyout ca.key -out ca.pem
for role in scheduler worker client; do
    $new -subj "/CN=$role" -addext basicConstraints=CA:FALSE -CA ca.pem -CAkey ca.key \
        -keyout "$role.key" -out "$role.pem"
done
