"""`make demo`: indexes a copy of the help desk example, edits it, reruns and searches."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path


def memobeam(folder: Path, *words: str) -> None:
    print(f"\n$ memobeam {shlex.join(words)}", flush=True)
    if status := subprocess.run([sys.executable, "-m", "memobeam", *words], cwd=folder).returncode:
        sys.exit(status)


def main(folder: Path) -> None:
    shutil.copytree(Path(__file__).with_name("helpdesk"), folder)
    print(f"Indexing 12 help pages in {folder}/. The first run ever downloads a small model.")
    memobeam(folder, "update")

    print("\nNow one page is edited, one is renamed and one is copied. Only the edit is computed.")
    docs = folder / "docs"
    (docs / "refunds.md").write_text((docs / "refunds.md").read_text().replace("30 days", "60 days"))
    (docs / "terms.md").rename(docs / "terms-of-service.md")
    shutil.copy(docs / "passwords.md", docs / "forgot-password.md")
    memobeam(folder, "update")

    memobeam(folder, "search", "how do I get my money back", "-k", "3")
    memobeam(folder, "search", "someone broke into my account", "-k", "2", "--where", "topic=security")
    print(f"\nTo look around: {Path(sys.executable).with_name('memobeam')} ui -c {folder / 'memobeam.toml'}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
