"""scontrol show hostnames [LIST] | show job [JOB] | requeue JOB"""

import os
import signal
from collections.abc import Callable

from labyard.client import Client
from labyard.errors import LabyardError
from labyard.slurm import jobs, values
from labyard.slurm.jobs import Job, time_text
from labyard.slurm.options import parse, table

OPTIONS = table("oneliner/o details/d")


def main(words: list[str], connect: Callable[[], Client]) -> int:
    options, rest = parse(words, OPTIONS)
    match [word.lower() for word in rest[:2]], rest[2:]:
        case ["show", "hostname" | "hostnames"], lists:
            print("\n".join((lists or [os.environ.get("SLURM_JOB_NODELIST", "")])[0].split(",")))
        case ["show", "job" | "jobs" | "jobid"], ids:
            found = jobs.by_id(connect(), ids) if ids else jobs.listed(connect(), None)
            if ids and not found:
                raise LabyardError("Invalid job id specified")
            between, end = (" ", "\n") if "oneliner" in options else ("\n   ", "\n\n")
            for job in found:
                print(*_describe(job), sep=between, end=end)
        case ["requeue", typed], []:
            # A job that requeues itself may be stopped before this has had the portal's answer.
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            for run_id in jobs.run_ids_of(typed):
                connect().requeue_run(run_id)
        case _:
            raise LabyardError(
                f"scontrol {' '.join(rest[:2])} is not supported. These are: show hostnames, "
                "show job, requeue."
            )
    return 0


def _describe(job: Job) -> list[str]:
    run, length = job.run, values.long_length
    array = f" ArrayJobId={job.array_id} ArrayTaskId={job.index}" if job.index else ""
    return [
        f"JobId={job.number}{array} JobName={job.name}",
        f"UserId={run.owner}({os.getuid()})",
        f"JobState={job.states[0]} Reason={job.reason} "
        f"Dependency={job.options.get('dependency', '(null)')}",
        f"Requeue={int(run.retries > 0)} Restarts={len(run.earlier_attempts)} "
        f"ExitCode={job.exit_code}",
        f"RunTime={length(job.seconds)} TimeLimit={job.limit(length)}",
        f"SubmitTime={time_text(run.created_at, '')}",
        f"StartTime={time_text(run.attempt_began_at, 'Unknown')} "
        f"EndTime={time_text(job.end, 'Unknown')}",
        f"Partition={job.partition}",
        f"NodeList={job.node or '(null)'}",
        f"NumNodes=1 NumCPUs={run.raw['cpus']:g} NumTasks={job.options.get('ntasks', 1)}",
        f"TRES={job.resources}",
        f"WorkDir={job.options['chdir']}",
        f"StdErr={job.path_of('error')}",
        f"StdOut={job.path_of('output')}",
    ]
