"""Work on an environment's disk, beside the same in a plain container."""

import subprocess
from functools import partial

from benchmarks.beside import ssh
from benchmarks.beside.bench import bench
from benchmarks.beside.plain import PlainMachine
from benchmarks.turns import compare

_WORK = {
    "Write 1G, with a sync at the end": "dd if=/dev/zero of=f bs=1M count=1024 conv=fsync",
    "Write 20,000 files of 4K, with a sync at the end": (
        "head -c 80000K /dev/zero | split -a 4 -b 4K && sync -f ."
    ),
    "1,000 writes of 4K, with an fsync after each": (
        "python3 -c \"import os; f = os.open('f', os.O_WRONLY | os.O_CREAT)\n"
        'for _ in range(1000): os.write(f, bytes(4096)); os.fsync(f)"'
    ),
}
_TIMED = """set -e; mkdir /var/tmp/work; cd /var/tmp/work; sync -f .
began=$(date +%s%N); {work} 2>/dev/null; echo $(($(date +%s%N) - began))
cd /; rm -r /var/tmp/work; sync -f /var/tmp"""


def work(rounds: int = 7) -> None:
    with bench() as lab:
        machine = PlainMachine(lab)
        port = machine.start()
        machine.host.run("docker", "update", "--memory=2g", "--memory-swap=2g", f"c{port}")
        ssh.until_in(theirs := machine.ssh_to(port))
        ours = lab.people[0].start("work", cpus=2, memory="2G", disk="5G")
        for title, command in _WORK.items():
            script = _TIMED.format(work=command)
            lines = {"Labyard": ours, "docker run": theirs}
            sides = {name: partial(_timed, line, script) for name, line in lines.items()}
            compare(title, "s", rounds, sides)


def _timed(line: list[str], script: str) -> float:
    done = subprocess.run([*line, script], input=b"", stdout=subprocess.PIPE, check=True)
    return int(done.stdout) / 1e9
