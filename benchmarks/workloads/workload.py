"""An input file and a job, both made on first use."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml


@dataclass(frozen=True)
class Workload:
    name: str
    rows: int
    values_per_row: int
    file_name: str  # workloads that name the same file share it
    content: Callable[[], Iterable[bytes | memoryview]] = field(compare=False)
    job: dict[str, Any] = field(compare=False)  # without `input.path` and `output`
    output_keys: dict[str, Any] = field(default_factory=dict, compare=False)

    def input_file(self, data: Path) -> Path:
        path = data / "inputs" / self.file_name
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            partial = path.with_suffix(f".{os.getpid()}.partial")
            try:
                with partial.open("wb") as file:
                    file.writelines(self.content())
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)
        return path

    def output(self, data: Path) -> Path:
        return data / "out" / self.name

    def job_file(self, data: Path) -> Path:
        source = self.input_file(data).relative_to(data)
        target = self.output(data).relative_to(data)
        job = self.job | {
            "input": {"path": f"../{source}", **self.job.get("input", {})},
            "output": {"path": f"../{target}", **self.output_keys},
        }
        path = data / "jobs" / f"{self.name}.yaml"
        path.parent.mkdir(exist_ok=True)
        path.write_text(yaml.safe_dump(job, sort_keys=False, default_flow_style=None))
        return path
