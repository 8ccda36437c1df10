"""Targets whose one step warns, through the job of the worker that runs it."""

STEPS = """
    import gc
    from modelmake.core.worker.job import Job

    def job():
        return next(found for found in gc.get_objects() if issubclass(type(found), Job))

    def step(out, warn=(), notice=None, fail=False, **inputs):
        for text in warn:
            job().warn(text.format(out=out, **inputs))
        if notice:
            job().notice(notice)
        if fail:
            raise ValueError("no good")
        (out / "text").write_text("the same")
"""
RULES = """
    base = custom("base", "steps.py:step", params={"warn": ["too salty"] * 2, "notice": "heating the pan"})
    for name in ("left", "right"):
        custom(name, "steps.py:step", inputs={name: base})
    custom("plain", "steps.py:step")
"""
WARNINGS = {"base": ["too salty"], "left": ["base: too salty"], "right": ["base: too salty"], "plain": []}
SHOWN = "warning: base: too salty\n"


def declare(project):
    project.write("steps.py", STEPS)
    project.write("dodo.py", "from modelmake.dodo import DOIT_CONFIG, task_targets")
    project.rules(RULES)
    return project
