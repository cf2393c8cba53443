"""The Jobs screen shows the outcomes that `gpuroom jobs` shows."""

import pytest
from playwright.sync_api import expect

from support.fakenvml import Gpu
from support.job_list import jobs

pytestmark = pytest.mark.xdist_group(__name__)

OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 3.00 GiB. GPU 0 has a total capacity of 24.00 GiB"


@pytest.mark.parametrize("width", [360, 1280])
def test_a_job_that_never_reached_the_gpu_has_a_row_and_a_page(lab, visit, width):
    lab.driver.set([Gpu(24576)])
    server = lab.server("up")
    server.gpus(1)
    (lab.folder / "oom.sh").write_text(f"echo '{OOM}'; exit 1")
    lab.run("queue", "-", input="true '<img src=x>'\nsh oom.sh\nno-such-program\n")

    page = visit(server.url, "/#/jobs", viewport={"width": width, "height": 800})

    listed = jobs(lab)[::-1]
    expect(page.locator("td.outcome")).to_have_text([f"{job['state']} {job['outcome']}" for job in listed])
    expect(page.locator("td.job")).to_have_text([job["command"] + job["id"] for job in listed])
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    page.get_by_role("link", name="sh oom.sh").click()
    expect(page.locator(".verdict")).to_contain_text("Out of memory on GPU 0, asking for 3.0 GiB.")
    expect(page.locator("main")).to_contain_text("there is no recording")
