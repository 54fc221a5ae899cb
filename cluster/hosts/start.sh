#!/bin/sh
# Usage: start.sh scheduler DIR OWN_ADDRESS
#        start.sh worker DIR OWN_ADDRESS SCHEDULER_ADDRESS [options of dask worker]
# DIR holds the files from certificates.sh. Only TLS ports listen on OWN_ADDRESS.
set -eu
role=$1 folder=$2 address=$3
shift 3
if [ "$role" = worker ]; then
    scheduler=$1
    shift
    set -- "tls://$scheduler:8786" --nthreads 1 --preload-nanny dsub_dask.tls_preload "$@"
fi
export DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=true
exec dask "$role" --host "$address" --protocol tls --dashboard-address 127.0.0.1:0 --preload dsub_dask.tls_preload \
    --tls-ca-file "$folder/ca.pem" --tls-cert "$folder/$role.pem" --tls-key "$folder/$role.key" "$@"
