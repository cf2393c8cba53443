from pathlib import Path

from support.fakenvml import Gpu
from support.http import request
from support.installing import install_wheel
from support.programs import eventually, free_port

ROOT = Path(__file__).parent.parent


def test_the_wheel_works_outside_the_checkout(lab):
    lab.driver.set([Gpu(8192)])
    python, port = install_wheel(ROOT, lab.folder), free_port()
    (packages,) = python.parent.parent.glob("lib/*/site-packages")
    lab.spawn(python, "-m", "gpuroom", "up", "--port", port)
    url = f"http://127.0.0.1:{port}"

    eventually(lambda: request("GET", f"{url}/api/v1/gpus").json["gpus"], 90)
    assert "<title>" in request("GET", f"{url}/").text
    script = "import gpuroom; print(gpuroom.__file__, gpuroom.pick(mem='1G'))"
    picker = lab.spawn(python, "-c", script, env={"GPUROOM_URL": url})
    assert (picker.wait(), picker.log.read_text()) == (0, f"{packages}/gpuroom/__init__.py 0\n")


def test_the_agent_and_pick_import_nothing_heavy(lab):
    lab.driver.set([Gpu(8192)])
    lab.server("up").gpus(1)
    agent = lab.agent("other", env={"PYTHONPROFILEIMPORTTIME": "1"})
    eventually(lambda: "taking reports" in agent.log.read_text())
    pick = lab.run("pick", "--no-claim", env={"PYTHONPROFILEIMPORTTIME": "1"})

    def heavy(output):
        imported = {line.rpartition("|")[2].strip() for line in output.splitlines()}
        return imported & {"fastapi", "sqlalchemy", "pydantic", "rich", "psutil", "pynvml", "msgspec"}

    assert (heavy(agent.log.read_text()), heavy(pick.stderr)) == ({"psutil", "msgspec"}, {"msgspec"})
