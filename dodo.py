from modelmake.dodo import DOIT_CONFIG, task_targets  # noqa: F401
