"""Two hosts on this machine, each a network namespace. Neither can reach anything else."""

import shlex

# Run in new namespaces, which end with it. The command runs on the first host.
NETWORK = """
set -e
mount -t tmpfs none /run
ip netns add 10.9.0.2
ip link add first type veth peer name second netns 10.9.0.2
ip address add 10.9.0.1/24 dev first
ip -n 10.9.0.2 address add 10.9.0.2/24 dev second
for link in lo first; do ip link set $link up; done
for link in lo second; do ip -n 10.9.0.2 link set $link up; done
exec "$@"
"""
# In place of ssh, which would not pass the environment on either.
AGENT = """#!/bin/sh
host=$1; shift
exec ip netns exec "$host" unshare --uts env -i PATH="$PATH" HOME="$HOME" \\
    SHARDPROOF_TEST_MARK="$SHARDPROOF_TEST_MARK" TOY_FAULT="$TOY_FAULT" TOY_NOTE="$TOY_NOTE" \\
    sh -c "hostname second; ${ON_SECOND_HOST:-true}; $*"
"""
INSIDE = ["unshare", "--map-root-user", "--net", "--mount", "sh", "-c", NETWORK, "sh"]


def on_two_hosts(shell):
    """Moves the shell's commands to the first host. Returns the flags that use both."""
    agent = shell.folder / "agent"
    agent.write_text(AGENT)
    agent.chmod(0o755)
    shell.command[:0] = INSIDE
    launcher = ["mpirun", "-H", "10.9.0.1:2,10.9.0.2:2", "--map-by", "node"]
    settings = {"plm_rsh_agent": str(agent), "pml": "ob1", "btl": "self,tcp"}
    for name, value in settings.items():
        launcher += ["--mca", name, value]
    return ["--launcher", shlex.join(launcher), "--scratch", shell.folder / "shared"]
