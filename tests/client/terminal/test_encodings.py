from support.fakenvml import Gpu


def test_what_the_terminal_cannot_show_is_replaced(lab):
    lab.driver.set([Gpu(8192, unlisted_mib=4000)])
    result = lab.run("status", env={"PYTHONIOENCODING": "latin-1", "GPUROOM_NODE": "gpu東"}, encoding="latin-1")
    assert (result.returncode, "gpu?" in result.stdout) == (0, True)
