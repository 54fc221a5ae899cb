#!/bin/sh
# Usage, as root: single-node.sh COMMAND...
# Run COMMAND beside a throwaway Slurm (Debian's slurmctld, slurmd and slurm-client). Both get their own
# namespaces: the only network is loopback, and the daemons end with the command.
set -eu
[ $$ = 1 ] || exec unshare --net --pid --mount-proc --kill-child sh "$0" "$@"
ip link set lo up
# With 127.0.0.1 alone, the resolver reports that IPv4 is not configured.
ip address add 127.0.0.2/8 dev lo
state=$(mktemp -d)
trap 'rm -rf "$state"' EXIT
export SLURM_CONF="$state/slurm.conf"
cat >"$SLURM_CONF" <<END
ClusterName=trial
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
StateSaveLocation=$state
SlurmdSpoolDir=$state
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/slurmd.pid
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=trial Nodes=localhost Default=YES State=UP
END
slurmctld -D >"$state/slurmctld.log" 2>&1 &
slurmd -D -N localhost >"$state/slurmd.log" 2>&1 &
timeout 30 sh -c 'until sinfo --noheader --format %t | grep -qx idle; do sleep 0.2; done' ||
    { cat "$state"/*.log >&2; exit 1; }
"$@"
