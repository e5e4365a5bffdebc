"""Starting under other launchers than a plain mpirun, and on hosts that differ."""

import re

import pytest
from harness import spillway
from namespaces import can_run

SBATCH = {"SLURM_JOB_ID": "7", "SLURM_NTASKS": "4", "SLURM_PROCID": "0"}
SRUN = SBATCH | {"SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "4"}


@pytest.mark.parametrize(
    ("env", "fix"),
    [
        (SRUN, "srun --mpi=pmix"),
        (SRUN | {"SLURM_PROCID": "3"}, "srun --mpi=pmix"),
        ({"PMI_RANK": "1", "PMI_SIZE": "4"}, "the mpirun of that Open MPI"),
    ],
)
def test_processes_that_cannot_join_are_refused_with_the_fix(env, fix):
    done = spillway("--version", env=env, status=2)
    assert "started 4 processes" in done.stderr and fix in done.stderr
    assert not done.stdout


@pytest.mark.parametrize(
    "env",
    [
        SBATCH,
        SRUN | {"SLURM_STEP_NUM_TASKS": "1"},
        SRUN | {"SLURM_PTY_PORT": "40000"},
        SRUN | {"PMI_RANK": "0", "PMI_SIZE": "1"},
    ],
)
def test_one_program_runs_inside_an_allocation_of_several_tasks(env):
    assert spillway("--version", env=env).stdout == spillway("--version").stdout


def test_mpirun_inside_a_step_makes_one_run():
    env = {"SLURM_STEP_NUM_TASKS": "4"}
    assert spillway("--version", ranks=2, env=env).stdout == spillway("--version").stdout


def test_ranks_agree_on_the_pml_when_only_one_host_has_a_fabric():
    if not can_run("unshare", "--mount", "mount", "-t", "tmpfs", "none", "/sys/class"):
        pytest.skip("needs a mount namespace")
    with_fabric = 'mount -t tmpfs none /sys/class && mkdir /sys/class/cxi && exec "$0" "$@"'
    rank = f"[ $OMPI_COMM_WORLD_RANK = 0 ] || set -- unshare --mount sh -c '{with_fabric}' \"$@\""
    options = ["--mca", "pml_base_verbose", 10, "sh", "-c", f'{rank}; exec "$@"', "sh"]
    log = spillway("--version", ranks=2, mpi_options=options).stderr
    assert re.findall(r"select: initializing pml component (\w+)", log) == ["ob1", "ob1"]
