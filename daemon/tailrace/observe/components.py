"""Which of DMS's log components a line belongs to, by the module that writes it."""

# The first match counts.
_MODULES = {
    "source/snapshot": "SOURCE_UNLOAD",
    "source/segments": "SOURCE_UNLOAD",
    "source/ddl": "METADATA_MANAGER",
    "source/catalog": "METADATA_MANAGER",
    "source": "SOURCE_CAPTURE",
    "pipeline/loader": "TARGET_LOAD",
    "pipeline/window": "TARGET_APPLY",
    "pipeline/sorter": "SORTER",
    "pipeline/spill": "SORTER",
    "pipeline/context": "TABLES_MANAGER",
    "pipeline/stream": "TABLES_MANAGER",
    "targets/files": "FILE_FACTORY",
    "targets/relational": "TARGET_APPLY",
    "targets": "TARGET_LOAD",
    "mapping": "TRANSFORMATION",
    "validation": "VALIDATOR",
    "connect": "COMMUNICATION",
    "cli/reporting": "PERFORMANCE",
    "observe": "COMMON",
}


def component_of(path: str) -> str:
    name = path.rpartition("/tailrace/")[2]
    return next((c for start, c in _MODULES.items() if name.startswith(start)), "TASK_MANAGER")
