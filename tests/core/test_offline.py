"""`--offline` reaches libraries that read their variable once, when a fork server imports them."""


def test_fork_servers_start_offline(project):
    project.write(
        "x.py",
        """
        def make(out):
            (out / "at-start").write_bytes(open("/proc/self/environ", "rb").read())
        """,
    )
    project.rules('custom("t", "x.py:make")')
    project.compile("build", "--offline")
    assert b"HF_HUB_OFFLINE=1" in project.path("t", "at-start").read_bytes().split(b"\0")
