"""A folder with a config and documents, driven as a user would: through Python or the real command."""

import json
import subprocess
import sys
from pathlib import Path

import memobeam

CLASSIFY = {
    "kind": "classify",
    "model": "anthropic:claude-haiku-5-5",
    "labels": ["billing", "legal", "security"],
}
EMBED = {"kind": "embed", "model": "openai:text-embedding-3-small", "dimensions": 8}


def toml_value(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {toml_value(item)}" for key, item in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)


def merged(base, changes):
    """None removes a key."""
    result = dict(base)
    for key, value in changes.items():
        result[key] = (
            merged(base[key], value) if isinstance(value, dict) and isinstance(base.get(key), dict) else value
        )
    return {key: value for key, value in result.items() if value is not None}


class Workspace:
    def __init__(self, folder, **settings):
        self.folder = Path(folder)
        self.docs = self.folder / "docs"
        self.docs.mkdir(parents=True, exist_ok=True)
        self.config = self.folder / "memobeam.toml"
        self.settings = {
            "name": "kb",
            "source": {"path": "docs"},
            "steps": {"topic": CLASSIFY, "vector": EMBED},
        }
        self.configure(**settings)

    def configure(self, **changes):
        self.settings = merged(self.settings, changes)
        self.config.write_text(
            "".join(f"{key} = {toml_value(value)}\n" for key, value in self.settings.items())
        )

    def write(self, name, text):
        path = self.docs / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def put(self, record_id, content, file=None, **fields):
        return self.write(
            file or f"{record_id}.json", json.dumps({"id": record_id, "content": content, **fields})
        )

    def put_lines(self, name, records):
        return self.write(name, "".join(json.dumps(record) + "\n" for record in records))

    def fill(self, count, name="all.jsonl"):
        self.put_lines(name, ({"id": f"r{n}", "content": f"Text number {n}."} for n in range(count)))

    def remove(self, name):
        (self.docs / name).unlink()

    @property
    def project(self):
        return memobeam.load(self.config)

    def update(self, **options):
        return self.project.update(**options)

    def rows(self, vectors=True):
        return {row["id"]: row for row in self.project.export(vectors=vectors)}

    def contents(self):
        return {record_id: row["content"] for record_id, row in self.rows(vectors=False).items()}

    def fresh_rows(self):
        """What a first run gives on today's source and steps, with a store and a target of its own."""
        number = len(list(self.folder.glob("fresh-*")))
        source = (
            {**self.settings["source"], "path": str(self.docs)}
            if self.settings["source"].get("path") == "docs"
            else self.settings["source"]
        )
        fresh = Workspace(
            self.folder / f"fresh-{number}",
            source=source,
            steps={"topic": None, "vector": None} | self.settings["steps"],
        )
        for module in self.folder.glob("*.py"):
            (fresh.folder / module.name).write_text(module.read_text())
        fresh.update()
        return fresh.rows()

    def start(self, *words, **options):
        options = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "text": True,
            **options,
        }
        return subprocess.Popen([sys.executable, "-m", "memobeam", *words], cwd=self.folder, **options)

    def command(self, *words):
        process = self.start(*words)
        stdout, stderr = process.communicate(timeout=180)
        assert "Traceback" not in stderr, stderr
        return subprocess.CompletedProcess(words, process.returncode, stdout, stderr)

    def json(self, *words, status=0):
        done = self.command(*words, "--json")
        assert done.returncode == status, done.stdout + done.stderr
        return json.loads(done.stdout)


def counts(report):
    """A report's record counts, without the zeros."""
    return {name: count for name, count in report["records"].items() if count}
