import gates
import pytest
import tiny_models
from harness import sanitizer_reports


@pytest.fixture(scope="session")
def tiny_model():
    """Gives the folder of one of `tiny_models.TINY_MODELS` by name."""
    return tiny_models.tiny_model


@pytest.fixture(scope="session")
def gate_library(tmp_path_factory):
    return gates.build_library(tmp_path_factory.mktemp("gates"))


@pytest.fixture
def input_gate(gate_library, tmp_path):
    """Keeps a job that has written some rows from reading more, and so from finishing."""
    return gates.Gate(gate_library, "INPUT_GATE", tmp_path / "input.gate")


@pytest.fixture
def weights_gate(gate_library, tmp_path):
    """Keeps rank 1 from reading weights."""
    return gates.Gate(gate_library, "WEIGHTS_GATE", tmp_path / "weights.gate")


@pytest.fixture(autouse=True)
def no_sanitizer_reports():
    """Under `./dev sanitize`, a report from any process fails the test during which it is made."""
    before = sanitizer_reports()
    yield
    if made := sanitizer_reports() - before:
        pytest.fail("\n".join(report.read_text() for report in made), pytrace=False)
